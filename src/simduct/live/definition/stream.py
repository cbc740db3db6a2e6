"""Declares the fields of one kind of event, whatever source the events come from."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from simduct.core.errors import InputError, require_count
from simduct.core.signal import Signal, as_signals
from simduct.core.values import TIME, require_name
from simduct.live.definition.schedule import Schedule

MOST_FIELDS = 1000


@dataclass(frozen=True, eq=False)
class Stream:
    """One kind of event, with a time and these fields. A source's other columns are ignored.

    Args:
        numbers: The names of the number fields; or each name with a `Signal` or a unit. An event
            is malformed if one is missing, not finite, or outside its signal's range.
        texts: The names of text fields such as a category or a business id. They may be empty.
        key: The field that says whom an event is about, such as "user". Without one, or in a file
            without that column if `key_optional`, all events are about the key "".
        id: A field that is unique to an event. Another with the same id is a duplicate.
        one_at_a_time: Whether a second event of one key and time is a duplicate, as a bar is.
        lateness: The seconds by which an event may lag the newest before it, and still be used.
        delay: The seconds from an event's time until it is known, such as the length of a bar
            that is stamped at its start. 0 says that it is known at its time.
        known_at: Instead, the column that holds that moment, or a `Schedule`. An event that is
            known before its time is used at its time, and `Ahead` sees it earlier. Without either
            argument, a bar's closing time counts where the source has one.
    """

    numbers: Sequence[str] | Mapping[str, Signal | str] = ()
    _: KW_ONLY
    texts: Sequence[str] = ()
    key: str | None = None
    key_optional: bool = False
    id: str | None = None
    one_at_a_time: bool = False
    lateness: float = 0.0
    delay: float | None = None
    known_at: str | Schedule | None = None

    def __post_init__(self) -> None:
        for part in ("numbers", "texts"):
            if isinstance(names := getattr(self, part), str):
                raise InputError(f'A stream\'s {part} are a list of names: write ["{names}"].')
        object.__setattr__(self, "texts", tuple(self.texts))
        require_count("A stream's number of fields", len(all_fields(self)), MOST_FIELDS, least=0)
        for name in (*self.numbers, *self.texts):
            require_name("A stream's field", name)
        if both := set(self.numbers) & set(text_fields(self)):
            raise InputError(f'The field "{both.pop()}" cannot be both a number and a text.')
        for name, signal in number_signals(self).items():
            if signal.shape:
                raise InputError(f'The field "{name}" must be one number, not {signal.shape}.')
        if self.id and self.one_at_a_time:
            raise InputError("A stream tells duplicates by its id or by one_at_a_time, not both.")
        if not (isinstance(self.lateness, int | float) and 0 <= self.lateness < float("inf")):
            raise InputError(f"lateness must be seconds, from 0 on, not {self.lateness!r}.")
        self._check_timing()

    def _check_timing(self) -> None:
        delay, known_at = self.delay, self.known_at
        if delay is not None and known_at is not None:
            raise InputError("A stream takes a delay or known_at, not both.")
        if delay is not None and (
            isinstance(delay, bool)
            or not (isinstance(delay, numbers.Real) and math.isfinite(delay))
        ):
            raise InputError(
                f"delay must be seconds, such as 3600, not {delay!r:.80}. For days or months of "
                "a calendar, give known_at=live.Schedule(...)."
            )
        if not isinstance(known_at, str | Schedule | None) or known_at == "":
            raise InputError(
                f"known_at must name a column, or be a live.Schedule(...), not {known_at!r:.80}."
            )
        if known_at == TIME:
            raise InputError('To say that events are known at their "time", give delay=0.')


def declares_timing(stream: Stream) -> bool:
    """Return whether the stream says when its events become known."""
    return stream.delay is not None or stream.known_at is not None


def known_column(stream: Stream) -> str | None:
    """Return the name of the column that says when each event becomes known, if it has one."""
    return stream.known_at if isinstance(stream.known_at, str) else None


def may_be_known_ahead(stream: Stream) -> bool:
    """Return whether an event may become known before its time."""
    return stream.known_at is not None or (stream.delay or 0) < 0


def number_signals(stream: Stream) -> dict[str, Signal]:
    if isinstance(stream.numbers, Mapping):
        return as_signals("numbers", stream.numbers)
    return {name: Signal() for name in stream.numbers}


def text_fields(stream: Stream) -> list[str]:
    """Return the names of the text fields, including the id, which must not be empty."""
    return [*dict.fromkeys([*stream.texts, *filter(None, [stream.id])])]


def all_fields(stream: Stream) -> list[str]:
    return [*dict.fromkeys([*filter(None, [stream.key]), *stream.numbers, *text_fields(stream)])]
