"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

TARGET = "The environment: a Gymnasium ID, file.py:name, or a server's ws:// URL."
TARGET_OR_RUN = f"{TARGET} A run's folder stands for the target that it was trained on."

Model = Annotated[
    str | None,
    typer.Option(
        help="The model to run the task on: the name of one of its models, or a surrogate's folder."
    ),
]
Seed = Annotated[int, typer.Option(help="The random seed. The same seed gives the same result.")]
TargetName = Annotated[str, typer.Argument(help=TARGET)]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace what simduct wrote to --out before.")
]
Episodes = Annotated[
    int | None,
    typer.Option(
        help="The number of episodes to evaluate on. The default is 1000 for a compiled or "
        "live task, and 100 otherwise."
    ),
]
DATASET = "A Minari dataset's ID, such as pendulum/random-v0."
Budgets = Annotated[
    list[str] | None,
    typer.Option(
        "--budget",
        metavar="SIGNAL=MEAN",
        help="An upper limit on the mean of a cost signal. Repeat it for more signals.",
    ),
]
Ledger = Annotated[Path, typer.Argument(help="The ledger file that `simduct live` wrote.")]
