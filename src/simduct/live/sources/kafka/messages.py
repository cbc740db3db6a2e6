"""Decodes Kafka's messages, each of which holds one JSON object, into events."""

import contextlib
import dataclasses
import datetime
import math
import time
from typing import Any

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import TIME, Array, Floats
from simduct.io.times.arrivals import Arrivals
from simduct.io.times.text import as_text
from simduct.io.times.zones import DAY, readings, zone_named
from simduct.live.sources.decoding.fields import Fields
from simduct.live.sources.decoding.json_objects import JsonDecoder
from simduct.live.sources.decoding.known_times import known_times
from simduct.live.sources.decoding.rows import Rows, malformed, times_of, to_events
from simduct.live.sources.events import Events, Malformed


class MessageDecoder:
    """Turns the messages of a topic into events, whose places are the messages' offsets.

    Attributes:
        zone: The zone of the local times that have been read, if there were any.
    """

    def __init__(self, fields: Fields) -> None:
        self._fields, self._stream, self._json = fields, fields.stream, JsonDecoder(fields)
        self.zone: str | None = None

    def events(self, messages: list[Any], arrivals: Arrivals) -> tuple[Events, list[Malformed]]:
        """Decode a partition's next messages. How they are batched does not change the result."""
        rows = self._rows(messages)
        arrivals.places = rows.places
        times = times_of(rows, self._fields, arrivals=arrivals)
        self.zone = times.zone or self.zone
        events, bad = to_events(rows, times, self._stream, known_times(rows, times, self._fields))
        ahead = np.minimum(events.times, events.known_times(self._stream)) > time.time() + DAY
        for row in np.searchsorted(rows.places, events.places[ahead]).tolist():
            reason = "its time is more than a day ahead of the clock"
            bad.append(malformed(int(rows.places[row]), reason, rows.content(row)))
        return events[~ahead], sorted(bad)

    def legacy_times(self, messages: list[Any]) -> Floats:
        """Return the times of the valid messages as release 0.1.0 read them, without zones."""
        rows = dataclasses.replace(self._rows(messages), flagged={})
        return to_events(rows, times_of(rows, self._fields.in_utc()), self._stream)[0].times

    def require_no_step_back(self, events: Events, earlier: str, newest: float) -> None:
        """Refuse a change of zone that would make the first of `events` late.

        The ledger has read times in the zone `earlier`, up to the time `newest`.
        """
        if (first := events[:1].known_times(self._stream)[0]) > newest:
            return
        zones = map(zone_named, (earlier, self.zone or "UTC"))
        before, now = (readings(np.array([newest]), zone)[0][0] for zone in zones)
        if now < before:
            raise InputError(
                f"The ledger has read the times of {self._fields.where} in {earlier}, up to "
                f"{as_text(newest)} UTC. In {self.zone} the next event is at {as_text(first)} UTC, "
                "so it would be late. Start a new ledger, or go on as before with --zone "
                f"{earlier}."
            )

    def _rows(self, messages: list[Any]) -> Rows:
        """Return the messages' cells. A message's key and timestamp fill fields that it lacks."""
        records, undecoded = [], []
        for message in messages:
            value = message.value() or b""
            try:
                text = value.decode("utf-8-sig")
            except UnicodeDecodeError:
                shown = value.decode(errors="backslashreplace")
                undecoded.append(malformed(message.offset(), "it is not UTF-8 text", shown))
                continue
            defaults = {}
            if self._stream.key and message.key():
                defaults[self._stream.key] = message.key().decode(errors="backslashreplace").strip()
            with contextlib.suppress(ValueError, OverflowError):
                if (stamp := message.timestamp()[1]) > 0:
                    moment = datetime.datetime.fromtimestamp(stamp / 1000, datetime.UTC)
                    defaults[TIME] = moment.isoformat()
            records.append((message.offset(), text, defaults))
        rows = self._json.rows(records)
        return dataclasses.replace(rows, broken=[*rows.broken, *undecoded])


def written_times(messages: list[Any], offsets: Array) -> Floats:
    """Return when the messages at `offsets` were written, but at most now; NaN where unknown."""
    rows = np.searchsorted([each.offset() for each in messages], offsets)
    stamps = np.array([each.timestamp()[1] for each in messages])[rows] / 1000
    return np.where(stamps > 0, np.minimum(stamps, time.time()), math.nan)
