"""The options for the workers that run a target's simulators."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer


def _option(text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Workers, for all that is not compiled", **more)


@dataclass(frozen=True)
class Workers:
    """Its fields are options of `supervise`."""

    workers: Annotated[int | None, _option("Processes for the simulators.")] = None
    step_timeout: Annotated[float | None, _option("Seconds after which a step has hung.")] = None
    replay: Annotated[bool | None, _option("Restore a dead worker's other instances.")] = None
    recycle_episodes: Annotated[int | None, _option("Replace a worker after so many.")] = None
    recycle_megabytes: Annotated[float | None, _option("Replace one that is so large.")] = None


@dataclass(frozen=True)
class Cluster(Workers):
    cluster: Annotated[
        str | None, _option('A Ray cluster to run on, or "auto".', metavar="ADDRESS")
    ] = None
