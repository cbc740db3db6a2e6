"""The options that say what to learn with, which `train` and `tune` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from simduct.cli.data import HistoryOptions
from simduct.cli.options import Budgets, Model, option
from simduct.cli.permissions import Permissions
from simduct.cli.workers import ClusterOptions
from simduct.learn.training.request import TrainingRequest


@dataclass(frozen=True)
class LearningOptions:
    """The options for an algorithm and its settings. Each is a field of `TrainingRequest`."""

    steps: Annotated[
        int | None,
        option(
            "The number of transitions to learn from; with --dataset, the number of gradient steps."
        ),
    ] = None
    algorithm: Annotated[
        str | None,
        option(
            "The algorithm: ppo, sac, td3, dqn or a2c; with --dataset, bc, iql or cql.",
            "--algo",
            show_default="ppo",
        ),
    ] = None
    file: Annotated[
        Path | None,
        option(
            "Take the settings from a folder that `simduct tune` wrote, or from a JSON file.",
            "--settings",
        ),
    ] = None
    assignments: Annotated[
        list[str] | None,
        option(
            "Change one of the algorithm's settings. Repeat it for more.",
            "--set",
            metavar="NAME=VALUE",
        ),
    ] = None
    budgets: Budgets = None
    model: Model = None
    dataset: Annotated[str | None, option("A Minari dataset to learn from, offline.")] = None
    device: Annotated[
        str | None, option("The device that PyTorch runs on, such as cuda.", show_default="cpu")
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
