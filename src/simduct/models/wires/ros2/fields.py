"""Maps signals to the fields of ROS 2 messages, and reads and writes those fields."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simduct.core.errors import InputError, PeerError, suggest
from simduct.core.signal import Signal
from simduct.core.units.conversion import parse_unit

_JOINT_PARTS = ("position", "velocity", "effort")
_NAME = re.compile(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)
_LONGEST_NAME = 200


def _vectors(paths: Mapping[str, str], axes: str = "xyz") -> dict[str, tuple[str, ...]]:
    """Return the message fields behind each vector's address, and behind each component's."""
    whole = {name: tuple(f"{path}.{axis}" for axis in axes) for name, path in paths.items()}
    return whole | {f"{n}.{axis}": (f"{p}.{axis}",) for n, p in paths.items() for axis in axes}


_FIXED: dict[str, dict[str, tuple[str, ...]]] = {
    "Float64": {"": ("data",)},
    "Twist": _vectors({"linear": "linear", "angular": "angular"}),
    "TwistStamped": _vectors({"linear": "twist.linear", "angular": "twist.angular"}),
    "Odometry": {
        **_vectors({"position": "pose.pose.position"}),
        **_vectors({"orientation": "pose.pose.orientation"}, "xyzw"),
        **_vectors({"linear": "twist.twist.linear", "angular": "twist.twist.angular"}),
        "yaw": ("",),
    },
}
_LISTS = {"Float64MultiArray": "data", "LaserScan": "ranges"}
TYPES = (*_FIXED, *_LISTS, "JointState")
_COMMANDS = ("Float64", "Float64MultiArray", "JointState", "Twist", "TwistStamped")
_UNITLESS = ("Float64", "Float64MultiArray")  # ROS defines the numbers of all others as SI.


@dataclass(frozen=True)
class Field:
    """A signal's place in the messages of a topic.

    `part` is what follows the topic in its address, without the `joint` of a JointState.
    """

    name: str
    signal: Signal
    topic: str
    kind: str
    part: str
    joint: str = ""

    def read(self, message: Any) -> Sequence[float]:
        """Return this signal's numbers from a message."""
        if self.joint:
            return self._of_joint(message)
        if self.kind in _LISTS:
            return self._of_list(message)
        if self.part == "yaw":
            return self._yaw(message)
        return [operator.attrgetter(path)(message) for path in _FIXED[self.kind][self.part]]

    def _of_joint(self, message: Any) -> Sequence[float]:
        if len(column := getattr(message, self.part)) != len(message.name):
            raise PeerError(
                f'"{self.name}" needs the {self.part} of each joint, but a message on {self.topic} '
                f"has {len(column)} for {len(message.name)} joints."
            )
        return (column[message.name.index(self.joint)],)

    def _of_list(self, message: Any) -> Sequence[float]:
        scan = self.kind == "LaserScan"
        values = message.ranges if scan else message.data[message.layout.data_offset :]
        own = values[int(self.part) : int(self.part) + 1] if self.part else values
        if len(own) != self.signal.size:
            wanted = f"the number {self.part}" if self.part else f"the shape {self.signal.shape}"
            raise PeerError(
                f'"{self.name}" has {wanted}, but a message on {self.topic} holds {len(values)} '
                "numbers. Give it an index, or a Signal with that shape=."
            )
        if scan:
            return self._distances(own, message.range_min, message.range_max)
        shape = tuple(each.size for each in message.layout.dim)
        if min(len(shape), len(self.signal.shape)) > 1 and shape != self.signal.shape:
            raise PeerError(
                f'"{self.name}" has the shape {self.signal.shape}, but a message on {self.topic} '
                f"is laid out as {shape}. Give its Signal that shape."
            )
        return own  # type: ignore[no-any-return]

    def _distances(self, ranges: Sequence[float], near: float, far: float) -> list[float]:
        """Return a scan's ranges, with a limit in place of each that is no distance.

        By REP 117, minus infinity is an object too near to measure, infinity is none in range, and
        NaN is no reading. LaserScan's definition discards any other value outside the limits, such
        as the 0 that many drivers send for no echo. That must not look like an obstacle.
        """
        if not near < far:
            raise PeerError(
                f"A scan on {self.topic} has range_min {near:g} and range_max {far:g}, so none of "
                "its ranges is valid. Have its publisher set both."
            )
        return [
            each if near <= each <= far else near if each == -math.inf else far for each in ranges
        ]

    def _yaw(self, message: Any) -> Sequence[float]:
        q = message.pose.pose.orientation
        if not (q.x or q.y or q.z or q.w):
            raise PeerError(
                f'"{self.name}" needs an orientation, but the quaternion on {self.topic} is all '
                "zeros. Have its publisher set it."
            )
        return (math.atan2(2 * (q.w * q.z + q.x * q.y), q.w**2 + q.x**2 - q.y**2 - q.z**2),)


@dataclass(frozen=True)
class Topics:
    """The topics of a model, with names that are still relative to the namespace.

    Attributes:
        commands: For each topic that is published, its type and its `layout_of_command`.
        reset: The topic on which the robot is told to begin an episode, if any.
    """

    commands: Mapping[str, tuple[str, Mapping[Any, int]]]
    outputs: Sequence[Field]
    reset: str | None
    wall_clock: bool
    sim_time: bool


