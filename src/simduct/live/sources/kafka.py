"""Reads a Kafka topic, with a consumer for each partition.

Partitions are read at the pace of their events' times, so each needs a bounded buffer of its own.
No group is joined and nothing is committed: whoever reads keeps the positions.
"""

import contextlib
import datetime
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from simduct.core.errors import FaultError, InputError, log
from simduct.core.files import read_text
from simduct.core.values import TIME
from simduct.live.sources.events import NO_EVENTS, Events, Malformed, Reader
from simduct.live.sources.fields import Fields
from simduct.live.sources.records import Record, Records
from simduct.live.sources.rows import malformed, sift, times_of
from simduct.live.sources.source import Source

MOST_PARTITIONS = 256
PATIENCE = 5.0  # Seconds for a broker to answer.

_SETTINGS = "SIMDUCT_KAFKA_CONFIG"
_MOST_AT_ONCE = 100_000
_AHEAD = 86_400  # Seconds by which an event may lead the wall clock.
_RECHECK = 0.2  # Seconds between asking whether a partition still has nothing new.
_STALE = 2.0  # Seconds for which the answer holds.
_PROPERTY = re.compile(r"\s*([\w.]+)\s*=\s*(.*?)\s*")
_PASSING = (
    KafkaError._TRANSPORT,
    KafkaError._TIMED_OUT,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.GROUP_AUTHORIZATION_FAILED,  # The group is not used.
)
_DEFAULTS = {
    "client.id": "simduct",
    "group.id": "simduct",  # The client demands one.
    "log_level": 0,
    "enable.metrics.push": False,
    "queued.max.messages.kbytes": 4096,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
    "reconnect.backoff.max.ms": 2000,
}
_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "allow.auto.create.topics": False,
}


def open_topic(source: Source, fields: Fields) -> list[Reader]:
    topic = _Topic(source, fields)
    with contextlib.closing(topic.consumer()) as consumer:
        try:
            cluster = consumer.list_topics(topic.name, PATIENCE)
            found = cluster.topics[topic.name]
            if found.error:
                raise InputError(f"{source.address} cannot be read. {found.error.str()}.")
            if len(found.partitions) > MOST_PARTITIONS:
                raise InputError(
                    f"{source.address} has more than the limit of {MOST_PARTITIONS} partitions."
                )
            spans = {
                number: consumer.get_watermark_offsets(TopicPartition(topic.name, number), PATIENCE)
                for number in sorted(found.partitions)
            }
        except KafkaException as error:
            consumer.poll(0)  # This hands over the cause.
            raise InputError(
                f"No broker answers at {source.address}: {topic.trouble or error.args[0].str()}. "
                f"Check the address. If it needs TLS or SASL, name its settings in {_SETTINGS}."
            ) from None
    return [_Partition(topic, cluster.cluster_id, number, *span) for number, span in spans.items()]


class _Topic:
    """What its partitions share.

    Attributes:
        trouble: The client's last complaint about a broker.
        away: The partitions whose broker does not answer.
    """

    def __init__(self, source: Source, fields: Fields) -> None:
        self.source, self._stream, self._records = source, fields.stream, Records(fields)
        brokers, self.name = str(source.address).removeprefix("kafka://").split("/")
        self._settings = _DEFAULTS | _user_settings() | _FIXED | {"bootstrap.servers": brokers}
        self.trouble = ""
        self.away: set[int] = set()

    def consumer(self) -> Consumer:
        try:
            return Consumer(self._settings | {"error_cb": self._note})
        except KafkaException as error:
            raise InputError(
                f"Kafka's client refuses the settings in {_SETTINGS}: {error.args[0].str()}"
            ) from None

    def miss(self, partition: int) -> None:
        if not self.away:
            log.warning("simduct: %s does not answer. Waiting for it.", self.source.address)
        self.away.add(partition)

    def events(self, messages: list[Any]) -> tuple[Events, list[Malformed]]:
        """What becomes of a message does not depend on those that are read with it."""
        if not messages:
            return NO_EVENTS, []
        undecoded: list[Malformed] = []
        rows = self._records.rows(self._decoded(messages, undecoded))
        times = times_of(rows, self.source, None)
        events, bad = sift(rows, times, self._stream)
        ahead = events.times > time.time() + _AHEAD
        for row in np.searchsorted(rows.places, events.places[ahead]).tolist():
            reason = "its time is more than a day ahead of the clock"
            bad.append(malformed(int(rows.places[row]), reason, rows.content(row)))
        return events[~ahead], sorted([*undecoded, *bad])

    def _decoded(self, messages: list[Any], undecoded: list[Malformed]) -> Iterator[Record]:
        for message in messages:
            value = message.value() or b""
            try:
                text = value.decode("utf-8-sig")
            except UnicodeDecodeError:
                shown = value.decode(errors="backslashreplace")
                undecoded.append(malformed(message.offset(), "it is not UTF-8 text", shown))
                continue
            spare = {}
            if self._stream.key and message.key():
                spare[self._stream.key] = message.key().decode(errors="backslashreplace").strip()
            with contextlib.suppress(ValueError, OverflowError):
                if (stamp := message.timestamp()[1]) > 0:
                    moment = datetime.datetime.fromtimestamp(stamp / 1000, datetime.UTC)
                    spare[TIME] = moment.isoformat()
            yield message.offset(), text, spare

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.trouble = error.str()


