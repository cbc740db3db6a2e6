"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

TARGET = "A Gymnasium ID, file.py:name, or a service's ws:// URL."
_WORKERS = "Workers, for all that is not compiled"

Model = Annotated[
    str | None, typer.Option(help="One of the task's models, or a surrogate's folder.")
]
Workers = Annotated[
    int | None, typer.Option(help="Processes for the simulators.", rich_help_panel=_WORKERS)
]
StepTimeout = Annotated[
    float | None,
    typer.Option(help="Seconds after which a step counts as hung.", rich_help_panel=_WORKERS),
]
Replay = Annotated[
    bool | None,
    typer.Option(help="Restore a dead worker's other instances.", rich_help_panel=_WORKERS),
]
RecycleEpisodes = Annotated[
    int | None,
    typer.Option(help="Replace a worker after so many episodes.", rich_help_panel=_WORKERS),
]
RecycleMegabytes = Annotated[
    float | None,
    typer.Option(help="Replace a worker that has grown so large.", rich_help_panel=_WORKERS),
]
Cluster = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help='A Ray cluster to run on, or "auto".', rich_help_panel=_WORKERS
    ),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Target = Annotated[str, typer.Argument(help=TARGET)]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is in --out.")]
Report = Annotated[Path | None, typer.Option(help="Where to write the HTML report.")]
NoReport = Annotated[bool, typer.Option("--no-report", help="Write no report.")]
Episodes = Annotated[
    int | None,
    typer.Option(help="Episodes to evaluate on. By default 1000 if compiled, and else 100."),
]
Steps = Annotated[
    int | None, typer.Option(help="Transitions to learn from; with --dataset, gradient steps.")
]
Algorithm = Annotated[
    str | None,
    typer.Option(
        "--algo",
        help="ppo; sac, td3, dqn or a2c; with --dataset, bc, iql or cql.",
        show_default="ppo",
    ),
]
SettingsFile = Annotated[
    Path | None, typer.Option("--settings", help="What `simduct tune` found, or a JSON file.")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting.")
]
Budgets = Annotated[
    list[str] | None,
    typer.Option("--budget", metavar="SIGNAL=MEAN", help="Hold a cost's mean to this at most."),
]
Dataset = Annotated[str | None, typer.Option(help="A Minari dataset to learn from, offline.")]
Device = Annotated[
    str | None, typer.Option(help="Where PyTorch runs, such as cuda.", show_default="cpu")
]
