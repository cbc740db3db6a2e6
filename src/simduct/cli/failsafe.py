"""The options that say when the live loop falls back on the safe policy."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from simduct.cli.options import option
from simduct.core.errors import InputError
from simduct.live.definition.task import Task, deciding_stream
from simduct.live.monitoring.failsafe import Failsafe

_option = functools.partial(option, panel="Failing safe; inf turns a limit off")


@dataclass(frozen=True)
class FailsafeOptions:
    """The command line's form of `live.Failsafe`."""

    safe_policy: Annotated[
        str, _option("The policy that takes over after an alarm: idle, scripted or a run.")
    ] = "idle"
    drift: Annotated[
        float,
        _option("A factor on how far observations and rewards may drift from those of training."),
    ] = Failsafe.drift
    stale: Annotated[
        list[str] | None,
        _option("The seconds that a stream may go without an event.", metavar="[STREAM=]SECONDS"),
    ] = None
    frozen: Annotated[
        list[str] | None,
        _option(
            "The seconds for which all values of a key may stay the same.",
            metavar="[STREAM=]SECONDS",
        ),
    ] = None
    stall: Annotated[
        float, _option("The seconds that a scripted policy may take for a decision.")
    ] = Failsafe.stall
    calm: Annotated[
        int,
        _option(
            "The number of decisions without an alarm after which the incumbent policy returns."
        ),
    ] = Failsafe.calm

    def failsafe(self, task: Task) -> Failsafe:
        """Return the `Failsafe` for a task.

        Without a stream's name, --stale applies to the deciding stream and --frozen to every
        stream.
        """
        return Failsafe(
            policy=self.safe_policy,
            drift=self.drift,
            stale=_read_seconds("--stale", self.stale or (), [deciding_stream(task)]),
            frozen=_read_seconds("--frozen", self.frozen or (), [*task.streams]),
            stall=self.stall,
            calm=self.calm,
        )


def _read_seconds(option: str, texts: Sequence[str], unnamed: list[str]) -> dict[str, float]:
    """Return an option's seconds by stream.

    A value that names no stream applies to the streams in `unnamed`, unless another value names
    them.
    """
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
