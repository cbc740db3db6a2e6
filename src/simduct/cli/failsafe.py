"""The options that say when the live loop falls back on the safe policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from simduct.core.errors import InputError
from simduct.live.definition.task import Task, deciding_stream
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
    frozen: Annotated[
        list[str] | None,
        _option("How long a key's values may all stay the same.", metavar="[STREAM=]SECONDS"),
    ] = None
    stall: Annotated[float, _option("Seconds that a scripted policy may take.")] = Failsafe.stall
    calm: Annotated[int, _option("Decisions without an alarm, to come back.")] = Failsafe.calm

    def failsafe(self, task: Task) -> Failsafe:
        """Without a name, --stale means the stream that is decided on, and --frozen all."""
        return Failsafe(
            policy=self.safe_policy,
            drift=self.drift,
            stale=_read_seconds("--stale", self.stale or (), [deciding_stream(task)]),
            frozen=_read_seconds("--frozen", self.frozen or (), [*task.streams]),
            stall=self.stall,
            calm=self.calm,
        )


def _read_seconds(option: str, texts: Sequence[str], unnamed: list[str]) -> dict[str, float]:
    """Return the seconds by stream. Those that name none go to `unnamed`, and the others win."""
    limits: dict[str, float] = {}
    for text in sorted(texts, key=lambda text: "=" in text):
        name, _, seconds = text.rpartition("=")
        try:
            limits |= dict.fromkeys([name.strip()] if name.strip() else unnamed, float(seconds))
        except ValueError:
            raise InputError(
                f'{option} {text}: write it as in "60" or "{unnamed[0]}=60".'
            ) from None
    return limits
