"""Creates Kafka's clients, and asks the brokers for the state of a topic."""

import os
import re
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from simduct.core.errors import InputError
from simduct.io.files import read_text

MOST_PARTITIONS = 1024
TIMEOUT = 5.0  # Seconds for a broker to answer.
SETTINGS = "SIMDUCT_KAFKA_CONFIG"

_PROPERTY = re.compile(r"\s*([\w.]+)\s*=\s*(.*?)\s*")
_DEFAULTS = {
    "client.id": "simduct",
    "group.id": "simduct",  # The client demands one.
    "log_level": 0,
    "enable.metrics.push": False,
    "queued.max.messages.kbytes": 4096,
    "fetch.message.max.bytes": 1 << 18,  # From one partition at once. A larger message still comes.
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


@dataclass(frozen=True)
class TopicState:
    """The brokers' answer to a query about a topic.

    Attributes:
        asked: When they were asked, by `time.monotonic`.
        cluster: The cluster's id.
        topic_id: None if they give none, as before Kafka 2.8.
        starts: The first offset of each partition that the caller did not know yet.
        ends: For each partition, the offset that its next message will get.
        messages: The requested messages that still exist, by partition.
    """

    asked: float
    cluster: str | None
    topic_id: str | None
    starts: Mapping[int, int]
    ends: Mapping[int, int]
    messages: Mapping[int, list[Any]]


class Brokers:
    """A connection to the cluster of an address such as kafka://host:port/topic."""

    def __init__(self, address: str) -> None:
        self._address = address
        servers, self.topic = address.removeprefix("kafka://").split("/")
        self._settings = _DEFAULTS | _user_settings() | _FIXED | {"bootstrap.servers": servers}
        self._errors: list[KafkaError] = []
        self._admin = self._client(AdminClient, {"error_cb": self._errors.append})
        self._rereader: Consumer | None = None

    def consumer(self) -> Consumer:
        consumer: Consumer = self._client(Consumer, {})
        return consumer

    def last_error(self) -> str:
        """Return the client's last error about a broker, or "", and forget the earlier ones."""
        self._admin.poll(0)
        errors = [each for each in self._errors if each.code() != KafkaError._ALL_BROKERS_DOWN]
        self._errors.clear()
        return errors[-1].str() if errors else ""

    def query(self, known: Collection[int], wanted: Mapping[int, range]) -> TopicState:
        """Return the topic's state. This blocks, and raises `KafkaException` without an answer.

        `known` are the partitions whose start is not needed, and `wanted` the offsets to read.
        """
        asked, cluster = time.monotonic(), self._admin.list_topics(self.topic, TIMEOUT)
        if (found := cluster.topics[self.topic]).error:
            raise KafkaException(found.error)
        if len(found.partitions) > MOST_PARTITIONS:
            raise InputError(
                f"{self._address} has more than the limit of {MOST_PARTITIONS:,} partitions."
            )
        topic_id = None
        if cluster.controller_id in cluster.brokers:  # The client asks only the controller.
            topics = TopicCollection([self.topic])
            answer = self._admin.describe_topics(topics, request_timeout=TIMEOUT)[self.topic]
            uuid = answer.result().topic_id
            if uuid.get_most_significant_bits() or uuid.get_least_significant_bits():
                topic_id = str(uuid)
        starts = self._offsets(found.partitions.keys() - set(known), OffsetSpec.earliest)
        ends = self._offsets(found.partitions, OffsetSpec.latest)
        messages = self._reread({k: offsets for k, offsets in wanted.items() if k in ends})
        return TopicState(asked, cluster.cluster_id, topic_id, starts, ends, messages)

    def close(self) -> None:
        if self._rereader is not None:
            self._rereader.close()
        del self._admin, self._rereader  # The admin client ends with its last reference.

    def _client(self, kind: type, more: Mapping[str, Any]) -> Any:
        try:
            return kind(self._settings | dict(more))
        except KafkaException as error:
            raise InputError(
                f"Kafka's client refuses the settings in {SETTINGS}: {error.args[0].str()}"
            ) from None

    def _offsets(self, partitions: Collection[int], which: Callable[[], Any]) -> dict[int, int]:
        if not partitions:
            return {}
        answers = self._admin.list_offsets(
            {TopicPartition(self.topic, number): which() for number in sorted(partitions)},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=TIMEOUT,
        )
        return {key.partition: answer.result().offset for key, answer in answers.items()}

    def _reread(self, wanted: Mapping[int, range]) -> dict[int, list[Any]]:
        """Read old messages with a consumer of their own, which leaves the main one in place."""
        found: dict[int, list[Any]] = {number: [] for number in wanted}
        if not wanted:
            return found
        if self._rereader is None:
            self._rereader = self._client(Consumer, {"fetch.wait.max.ms": 10})
        consumer, left, last_answer = self._rereader, set(wanted), time.monotonic()
        consumer.assign([TopicPartition(self.topic, k, each.start) for k, each in wanted.items()])
        try:
            while left:
                if time.monotonic() - last_answer > TIMEOUT:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                message: Any = consumer.poll(0.1)
                if message is None or (number := message.partition()) not in left:
                    continue
                if error := message.error():
                    ends = KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET
                    if error.code() not in ends:
                        raise KafkaException(error)
                elif message.offset() in wanted[number]:
                    found[number].append(message)
                if error or message.offset() >= wanted[number][-1]:
                    left.remove(number)
                    consumer.incremental_unassign([TopicPartition(self.topic, number)])
                last_answer = time.monotonic()
        finally:
            consumer.unassign()
        return found


def _user_settings() -> dict[str, Any]:
    """Read the user's client settings. They may hold secrets, so no `Source` or error has them."""
    if not (path := os.environ.get(SETTINGS)):
        return {}
    settings = {}
    for number, line in enumerate(read_text(Path(path), 10**6).splitlines(), 1):
        if setting := _PROPERTY.fullmatch(line):
            settings[setting[1]] = setting[2]
        elif line.strip()[:1] not in ("", "#", "!"):
            raise InputError(f"{path}, line {number}, is not a setting of the form name=value.")
    return settings
