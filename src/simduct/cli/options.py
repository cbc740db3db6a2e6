"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

TARGET = "A Gymnasium ID, file.py:name, or a service's ws:// URL."
TARGET_OR_RUN = f"{TARGET} Or a run's folder, which stands for its target."

Model = Annotated[
    str | None, typer.Option(help="One of the task's models, or a surrogate's folder.")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Target = Annotated[str, typer.Argument(help=TARGET)]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace what simduct wrote to --out before.")
]
Episodes = Annotated[
    int | None,
    typer.Option(help="Episodes to evaluate on. By default 1000 if compiled, and else 100."),
]
DATASET = "A Minari dataset's ID, such as pendulum/random-v0."
Budgets = Annotated[
    list[str] | None,
    typer.Option("--budget", metavar="SIGNAL=MEAN", help="The most that a cost's mean may be."),
]
Ledger = Annotated[Path, typer.Argument(help="What `simduct live` was given as --ledger.")]
