"""The options that say what to learn with, which `train` and `tune` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from simduct.cli.data import HistoryOptions
from simduct.cli.options import Budgets, Model
from simduct.cli.permissions import Permissions
from simduct.cli.workers import ClusterOptions
from simduct.learn.training.request import TrainingRequest


@dataclass(frozen=True)
class LearningOptions:
    """The options for an algorithm and its settings. Each is a field of `TrainingRequest`."""

    steps: Annotated[
        int | None,
        typer.Option(
            help="The number of transitions to learn from; with --dataset, the number of "
            "gradient steps."
        ),
    ] = None
    algorithm: Annotated[
        str | None,
        typer.Option(
            "--algo",
            help="The algorithm: ppo, sac, td3, dqn or a2c; with --dataset, bc, iql or cql.",
            show_default="ppo",
        ),
    ] = None
    file: Annotated[
        Path | None,
        typer.Option(
            "--settings",
            help="Take the settings from a folder that `simduct tune` wrote, or from a JSON file.",
        ),
    ] = None
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Change one of the algorithm's settings. Repeat it for more.",
        ),
    ] = None
    budgets: Budgets = None
    model: Model = None
    dataset: Annotated[
        str | None, typer.Option(help="A Minari dataset to learn from, offline.")
    ] = None
    device: Annotated[
        str | None,
        typer.Option(help="The device that PyTorch runs on, such as cuda.", show_default="cpu"),
    ] = None

    def request(
        self,
        target: str | None,
        history: HistoryOptions,
        workers: ClusterOptions,
        permissions: Permissions,
    ) -> TrainingRequest:
        """Return the request for a run, from these options and the command's other groups."""
        return TrainingRequest(
            target=target,
            supervision=vars(workers),
            data=history.sources(),
            split=history.split,
            permissions=vars(permissions),
            **{name: value for name, value in vars(self).items() if value is not None},
        )