class _Partition:
    """It counts as quiet only for the time between two answers that it has nothing new.

    The client says so just once after each seek, and says nothing while a broker hangs. So it is
    made to seek again and again, to where it is.
    """

    def __init__(self, topic: _Topic, cluster: str | None, number: int, low: int, high: int):
        self.name = f"partition {number}"
        self._topic, self._cluster, self._number = topic, cluster, number
        self._low, self._high, self._next = low, high, low
        self._end = float("inf") if topic.source.follow else high
        self._consumer: Consumer | None = None
        self._asked = self._heard = 0.0
        self._answered = False
        self._empty_since: float | None = None
        self._quiet = 0.0

    @property
    def position(self) -> dict[str, Any]:
        return {"cluster": self._cluster, "topic": self._topic.name, "offset": self._next}

    @property
    def ended(self) -> bool:
        return self._next >= self._end

    @property
    def quiet(self) -> float:
        return self._quiet if time.monotonic() - self._heard < _STALE else 0.0

    def seek(self, position: Any) -> None:
        offset = position.get("offset") if isinstance(position, Mapping) else None
        if not isinstance(offset, int) or position != self.position | {"offset": offset}:
            raise InputError(
                f"{self._topic.source.address} is not the topic and cluster that were read before "
                f"({position}). Give the same source, or start a new ledger."
            )
        self._next = offset
        if offset < self._low:
            raise self._lost(f"now starts at offset {self._low:,}: retention has removed events")
        if offset > self._high:
            raise self._lost(f"ends at offset {self._high:,}: the topic was made anew or cut short")

    def read(self, most: int) -> tuple[Events, list[Malformed]]:
        if self.ended:
            return NO_EVENTS, []
        messages, following = [], self._next
        for message in self._fetch(min(most, _MOST_AT_ONCE)):
            if (error := message.error()) is None:
                self._answered, self._empty_since, self._quiet = False, None, 0.0
                if message.offset() < self._end:
                    messages.append(message)
                following = message.offset() + 1
            elif error.code() == KafkaError._PARTITION_EOF:
                following = max(following, message.offset())  # Past a transaction's markers.
                self._note_empty()
            else:
                self._complain(error)
                continue
            self._heard = time.monotonic()
            self._topic.away.discard(self._number)
        if time.monotonic() - max(self._heard, self._asked) > PATIENCE:
            self._topic.miss(self._number)
        events = self._topic.events(messages)
        self._next = int(min(following, self._end))
        return events

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None

    def _fetch(self, most: int) -> list[Any]:
        here, now = TopicPartition(self._topic.name, self._number, self._next), time.monotonic()
        if self._consumer is None:
            self._consumer = self._topic.consumer()
            self._consumer.assign([here])
            self._asked = now
        messages = self._consumer.consume(most, 0)
        if not messages and self._answered and now - self._asked > _RECHECK:
            self._consumer.seek(here)
            self._asked, self._answered = now, False
        return messages

    def _note_empty(self) -> None:
        now, self._answered = time.monotonic(), True
        if self._empty_since is None:
            self._empty_since = now
        self._quiet = max(self._asked - self._empty_since, 0.0)

    def _complain(self, error: KafkaError) -> None:
        """The client retries by itself what can be retried."""
        if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
            raise self._lost("no longer holds it: retention has removed events")
        if not error.retriable() and error.code() not in _PASSING:
            raise FaultError(
                f"{self._topic.source.address}, {self.name}, cannot be read: {error.str()}."
            )

    def _lost(self, how: str) -> InputError:
        return InputError(
            f"{self._topic.source.address}, {self.name}, was to go on at offset {self._next:,}, "
            f"but {how}. Start a new ledger to go on without them."
        )


def _user_settings() -> dict[str, Any]:
    """They stay out of the `Source`, which is stored, and their values out of messages."""
    if not (path := os.environ.get(_SETTINGS)):
        return {}
    settings = {}
    for number, line in enumerate(read_text(Path(path), 10**6).splitlines(), 1):
        if setting := _PROPERTY.fullmatch(line):
            settings[setting[1]] = setting[2]
        elif line.strip()[:1] not in ("", "#", "!"):
            raise InputError(f"{path}, line {number}, is not a setting of the form name=value.")
    return settings
