"""Turns requests into messages on topics, and samples of topics into replies."""

import time
from collections.abc import Sequence
from typing import Any

from simduct.models.wires.link import HELLO, RESET, STEP, STOP, PeerRequest, Reply, reply_to
from simduct.models.wires.lockstep import ON_TIME
from simduct.models.wires.ros2 import messages
from simduct.models.wires.ros2.fields import Field, Topics, fill
from simduct.models.wires.ros2.matching import Floors, Matcher, Sample
from simduct.models.wires.ros2.node import Node, acknowledged, taken

_SECOND = 10**9
_DISCOVERY_POLL = 0.01  # Seconds between looks at who has been discovered.
_DISCOVERY_TIME = _SECOND  # After this long, a peer that has found one of our topics has found all.


class RosLink:
    """A link over ROS 2 topics. It answers a greeting once every topic has a counterpart."""

    def __init__(self, topics: Topics, namespace: str, domain: int, network: str | None) -> None:
        self.address = f"ROS domain {domain}" + f", namespace {namespace}" * bool(namespace)
        self._topics, self._namespace = topics, namespace
        self._node = own = Node(domain, network)
        self._feeds: dict[tuple[str, str], list[Field]] = {}
        for field in topics.outputs:
            self._feeds.setdefault((field.topic, field.joint), []).append(field)
        self._matcher = Matcher(len(self._feeds))
        reliable, array = not topics.wall_clock, messages.Float64MultiArray
        self._readers = {
            topic: own.reader(self._full(topic), getattr(messages, kind), reliable=reliable)
            for topic, kind in {field.topic: field.kind for field in topics.outputs}.items()
        }
        self._writers = {}
        for topic, (kind, places) in topics.commands.items():
            type_ = getattr(messages, kind)
            self._writers[topic] = own.writer(self._full(topic), type_), type_(), places
        self._clock = topics.sim_time and own.reader("/clock", messages.Clock, reliable=False)
        # These come last, so a peer that has found them has nearly always found the others.
        self._done: Any = None
        self._reset: Any = None
        if topics.reset:
            self._done = own.reader(f"{self._full(topics.reset)}_done", array, reliable=True)
            self._reset = own.writer(self._full(topics.reset), array)
        self._request: PeerRequest | None = None
        self._confirmed = False
        self._commanded: int | None = None
        self._may_miss = not topics.wall_clock
        self._reset_sent = self._reset_stamp = self._ros_time = self._number = self._asked = 0

    def send(self, request: PeerRequest) -> None:
        kind, topics = request.kind, self._topics
        if request is self._request and kind != HELLO:  # DDS repeats what is lost.
            if not (kind == RESET and self._missed()):
                return
            self._may_miss = False
        if self._node.wait(0):
            # Samples are skipped, as a malformed one must not delay the safe action.
            self._take(samples=False)
        self._request, self._confirmed = request, not (self._reset and kind in (HELLO, RESET))
        if kind == STEP or topics.wall_clock:  # In lockstep, each command is a step.
            self._command(request)
        if not self._confirmed:
            self._matcher.begin(None)
            self._commanded, self._asked = None, time.time_ns()
            self._reset.write(messages.Float64MultiArray(data=[*map(float, request.numbers())]))

    def receive(self, seconds: float) -> Reply | None:
        request = self._request
        assert request
        if request.kind == STOP:
            writers = (writer for writer, _, _ in self._writers.values())
            confirmed = all(acknowledged(writer, seconds) for writer in writers)
            return reply_to(request) if confirmed else None
        if request.kind == HELLO:
            if self._node.wait(min(seconds, _DISCOVERY_POLL)):
                self._take()
            return reply_to(request) if self._confirmed and not self._missing_endpoints() else None
        if not self._node.wait(seconds):
            return None
        self._take()
        samples = self._matcher.newest()
        return self._reply(request, samples) if samples else None

    def expected(self) -> str:
        if absent := self._missing_endpoints():
            twists = {kind for kind, _ in self._topics.commands.values() if "Twist" in kind}
            hint = " A subscriber to TwistStamped hears no Twist, nor the reverse." * bool(twists)
            return f"{', and '.join(absent)}. Check the names, types, domain and network=.{hint}"
        if not self._confirmed:
            return f"its confirmation on {self._full(str(self._topics.reset))}_done."
        if self._commanded:
            return "the time on /clock. Is the simulation paused?"
        wanted = []
        for feed in self._matcher.lacking:
            topic, joint = list(self._feeds)[feed]
            text = f"a newer sample on {self._full(topic)}" + f' with "{joint}"' * bool(joint)
            if early := self._matcher.early.get(feed):
                stamp = early.sent if early.stamp is None else early.stamp
                text += f" than that of {stamp / _SECOND:.3f} s (check the clocks and sim_time=)"
            wanted.append(text)
        return f"{', and '.join(wanted) or 'a newer sample'}."

    def close(self) -> None:
        self._node.close()

    def _full(self, topic: str) -> str:
        return topic if topic.startswith("/") else f"{self._namespace}/{topic}"

    def _missed(self) -> bool:
        """Return whether the first samples may have been sent before discovery ended.

        In lockstep no more would come, so the reset must then be sent again.
        """
        return self._may_miss and self._confirmed and time.time_ns() > self._asked + _DISCOVERY_TIME

    def _missing_endpoints(self) -> list[str]:
        readers = {self._full(topic): reader for topic, reader in self._readers.items()}
        writers = {self._full(topic): writer for topic, (writer, _, _) in self._writers.items()}
        readers |= {"/clock": self._clock} if self._clock else {}
        writers |= {self._full(self._topics.reset): self._reset} if self._topics.reset else {}
        quality = "" if self._topics.wall_clock else "reliable "
        unsent = [name for name, each in readers.items() if not each.get_matched_publications()]
        unread = [name for name, each in writers.items() if not each.get_matched_subscriptions()]
        return [
            *(f"a {quality}publisher on {name}" for name in unsent),
            *(f"a subscriber on {name}" for name in unread),
        ]

    def _command(self, request: PeerRequest) -> None:
        topics, now = self._topics, time.time_ns()
        # The next message on /clock shows which samples are later than the command.
        if topics.sim_time:
            stamp, self._commanded = self._ros_time, now
            self._matcher.begin(None)
        elif topics.wall_clock:
            self._matcher.begin(Floors(stamp := now, now, now))
        else:
            stamp = self._reset_stamp + round((request.time - request.period) * _SECOND)
            due = stamp + round((1 - ON_TIME) * request.period * _SECOND)
            self._matcher.begin(Floors(self._reset_sent, due, now))
        for writer, message, places in self._writers.values():
            fill(message, places, request.inputs)
            if header := getattr(message, "header", None):
                header.stamp.sec, header.stamp.nanosec = divmod(stamp, _SECOND)
            writer.write(message)

    def _take(self, *, samples: bool = True) -> None:
        """Process the messages that have arrived. Without `samples`, discard those of outputs."""
        for message in taken(self._done) if self._done else ():
            self._confirm(message)
        for message in taken(self._clock) if self._clock else ():
            self._ros_time = _nanoseconds(message.clock)
            if (asked := self._commanded) and message.sample_info.source_timestamp >= asked:
                self._commanded = None
                self._matcher.settle(Floors(asked, self._ros_time, asked))
        by_system_clock = self._topics.wall_clock and not self._topics.sim_time
        for topic, reader in self._readers.items():
            for message in taken(reader) * samples:
                stamp = _nanoseconds(message.header.stamp) if hasattr(message, "header") else None
                stamp = None if by_system_clock and not stamp else stamp  # 0 is an unset stamp.
                for feed, ((source, joint), fields) in enumerate(self._feeds.items()):
                    if source == topic and (not joint or joint in message.name):
                        values = {field.name: field.read(message) for field in fields}
                        sample = Sample(message.sample_info.source_timestamp, stamp, values)
                        self._matcher.add(feed, sample)

    def _confirm(self, message: Any) -> None:
        if not (request := self._request):
            return
        ours = len(message.data) == 3 and message.data[:2] == [request.session, request.sequence]
        if ours and not self._confirmed:
            self._confirmed = True
            self._reset_sent = sent = message.sample_info.source_timestamp
            self._reset_stamp = self._ros_time = round(message.data[2] * _SECOND)
            slack = round(ON_TIME * request.period * _SECOND)
            self._matcher.settle(Floors(sent, self._reset_stamp - slack, sent))

    def _reply(self, request: PeerRequest, samples: Sequence[Sample]) -> Reply:
        self._may_miss = False
        values = {name: each for sample in samples for name, each in sample.values.items()}
        reply = reply_to(request, [x for field in self._topics.outputs for x in values[field.name]])
        stamps = [sample.stamp for sample in samples if sample.stamp is not None]
        if not self._topics.wall_clock:
            if not stamps:
                return reply
            return reply._replace(time=(max(stamps) - self._reset_stamp) / _SECOND)
        self._number += 1
        lost = sum(each.get_sample_lost_status().total_count for each in self._readers.values())
        oldest = min([each.sent for each in samples] + ([] if self._topics.sim_time else stamps))
        age = max(time.time_ns() - oldest, 0) / _SECOND
        return reply._replace(number=self._number + lost, age=age)


def _nanoseconds(stamp: Any) -> int:
    return int(stamp.sec * _SECOND + stamp.nanosec)
