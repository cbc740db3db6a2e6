"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, *flags: str, panel: str | None = None, **more: Any) -> Any:
    """Return a Typer option with this help text, which --help lists under the heading `panel`."""
    return typer.Option(*flags, help=text, rich_help_panel=panel, **more)


TARGET = "The environment: a Gymnasium ID, file.py:name, or a server's ws:// URL."
TARGET_OR_RUN = f"{TARGET} A run's folder stands for the target that it was trained on."

Model = Annotated[
    str | None,
    option("The model to run the task on: the name of one of its models, or a surrogate's folder."),
]
Seed = Annotated[int, option("The random seed. The same seed gives the same result.")]
TargetName = Annotated[str, typer.Argument(help=TARGET)]
Overwrite = Annotated[bool, option("Replace what simduct wrote to --out before.", "--overwrite")]
Episodes = Annotated[
    int | None,
    option(
        "The number of episodes to evaluate on. The default is 1000 for a compiled or "
        "live task, and 100 otherwise."
    ),
]
DATASET = "A Minari dataset's ID, such as pendulum/random-v0."
Budgets = Annotated[
    list[str] | None,
    option(
        "An upper limit on the mean of a cost signal. Repeat it for more signals.",
        "--budget",
        metavar="SIGNAL=MEAN",
    ),
]
Ledger = Annotated[Path, typer.Argument(help="The ledger file that `simduct live` wrote.")]
