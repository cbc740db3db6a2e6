"""The batch of events that readers give and the loop uses, held as one array for each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simduct.core.values import Array, Floats
from simduct.live.definition.schedule import Schedule, scheduled_times
from simduct.live.definition.stream import Stream, known_column

# Beside their fields, events may carry these numbers. No field can have such a name.
KNOWN = "@known"  # When the event becomes known.
STAMP = "@stamp"  # The time that its source gave it, once `times` holds when it is used.


@dataclass(frozen=True)
class Events:
    """A batch of valid events. Each array has one element for each event.

    Attributes:
        times: Seconds since 1970, in UTC.
        keys: An object array of `str`, as each array in `texts` is.
        places: Each event's line, row or offset in its source.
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
        """Return a text field, or empty strings if the events do not have it."""
        return self.texts[name] if name and name in self.texts else np.full(len(self), "", object)

    @property
    def stamps(self) -> Floats:
        """The times that the events' source gave them."""
        stamps = self.numbers.get(STAMP, self.times)
        return np.where(np.isnan(stamps), self.times, stamps)

    def known_times(self, stream: Stream) -> Floats:
        """Return when each event becomes known. Where nothing says so, that is its stamp."""
        stamps = self.stamps
        if stream.delay is not None:
            return stamps + float(stream.delay)
        if isinstance(stream.known_at, Schedule):
            return scheduled_times(stream.known_at, stamps)
        known = self.numbers.get(KNOWN, stamps)
        return np.where(np.isnan(known), stamps, known)

    def as_json(self) -> list[Any]:
        fields = ({n: v.tolist() for n, v in part.items()} for part in (self.numbers, self.texts))
        return [self.times.tolist(), self.keys.tolist(), self.places.tolist(), *fields]

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> "Events":
        times, keys, places, numbers, texts = stored
        return cls(
            np.array(times, np.float64),
            np.array(keys, object),
            np.array(places, np.int64),
            {name: np.array(values, np.float64) for name, values in numbers.items()},
            {name: np.array(values, object) for name, values in texts.items()},
        )

    @classmethod
    def joined(cls, parts: Sequence["Events"]) -> "Events":
        """Concatenate batches. A field that a batch lacks is filled with NaN or empty strings."""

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
        numbers, texts = merged("numbers", np.nan, float), merged("texts", "", object)
        return cls(times, keys, places, numbers, texts)


NO_EVENTS = Events(np.zeros(0), np.zeros(0, object), np.zeros(0, np.int64), {}, {})


def sorted_by_known_at(events: Events, stream: Stream) -> Events:
    """Sort the events by the stream's `known_at` column, if any: they arrived in that order."""
    if not known_column(stream):
        return events
    return events[np.argsort(events.numbers[KNOWN], kind="stable")]


class Malformed(NamedTuple):
    """A row or message that is not a valid event: its place, what is wrong, and its text."""

    place: int
    reason: str
    content: str
