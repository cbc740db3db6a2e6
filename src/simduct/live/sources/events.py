"""Events as columns, and what reading them from a source gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from simduct.core.values import Array, Floats

# Beside their fields, events may carry these numbers. No field can have such a name.
KNOWN = "@known"  # When it becomes known.
STAMP = "@stamp"  # The time that its source gave it, once `times` holds when it is used.


@dataclass(frozen=True)
class Events:
    """Sound events, with an element of each array for each.

    Attributes:
        times: Seconds since 1970, in UTC.
        keys: Objects that are `str`, as those of `texts` are.
        places: Where each stands in its source: a line, a row or an offset.
    """

    times: Floats
    keys: Array
    places: Array
    numbers: Mapping[str, Floats]
    texts: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, which: Any) -> "Events":
        return Events(
            self.times[which],
            self.keys[which],
            self.places[which],
            {name: values[which] for name, values in self.numbers.items()},
            {name: values[which] for name, values in self.texts.items()},
        )

    def text(self, name: str | None) -> Array:
        """Empty where they have no such field."""
        return self.texts[name] if name and name in self.texts else np.full(len(self), "", object)

    @classmethod
    def joined(cls, parts: Sequence["Events"]) -> "Events":
        """A field that a part lacks is NaN there, or empty."""

        def merged(kind: str, filler: object, dtype: type) -> dict[str, Array]:
            own = [(getattr(part, kind), len(part)) for part in parts]
            return {
                name: np.concatenate(
                    [f[name] if name in f else np.full(n, filler, dtype) for f, n in own]
                )
                for name in dict.fromkeys(name for fields, _ in own for name in fields)
            }

        times, keys, places = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("times", "keys", "places")
        )
        return cls(
            times, keys, places, merged("numbers", np.nan, float), merged("texts", "", object)
        )


NO_EVENTS = Events(np.zeros(0), np.zeros(0, object), np.zeros(0, np.int64), {}, {})


def stamps_of(events: Events) -> Floats:
    """Return the times that the events' source gave them."""
    stamps = events.numbers.get(STAMP, events.times)
    return np.where(np.isnan(stamps), events.times, stamps)


def as_json(events: Events) -> list[Any]:
    fields = ({n: v.tolist() for n, v in part.items()} for part in (events.numbers, events.texts))
    return [events.times.tolist(), events.keys.tolist(), events.places.tolist(), *fields]


def from_json(stored: Sequence[Any]) -> Events:
    times, keys, places, numbers, texts = stored
    return Events(
        np.array(times, np.float64),
        np.array(keys, object),
        np.array(places, np.int64),
        {name: np.array(values, np.float64) for name, values in numbers.items()},
        {name: np.array(values, object) for name, values in texts.items()},
    )


class Malformed(NamedTuple):
    """What a source held in place of an event, and what is wrong with it."""

    place: int
    reason: str
    content: str


class Reader(Protocol):
    """One ordered sequence of a stream's events: a file, or a partition of a topic."""

    @property
    def name(self) -> str:
        """Tells it from the stream's other readers, and is the same after a restart."""

    @property
    def position(self) -> Any:
        """JSON that says how far `read` has come."""

    @property
    def ended(self) -> bool:
        """Whether all has been read, and no more can come in this run."""

    @property
    def quiet(self) -> float:
        """For how many seconds it has been known to have nothing new; 0 while it may be behind."""

    def seek(self, position: Any) -> None:
        """Before the first `read`. Raises `InputError` if another source gave it."""

    def peek(self, most: int) -> Events:
        """Return the next events that `read` will give, without moving the position."""

    def read(self, most: int) -> tuple[Events, list[Malformed]]:
        """What has arrived, in its order, without waiting. A file gives `most` unless it ends."""

    def close(self) -> None: ...
