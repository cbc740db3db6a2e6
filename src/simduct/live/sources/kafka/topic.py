"""Reads a Kafka topic with one consumer, and offers each of its partitions as a reader.

Partitions are read at the pace of their events' times, so each has a bounded buffer, and is paused
while that is full. No group is joined and nothing is committed: the ledger keeps the positions.

The client would go on at its old offsets in a topic that was recreated, and would overlook a new
partition. So a thread keeps querying the topic's state, and a message is handed out only after a
query that began once the message had arrived.
"""

import contextlib
import math
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from simduct.core.errors import FaultError, InputError, log
from simduct.core.values import Floats
from simduct.io.times.arrivals import Arrivals
from simduct.live.sources.decoding.fields import Fields
from simduct.live.sources.events import NO_EVENTS, Events, Malformed
from simduct.live.sources.kafka import brokers
from simduct.live.sources.kafka.identity import MessageCheck, another_topic, recreated
from simduct.live.sources.kafka.messages import MessageDecoder, written_times
from simduct.live.sources.readers import LOOK_AHEAD, EventReader, Partition

_AT_ONCE = 16_384  # Messages that are taken from the client.
_BUFFERED = 32_768  # Events that the partitions share, beyond the two look-aheads that each has.
_MOST_MALFORMED = 4096  # In a partition's buffer.
_FETCH_PAUSE = 0.002  # Seconds between looks at the client.
_QUERY_PAUSE = 0.03  # Seconds between queries while messages wait for one.
_RECHECK = 0.2  # Seconds between queries otherwise.
_PAUSE_PER_PARTITION = 0.0005  # Seconds more, as a query's work grows with the partitions.
_STALE = 2.0  # Seconds for which a query's answer holds.
_ABSENT = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.UNKNOWN_TOPIC_ID,
)
_TRANSIENT = (
    *_ABSENT,  # The queries tell what has become of the topic.
    KafkaError._TRANSPORT,
    KafkaError._TIMED_OUT,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.GROUP_AUTHORIZATION_FAILED,  # The group is not used.
)
_DENIED = KafkaError.TOPIC_AUTHORIZATION_FAILED


def open_topic(fields: Fields) -> list[EventReader]:
    """Return a reader for each partition. Closing one of them closes all."""
    return [*_Topic(fields).partitions.values()]


