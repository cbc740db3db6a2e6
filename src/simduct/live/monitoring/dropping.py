"""Raises an alarm while a loop is setting aside much of a stream's input.

It does not hand the decisions to the safe policy. The events that are used are sound, so the
policy is not at fault, and one bad producer must not be able to take it out of service.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simduct.core.values import Flags
from simduct.live.sources.intake.merging import OrderedBatch
from simduct.live.sources.intake.reader_queue import DUPLICATE, GRACE, SetAside

DROPPING, DROPPING_ENDED, BACKLOG = "dropping", "dropping ended", "backlog"  # In the journal.

_WINDOW = 200  # Rows of a stream.
_ALARMING = 10  # Late or malformed rows in a window.
_CALM = 2  # The alarm ends when a window has no more.
_UNBROKEN = 3  # If so many of the newest rows were all dropped, the stream is bringing nothing.
_DUPLICATES = 1000  # In a row. Shorter runs are common, because producers retry.


class Notice(NamedTuple):
    """An entry for the journal."""

    event: str
    reason: str


@dataclass
class _Record:
    """The alarm's state for one stream.

    Attributes:
        ages: For each late or malformed row in the window, the number of rows after it.
        duplicates: How many duplicates have come since an event was last used.
        heavy: Whether the window has held an alarming number of drops since it was last calm.
        behind: Whether the last event that was used was of a backlog that the clock had passed.
    """

    ages: list[int] = field(default_factory=list)
    duplicates: int = 0
    alarmed: bool = False
    heavy: bool = False
    behind: bool = False

    def count(self, dropped: Flags) -> int:
        """Move the window over these rows, and return the most dropped rows that it ever held."""
        rows = np.append(-1 - np.array(self.ages, np.int64), np.flatnonzero(dropped))
        held = np.arange(1, len(rows) + 1) - np.searchsorted(rows, rows - _WINDOW, "right")
        ages = len(dropped) - 1 - rows
        self.ages = ages[ages < _WINDOW].tolist()
        return int(held[rows >= 0].max(initial=0))


class DroppingAlarm:
    """Raises an alarm while many of a stream's rows are being set aside.

    `kept` is the result of `state`, as it was saved before a restart.
    """

    def __init__(self, streams: Iterable[str], kept: Mapping[str, Any] | None) -> None:
        self._records = {name: _Record(**(kept or {}).get(name, {})) for name in streams}

    @property
    def alarmed(self) -> dict[str, bool]:
        return {name: record.alarmed for name, record in self._records.items()}

    def follow(self, taken: OrderedBatch) -> list[Notice]:
        """Count a batch's dropped rows, and return notices for the journal.

        There is one for each alarm that begins or ends, and for each backlog that begins.
        """
        notices = []
        for place, (name, record) in enumerate(self._records.items()):
            own = [each for each in taken.aside if each.stream == name]
            repeated = [each for each in own if each.cause == DUPLICATE]
            most = record.count(taken.dropped[name]) if name in taken.dropped else 0
            used = (rows := taken.streams == place).any()
            if used:
                delays = np.zeros(1) if taken.delays is None else taken.delays[rows]
                if delays[0] > GRACE and not record.behind:
                    reason = (
                        f'a partition of "{name}" brings events from up to {delays[0]:g} s before '
                        "the last that was used. They are used as of that one's time"
                    )
                    notices.append(Notice(BACKLOG, reason))
                record.behind = bool(delays[-1] > GRACE)
            record.duplicates = 0 if used else record.duplicates + len(repeated)
            unbroken = record.ages[-_UNBROKEN:] == [*range(_UNBROKEN)][::-1]
            record.heavy = most >= _ALARMING or (record.heavy and len(record.ages) > _CALM)
            stalled = unbroken or record.duplicates >= _DUPLICATES
            if not record.alarmed and (record.heavy or stalled):
                record.alarmed = True
                if record.heavy or unbroken:
                    which = f"{most} rows within {_WINDOW}"
                    which = which if record.heavy else f"the last {_UNBROKEN} rows"
                    amount = f"{which} were late or malformed"
                    example = next(each for each in own[::-1] if each.cause != DUPLICATE)
                else:
                    amount = f"{record.duplicates:,} events in a row were duplicates"
                    example = repeated[-1]
                notices.append(Notice(DROPPING, _described(name, amount, example)))
            elif record.alarmed and not (record.heavy or stalled):
                record.alarmed = False
                notices.append(Notice(DROPPING_ENDED, f'the events of "{name}" are used again'))
        return notices

    def state(self) -> dict[str, Any]:
        return {name: asdict(record) for name, record in self._records.items()}


def _described(stream: str, amount: str, example: SetAside) -> str:
    return (
        f'the events of "{stream}" are being dropped: {amount}. One is at {example.place} in '
        f'{example.reader}: {example.reason.rstrip(".")}. The table "aside" has them all'
    )
