"""The options that say what to learn with, which `train` and `tune` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from simduct.cli.data import History
from simduct.cli.options import Budgets, Model
from simduct.cli.permissions import Permissions
from simduct.cli.workers import Cluster
from simduct.learn.training.request import TrainingRequest


@dataclass(frozen=True)
class Learning:
    """Its fields are those of a `TrainingRequest`."""

    steps: Annotated[
        int | None, typer.Option(help="Transitions to learn from; with --dataset, gradient steps.")
    ] = None
    algorithm: Annotated[
        str | None,
        typer.Option(
            "--algo",
            help="ppo; sac, td3, dqn or a2c; with --dataset, bc, iql or cql.",
            show_default="ppo",
        ),
    ] = None
    file: Annotated[
        Path | None, typer.Option("--settings", help="What `simduct tune` found, or a JSON file.")
    ] = None
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting.")
    ] = None
    budgets: Budgets = None
    model: Model = None
    dataset: Annotated[
        str | None, typer.Option(help="A Minari dataset to learn from, offline.")
    ] = None
    device: Annotated[
        str | None, typer.Option(help="Where PyTorch runs, such as cuda.", show_default="cpu")
    ] = None

    def request(
        self, target: str | None, history: History, workers: Cluster, permissions: Permissions
    ) -> TrainingRequest:
        return TrainingRequest(
            target=target,
            supervision=vars(workers),
            data=history.sources(),
            split=history.split,
            permissions=vars(permissions),
            **{name: value for name, value in vars(self).items() if value is not None},
        )