class _Topic:
    """The consumer and the queries that the partitions share.

    Attributes:
        state: The brokers' latest answer.
        added: The partitions that were found after the start, and have not been handed out.
        outages: How often the brokers have stopped answering.
    """

    def __init__(self, fields: Fields) -> None:
        self.address, self.follow, self.stream = fields.where, fields.source.follow, fields.stream
        self.decoder = MessageDecoder(fields)
        self._brokers = brokers.Brokers(self.address)
        self.name = self._brokers.topic
        self.state = self._first_state()
        self.topic_id = self.state.topic_id
        self.partitions = {number: _Partition(self, number) for number in sorted(self.state.ends)}
        self.added: list[Partition] = []
        self.outages, self._unreachable, self._closed = 0, False, False
        self._consumer: Consumer | None = None
        self._executor = ThreadPoolExecutor(1, "simduct-kafka")
        self._query: Future[brokers.TopicState] | None = None
        self._asked = self._fetched_at = self._unanswered_since = -math.inf
        self._fetched_when_asked: dict[int, int] = {}
        self._needs_query = True  # Whether something waits for a query.

    @property
    def room(self) -> int:
        """The number of buffered events at which a partition is paused."""
        return 2 * LOOK_AHEAD + _BUFFERED // len(self.partitions)

    def advance(self) -> None:
        """Take what the client and the querying thread have, without waiting."""
        if time.monotonic() - self._fetched_at < _FETCH_PAUSE:
            return
        if self._consumer is None:
            self._consumer = self._brokers.consumer()
            self._consumer.assign([each.next_to_fetch for each in self.partitions.values()])
        self._collect_query()
        self._fetch(self._consumer)
        self._begin_query()
        self._fetched_at = time.monotonic()

    def pause(self, partition: "_Partition", paused: bool) -> None:
        assert self._consumer is not None
        (self._consumer.pause if paused else self._consumer.resume)([partition.next_to_fetch])

    def require_same(self, cluster: object, topic_id: object) -> None:
        """Raise `InputError` unless these ids are those of this cluster and topic."""
        if cluster != self.state.cluster:
            raise another_topic(self.address, cluster)
        if topic_id and self.topic_id and topic_id != self.topic_id:
            raise recreated(self.address, "it has another id")

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._executor.shutdown()
            self._query = None
            if self._consumer is not None:
                self._consumer.close()
                self._consumer = None
            self._brokers.close()

    def _first_state(self) -> brokers.TopicState:
        try:
            return self._brokers.query((), {})
        except KafkaException as failure:
            error, address = failure.args[0], self.address
        if error.code() in (*_ABSENT, _DENIED):
            raise InputError(f"{address} cannot be read. {error.str()}.")
        raise InputError(
            f"No broker answers at {address}: {self._brokers.last_error() or error.str()}. "
            f"Check the address. If it needs TLS or SASL, name its settings in {brokers.SETTINGS}."
        )

    def _fetch(self, consumer: Consumer) -> None:
        arrived: dict[int, list[Any]] = {}
        message: Any
        for message in consumer.consume(_AT_ONCE, 0):
            if (error := message.error()) is None or error.code() == KafkaError._PARTITION_EOF:
                arrived.setdefault(message.partition(), []).append(message)
            elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
                raise self.partitions[message.partition()].lost(
                    "no longer holds it: retention has removed events, or the topic was made anew"
                )
            elif not error.retriable() and error.code() not in _TRANSIENT:
                raise FaultError(f"{self.address} cannot be read: {error.str()}.")
        for number, messages in arrived.items():
            self._needs_query |= self.partitions[number].receive(messages)

    def _begin_query(self) -> None:
        pause = _QUERY_PAUSE if self._needs_query and not self._unreachable else _RECHECK
        pause += _PAUSE_PER_PARTITION * len(self.partitions)
        if self._query or (now := time.monotonic()) - self._asked < pause:
            return
        checks = {number: each.check for number, each in self.partitions.items()}
        wanted = {number: each.unverified for number, each in checks.items() if each.unverified}
        if self._needs_query and not (wanted or self.topic_id):  # One message stands in for the id.
            read = [(each.last_read_at, number) for number, each in checks.items() if each.last]
            if read:
                _, number = max(read)
                wanted = {number: checks[number].request()}
        self._fetched_when_asked = {k: each.fetched for k, each in self.partitions.items()}
        self._query = self._executor.submit(self._brokers.query, [*self.partitions], wanted)
        self._asked, self._needs_query = now, False
        if self._unanswered_since == -math.inf:
            self._unanswered_since = now

    def _collect_query(self) -> None:
        trouble = "does not answer"
        if self._query and self._query.done():
            query, self._query = self._query, None
            try:
                return self._accept(query.result())
            except KafkaException as failure:
                self._needs_query, error = True, failure.args[0]
            if error.code() == _DENIED:
                raise FaultError(f"{self.address} cannot be read: {error.str()}.")
            trouble = "is gone" if error.code() in _ABSENT else trouble
            self._brokers.last_error()  # This clears the errors, which would pile up.
        waited = time.monotonic() - self._unanswered_since
        if brokers.TIMEOUT < waited < math.inf and not self._unreachable:
            self._unreachable, self.outages = True, self.outages + 1
            log.warning("simduct: %s %s. Waiting for it.", self.address, trouble)
        return None

    def _accept(self, state: brokers.TopicState) -> None:
        """Release what had arrived before this query, if it shows the topic to be the same."""
        assert self._consumer is not None
        self.require_same(state.cluster, state.topic_id)
        if self.partitions.keys() - state.ends.keys():
            if not state.topic_id:
                raise recreated(self.address, "it has fewer partitions")
            self._needs_query = True  # This broker has not heard of the newest partitions yet.
            return
        for number, messages in state.messages.items():
            if how := self.partitions[number].check.difference(messages, state.ends[number]):
                raise recreated(self.address, f"partition {number} {how}")
        self.state, self.topic_id = state, self.topic_id or state.topic_id
        for number, partition in self.partitions.items():
            partition.release(self._fetched_when_asked[number], after_outage=self._unreachable)
        self._unreachable, self._unanswered_since = False, -math.inf
        if self.follow and state.starts:
            added = {number: _Partition(self, number) for number in sorted(state.starts)}
            self.partitions |= added
            self.added += added.values()
            with contextlib.suppress(KafkaException):  # Else the consumer finds them later.
                self._consumer.list_topics(self.name, brokers.TIMEOUT)
            self._consumer.incremental_assign([each.next_to_fetch for each in added.values()])


