"""ROS 2 topics as a model."""

import itertools
import os
from collections.abc import Collection, Mapping, Sequence

from simduct.core.errors import InputError, require_count, require_extra
from simduct.core.identity import Identity
from simduct.core.signal import Signal
from simduct.core.values import Value, as_mapping
from simduct.models.wires.link import Link
from simduct.models.wires.ros2.fields import (
    Field,
    Topics,
    layout_of_command,
    read_field,
    read_type,
    require_safe_positions,
    require_topic,
)
from simduct.models.wires.wire import TIMEOUT, Signals, Wire, one_or_more

Addresses = Mapping[str, str | tuple[str, Signal | str]]

_HIGHEST_DOMAIN = 232  # Above it, DDS's ports would pass 65,535.


class Ros2(Wire[str]):
    """A robot or a simulator behind ROS 2 topics. It needs no ROS on this side.

    An address is a topic and a field, as in "/odom.linear.x". Its value is in SI. It can come
    with a `Signal`, for an array's shape or a safe value; a `Float64` or an array may also come
    with another unit.

    Args:
        topics: The type of each topic, such as "Twist" or "geometry_msgs/msg/Twist".
        inputs: The address of each signal that is published.
        outputs: The address of each signal that is read.
        wall_clock: True if the robot runs on by itself; False if it takes a step for each command.
        reset: The topic on which it is told to begin an episode. Without one, an episode begins
            wherever the robot is.
        sim_time: Whether, on the wall clock, its stamps follow /clock, as with `use_sim_time`.
        namespace: The prefix of names that lack a leading "/"; or a list of one for each instance.
        domain: By default `ROS_DOMAIN_ID`, or 0.
        network: The network interface that reaches the robot, such as "eth0". By default, loopback.

    The other arguments are those of `Udp`.
    """

    __identity__ = Identity(
        ignore=("_peers", "_domain", "_network", "_timeout", "_stall"), revision=2, name=""
    )

    def __init__(
        self,
        topics: Mapping[str, str],
        *,
        inputs: Addresses,
        outputs: Addresses,
        wall_clock: bool,
        parameters: Signals | None = None,
        states: Collection[str] = (),
        defaults: Mapping[str, Value] | None = None,
        reset: str | None = None,
        sim_time: bool = False,
        namespace: str | Sequence[str] = "",
        domain: int | None = None,
        network: str | None = None,
        timeout: float = TIMEOUT,
        stall: float | None = None,
    ) -> None:
        require_extra("cyclonedds", "ros2", "Ros2")
        types = {
            require_topic("A topic", topic): read_type(topic, kind)
            for topic, kind in as_mapping("topics", topics).items()
        }
        sent, read = (
            [read_field(name, spec, types) for name, spec in as_mapping(part, given).items()]
            for part, given in (("inputs", inputs), ("outputs", outputs))
        )
        spaces = [each.strip("/") for each in one_or_more("namespace", namespace)]
        super().__init__(
            [each and require_topic("A namespace", f"/{each}") for each in spaces],
            inputs={field.name: field.signal for field in sent},
            outputs={field.name: field.signal for field in read},
            parameters=parameters,
            states=states,
            defaults=defaults,
            wall_clock=wall_clock,
            timeout=timeout,
            stall=stall,
        )
        if reset is not None:
            require_topic("reset", reset)
        elif parameters or states or not wall_clock:
            raise InputError("Parameters, states and lockstep all need a topic as reset=.")
        if not wall_clock and (sim_time or not sent):
            raise InputError("In lockstep, commands move the clock. Give inputs, and no sim_time.")
        if both := {field.topic for field in sent} & {field.topic for field in read}:
            raise InputError(f"{both.pop()} has inputs and outputs, so it would answer itself.")
        for topic in (reset or "", *(field.topic for field in sent)) if len(spaces) > 1 else ():
            if topic.startswith("/"):
                raise InputError(f'All instances would share {topic}. Leave out its first "/".')
        if domain is None and (variable := os.environ.get("ROS_DOMAIN_ID", "").strip()):
            domain = int(variable) if variable.isdecimal() else variable  # type: ignore[assignment]
        self._domain = require_count("The ROS domain", domain or 0, _HIGHEST_DOMAIN, least=0)
        if not (network is None or (isinstance(network, str) and network.isascii())):
            raise InputError(f'network must name an interface, such as "eth0"; not {network!r}.')
        self._network = network
        commands = {
            topic: (types[topic], layout_of_command(fields))
            for topic, fields in _by_topic(sent).items()
        }
        if wall_clock:
            require_safe_positions(sent)
        self._topics = Topics(commands, read, reset, wall_clock, bool(sim_time))

    def _connect(self, peer: str) -> Link:
        from simduct.models.wires.ros2.link import RosLink

        return RosLink(self._topics, peer, self._domain, self._network)


def _by_topic(fields: Sequence[Field]) -> dict[str, list[tuple[Field, int]]]:
    """Return the fields of each topic, each with the index of its first number among the inputs."""
    firsts = itertools.accumulate((field.signal.size for field in fields), initial=0)
    grouped: dict[str, list[tuple[Field, int]]] = {}
    for field, first in zip(fields, firsts, strict=False):
        grouped.setdefault(field.topic, []).append((field, first))
    return grouped