def require_topic(what: str, name: object) -> str:
    if not (isinstance(name, str) and len(name) <= _LONGEST_NAME and _NAME.fullmatch(name)):
        raise InputError(f'{what} must be a ROS name, such as "/robot/cmd_vel"; not {name!r:.80}.')
    return name


def read_type(topic: str, given: object) -> str:
    """Return the message type in "Twist", "geometry_msgs/Twist" or "geometry_msgs/msg/Twist"."""
    if (kind := str(given).rpartition("/")[2]) not in TYPES:
        raise InputError(
            f'The topic {topic} cannot have the type "{given}". {suggest(kind, TYPES)}'
        )
    return kind


def read_field(name: str, spec: object, topics: Mapping[str, str]) -> Field:
    """Return the field at the address in `spec`. `topics` has the type of each topic."""
    what = f'signal "{name}"'
    match spec:
        case str():
            address, given = spec, Signal()
        case (str() as address, (str() | Signal()) as unit):
            given = unit if isinstance(unit, Signal) else Signal(unit)
        case _:
            raise InputError(
                f'{what} must be an address such as "/odom.linear.x", or that with a unit or a '
                f"Signal; not {spec!r}."
            )
    topic, _, part = address.partition(".")
    if topic not in topics:
        raise InputError(f'{what}: "{topic}" is not in topics. {suggest(topic, topics)}')
    kind, joint, size = topics[topic], "", 1
    if kind == "JointState":
        joint, _, part = part.rpartition(".")
        if not joint or part not in _JOINT_PARTS:
            raise InputError(f"{what} must be {topic}.JOINT.position, .velocity or .effort.")
    elif kind in _LISTS:
        part = part.removeprefix(_LISTS[kind]).removeprefix(".")
        if not re.fullmatch("[0-9]{0,6}", part):
            raise InputError(f"{what} must be {topic} as a whole, or one number, as in {topic}.0.")
        size = 1 if part else given.size
    elif (part := "" if (kind, part) == ("Float64", "data") else part) in _FIXED[kind]:
        size = len(_FIXED[kind][part])
    else:
        known = [f"{topic}.{each}".rstrip(".") for each in _FIXED[kind]]
        raise InputError(f'{what}: a {kind} has no "{part}". {suggest(address, known)}')
    if kind not in _UNITLESS and given.unit and not parse_unit(what, given.unit).is_si:
        raise InputError(
            f'{what} is given the unit "{given.unit}", but a {kind} holds SI values. Leave the '
            "unit out here, and give it to the task's signal, which converts it."
        )
    if given.size != size:
        if isinstance(spec, tuple | list) and isinstance(spec[1], Signal):
            raise InputError(f"{what} holds {size} numbers, and not the shape {given.shape}.")
        given = Signal(given.unit, shape=(size,))
    return Field(name, given, topic, kind, part, joint)


def require_safe_positions(commands: Sequence[Field]) -> None:
    """Raise unless each joint position that is commanded declares its safe value.

    A speed or an effort of 0 stops a joint. A position of 0 would move it there at full speed, as
    soon as the robot is connected.
    """
    for field in commands:
        if field.joint and field.part == "position" and field.signal.safe is None:
            address = f"{field.topic}.{field.joint}.position"
            raise InputError(
                f'"{field.name}" commands a position, and the robot is sent its safe value on '
                "connecting and after each episode. Say which position is safe, as in "
                f'"{field.name}": ("{address}", sd.Signal(safe=0.5)).'
            )


def layout_of_command(fields: Sequence[tuple[Field, int]]) -> dict[Any, int]:
    """Return, for each number in one topic's message, its index among the inputs.

    Each of `fields` comes with the index of its first number. A number that is commanded twice, or
    that is missing, is refused.
    """
    places: dict[Any, int] = {}
    topic, kind = fields[0][0].topic, fields[0][0].kind
    if kind not in _COMMANDS:
        raise InputError(f"{topic} is a {kind}, which is no command. {suggest('', _COMMANDS)}")
    for field, first in fields:
        keys: Sequence[Any]
        if field.joint:
            keys = [(field.joint, field.part)]
        elif kind in _LISTS:
            keys = [int(field.part)] if field.part else range(field.signal.size)
        else:
            keys = _FIXED[kind][field.part]
        if places.keys() & set(keys):
            raise InputError(f'"{field.name}" commands what another input of {topic} does.')
        places |= {key: first + k for k, key in enumerate(keys)}
    if kind in _LISTS and (gaps := set(range(max(places))) - places.keys()):
        raise InputError(f"No input gives the number {min(gaps)} of {topic}.")
    if kind == "JointState" and not all(
        (joint, part) in places for joint, _ in places for _, part in places
    ):
        raise InputError(f"Every joint of {topic} needs the same of position, velocity and effort.")
    return places


def fill(message: Any, places: Mapping[Any, int], inputs: Sequence[float]) -> None:
    """Copy `inputs` into a message, to the `places` that `layout_of_command` has returned."""
    match next(iter(places)):
        case int():
            message.data = [inputs[places[k]] for k in range(len(places))]
        case tuple():
            message.name = list(dict.fromkeys(joint for joint, _ in places))
            for part in {part for _, part in places}:
                setattr(message, part, [inputs[places[joint, part]] for joint in message.name])
        case _:
            for path, place in places.items():
                owner, _, attribute = path.rpartition(".")
                target = operator.attrgetter(owner)(message) if owner else message
                setattr(target, attribute, inputs[place])
