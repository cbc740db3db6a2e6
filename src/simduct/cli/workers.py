"""The options for the workers that run a target's simulators."""

import functools
from dataclasses import dataclass
from typing import Annotated

from simduct.cli.options import option

_option = functools.partial(option, panel="Workers, for all that is not compiled")


@dataclass(frozen=True)
class WorkerOptions:
    """The options for worker processes. Each is an argument of `simduct.supervise`."""

    workers: Annotated[int | None, _option("The number of processes that run the simulators.")] = (
        None
    )
    step_timeout: Annotated[
        float | None, _option("The seconds after which a step counts as hung.")
    ] = None
    replay: Annotated[
        bool | None,
        _option("When a worker dies, restore its other instances by replaying their actions."),
    ] = None
    recycle_episodes: Annotated[
        int | None, _option("Replace a worker after this many episodes.")
    ] = None
    recycle_megabytes: Annotated[
        float | None, _option("Replace a worker whose memory exceeds this many megabytes.")
    ] = None


@dataclass(frozen=True)
class ClusterOptions(WorkerOptions):
    """The options for workers and `--cluster`, for the commands that can run on Ray."""

    cluster: Annotated[
        str | None, _option('The address of a Ray cluster to run on, or "auto".', metavar="ADDRESS")
    ] = None
