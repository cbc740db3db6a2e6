"""The options that say when the live loop falls back on the safe policy."""

from collections.abc import Sequence
from typing import Annotated

import typer

from simduct.core.errors import InputError

_PANEL = "Failing safe; inf turns a limit off"

SafePolicy = Annotated[
    str, typer.Option(help="What takes over: idle, scripted or a run.", rich_help_panel=_PANEL)
]
Drift = Annotated[
    float,
    typer.Option(help="Multiplies how far things may stray from training.", rich_help_panel=_PANEL),
]
Stale = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[STREAM=]SECONDS",
        help="How long a stream may go without an event.",
        rich_help_panel=_PANEL,
    ),
]
Stall = Annotated[
    float, typer.Option(help="Seconds that a scripted policy may take.", rich_help_panel=_PANEL)
]
Calm = Annotated[
    int, typer.Option(help="Decisions without an alarm, to come back.", rich_help_panel=_PANEL)
]


def read_gaps(texts: Sequence[str], deciding: str) -> dict[str, float]:
    gaps = {}
    for text in texts:
        name, _, seconds = text.rpartition("=")
        try:
            gaps[name.strip() or deciding] = float(seconds)
        except ValueError:
            raise InputError(f'--stale {text}: write it as in "60" or "{deciding}=60".') from None
    return gaps
