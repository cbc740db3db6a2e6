"""What the events of one kind hold, wherever they come from."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from simduct.core.errors import InputError, require_count
from simduct.core.signal import Signal, as_signals
from simduct.core.values import require_name

MOST_FIELDS = 1000


@dataclass(frozen=True, eq=False)
class Stream:
    """Events that each have a time, and these fields. A source's other columns are ignored.

    Args:
        numbers: Their names; or each name with a `Signal` or a unit. An event is malformed if one
            is missing, not finite, or outside its signal's range.
        texts: The names of fields such as a category or a business id. They may be empty.
        key: The field that says whom an event is about, such as "user". Without one, or in a file
            without that column if `key_optional`, all events are about the key "".
        id: A field that is unique to an event. Another with the same id is a duplicate.
        one_at_a_time: Whether a second event of one key and time is a duplicate, as a bar is.
        lateness: The seconds by which an event may lag the newest before it, and still be used.
    """

    numbers: Sequence[str] | Mapping[str, Signal | str] = ()
    _: KW_ONLY
    texts: Sequence[str] = ()
    key: str | None = None
    key_optional: bool = False
    id: str | None = None
    one_at_a_time: bool = False
    lateness: float = 0.0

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


def number_signals(stream: Stream) -> dict[str, Signal]:
    if isinstance(stream.numbers, Mapping):
        return as_signals("numbers", stream.numbers)
    return {name: Signal() for name in stream.numbers}


def text_fields(stream: Stream) -> list[str]:
    """With the id, which must not be empty."""
    return [*dict.fromkeys([*stream.texts, *filter(None, [stream.id])])]


def all_fields(stream: Stream) -> list[str]:
    return [*dict.fromkeys([*filter(None, [stream.key]), *stream.numbers, *text_fields(stream)])]