class _Partition:
    """The reader of one partition of a Kafka topic. `Partition` describes its interface.

    It counts as quiet only for the time between two queries in which it has nothing new.

    Attributes:
        fetched: The offset that follows the messages that have arrived.
    """

    def __init__(self, topic: _Topic, number: int) -> None:
        self.name, self.number, self._topic = f"partition {number}", number, topic
        self._low, self._high = topic.state.starts[number], topic.state.ends[number]
        self._end = math.inf if topic.follow else self._high
        self._next = self._released = self.fetched = self._low
        self._goal = self._high  # It has caught up once this offset is released.
        self.check = MessageCheck(topic.decoder, self._low)
        self._zone: str | None = None  # The zone in which its latest messages were read.
        self._events, self._malformed = NO_EVENTS, list[Malformed]()
        self._written = np.zeros(0)
        self._paused = False
        self._arrivals = Arrivals(topic.stream.lateness)
        self._empty_since: float | None = None

    @property
    def position(self) -> dict[str, Any]:
        topic = self._topic
        place = {"cluster": topic.state.cluster, "topic": topic.name, "offset": self._next}
        checks = {"id": topic.topic_id, "last": self.check.last, "zone": self._zone}
        clock = self._arrivals.state_before(self._next)
        return place | checks | ({"clock": clock} if clock else {})

    @property
    def next_to_fetch(self) -> TopicPartition:
        return TopicPartition(self._topic.name, self.number, self.fetched)

    @property
    def ended(self) -> bool:
        return self._next >= self._end and not self.check.unverified

    @property
    def complete(self) -> bool:
        return self._released >= self._end

    @property
    def caught_up(self) -> bool:
        """Whether all known messages have arrived, or malformed ones have filled the buffer."""
        return self._released >= self._goal or len(self._malformed) >= _MOST_MALFORMED

    @property
    def quiet(self) -> float:
        asked = self._topic.state.asked
        if self._empty_since is None or self._next < self.fetched:
            return 0.0
        return asked - self._empty_since if time.monotonic() - asked < _STALE else 0.0

    @property
    def outages(self) -> int:
        return self._topic.outages

    @property
    def zone(self) -> str | None:
        return self._topic.decoder.zone

    def has_messages(self) -> bool:
        self._topic.advance()
        return self._next < self._released

    def added(self) -> list[Partition]:
        added, self._topic.added = self._topic.added, []
        return added

    def seek(
        self, position: Any, set_aside: Iterable[Malformed] = (), newest: float = -math.inf
    ) -> None:
        topic, kept = self._topic, position if isinstance(position, Mapping) else {}
        if not isinstance(offset := kept.get("offset"), int) or kept.get("topic") != topic.name:
            raise another_topic(topic.address, position)
        topic.require_same(kept.get("cluster"), kept.get("id"))
        topic.topic_id = topic.topic_id or kept.get("id")
        self._next = self._released = self.fetched = offset
        if offset < self._low:
            raise self.lost(f"now starts at offset {self._low:,}: retention has removed events")
        if offset > self._high:
            raise self.lost(f"ends at offset {self._high:,}: the topic was made anew or cut short")
        self._zone = kept.get("zone")
        self._arrivals = Arrivals(topic.stream.lateness, kept.get("clock"))
        self.check.resume(offset, kept.get("last"), newest)

    def peek(self, most: int) -> Events:
        return self._events[: self._available(most)]

    def written(self, most: int) -> Floats:
        return self._written[: self._available(most)]

    def read(self, most: int) -> tuple[Events, list[Malformed]]:
        """Return up to `most` events, and the malformed messages before the event after them."""
        self._topic.advance()
        count = self._available(most)
        events, self._events = self._events[:count], self._events[count:]
        self._written = self._written[count:]
        self._next = int(self._events.places[:1].min(initial=self._released))
        bad = [each for each in self._malformed if each.place < self._next]
        self._malformed = self._malformed[len(bad) :]
        self.check.mark_read(self._next)
        self._arrivals.forget_before(self._next)
        self._pause_or_resume()
        return events, bad

    def close(self) -> None:
        self._topic.close()

    def receive(self, messages: list[Any]) -> bool:
        """Buffer messages and marks of the partition's end. Return whether any was new."""
        fresh, before = [], self.fetched
        for message in messages:
            if message.error():  # Its offset lies past any markers of transactions.
                self.fetched = max(self.fetched, message.offset())
            elif (offset := message.offset()) >= self.fetched:
                self.fetched = offset + 1
                if offset < self._end:
                    fresh.append(message)
        self.fetched = int(min(self.fetched, self._end))
        if fresh:
            decoder = self._topic.decoder
            events, bad = decoder.events(fresh, self._arrivals)
            if len(events) and self.zone != self._zone:
                decoder.require_no_step_back(events, self._zone or "UTC", self.check.newest)
                self._zone = self.zone
            self.check.add(fresh)
            self._events = Events.joined([self._events, events])
            self._written = np.append(self._written, written_times(fresh, events.places))
            self._malformed += bad
            self._empty_since = None
        self._pause_or_resume()
        return self.fetched > before

    def release(self, offset: int, *, after_outage: bool) -> None:
        """Let the messages before `offset` be read, and apply the topic's latest state."""
        state = self._topic.state
        # The messages up to the new end have had no time to arrive, so the goal is the old end.
        self._released, self._goal = offset, int(min(self._high, self._end))
        self._high = state.ends[self.number]
        if self.fetched < self._high:
            self._empty_since = None
        elif self._empty_since is None or after_outage:
            self._empty_since = state.asked

    def lost(self, how: str) -> InputError:
        """Return the error for an offset that the partition no longer has."""
        return InputError(
            f"{self._topic.address}, {self.name}, was to go on at offset {self.fetched:,}, "
            f"but {how}. Start a new ledger to go on without them."
        )

    def _available(self, most: int) -> int:
        return min(int(self._events.places.searchsorted(self._released)), most)

    def _pause_or_resume(self) -> None:
        """Pause fetching while the buffer is full, and resume when it is about half empty.

        Pausing discards what the client has fetched ahead, so it should be rare.
        """
        room = self._topic.room
        limit = (room + LOOK_AHEAD) // 2 if self._paused else room
        full = len(self._events) >= limit or len(self._malformed) >= _MOST_MALFORMED
        if (paused := full or self.fetched >= self._end) != self._paused:
            self._paused = paused
            self._topic.pause(self, paused)
