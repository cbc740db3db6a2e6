"""The options that say when the live loop falls back on the safe policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from simduct.core.errors import InputError
from simduct.live.monitoring.failsafe import Failsafe


def _option(text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Failing safe; inf turns a limit off", **more)


@dataclass(frozen=True)
class FailingSafe:
    safe_policy: Annotated[str, _option("What takes over: idle, scripted or a run.")] = "idle"
    drift: Annotated[float, _option("Multiplies how far things may stray from training.")] = (
        Failsafe.drift
    )
    stale: Annotated[
        list[str] | None,
        _option("How long a stream may go without an event.", metavar="[STREAM=]SECONDS"),
    ] = None
    stall: Annotated[float, _option("Seconds that a scripted policy may take.")] = Failsafe.stall
    calm: Annotated[int, _option("Decisions without an alarm, to come back.")] = Failsafe.calm

    def failsafe(self, deciding: str) -> Failsafe:
        """`deciding` is the stream that is meant where --stale names none."""
        gaps = _read_gaps(self.stale or (), deciding)
        return Failsafe(
            policy=self.safe_policy, drift=self.drift, stale=gaps, stall=self.stall, calm=self.calm
        )


def _read_gaps(texts: Sequence[str], deciding: str) -> dict[str, float]:
    gaps = {}
    for text in texts:
        name, _, seconds = text.rpartition("=")
        try:
            gaps[name.strip() or deciding] = float(seconds)
        except ValueError:
            raise InputError(f'--stale {text}: write it as in "60" or "{deciding}=60".') from None
    return gaps
