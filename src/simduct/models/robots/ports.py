"""Chooses which quantities of a robot become signals, and under which names."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.identity import Identity
from simduct.core.model import Interface
from simduct.core.signal import Signal
from simduct.core.values import POSE, Shape, Value
from simduct.models.naming import is_usable

MOST_UNNAMED = 900  # A robot with more signals than this offers only those that the user names.
IMMOVABLE = (
    "the body is fixed to the world, so a force does nothing to it. Push a body that can move, "
    "or free this one."
)

Addresses: TypeAlias = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class Port:
    """A quantity at an address such as "joint.elbow.position".

    Attributes:
        default: The file's value; a state without one is left to the engine.
        unasked: Whether it is a signal when the user names none.
        low, high: For an input, the range beyond which the engine clamps it.
        refusal: Why the address would not do what it says in this robot, and the remedy. It is
            then no signal, and naming it is an error.
    """

    role: Literal["input", "parameter", "output", "state"]
    unit: str | None
    shape: Shape = ()
    default: Value = None
    unasked: bool = True
    low: Value = -math.inf
    high: Value = math.inf
    refusal: str | None = None

    def refused(self, reason: str | None) -> "Port":
        """Return this port with `reason` as its refusal, unless it has one already."""
        return dataclasses.replace(self, refusal=self.refusal or reason)


def joint_ports(name: str, *, turns: bool, damping: float) -> dict[str, Port]:
    """Return the ports of a hinge if the joint `turns`, or else those of a sliding joint."""
    place, force = ("rad", "N*m") if turns else ("m", "N")
    return {
        f"joint.{name}.position": Port("state", place),
        f"joint.{name}.velocity": Port("state", f"{place}/s"),
        f"joint.{name}.force": Port("input", force, default=0.0),
        f"joint.{name}.damping": Port("parameter", f"{force}*s/{place}", default=damping),
    }


def body_ports(name: str, *, free: bool, mass: float, friction: float | None) -> dict[str, Port]:
    """Return the ports of a body.

    Vectors are in the world's frame, and describe the body's origin. `force` acts at its centre of
    mass.
    """
    role: Any = "state" if free else "output"
    ports = {
        "position": Port(role, "m", (3,)),
        "orientation": Port(role, "", (4,)),  # A quaternion: w, x, y, z.
        "velocity": Port(role, "m/s", (3,)),
        "spin": Port(role, "rad/s", (3,)),
        "force": Port("input", "N", (3,), np.zeros(3), unasked=False),
    }
    if mass > 0:  # The inertia changes in proportion.
        ports["mass"] = Port("parameter", "kg", default=mass)
    if friction is not None:
        ports["friction"] = Port("parameter", "", default=friction)
    return {f"body.{name}.{part}": port for part, port in ports.items()}


def listed(given: object) -> Sequence[Any]:
    """Return the one or several addresses that the user has given for a signal, unchecked."""
    return given if isinstance(given, list | tuple) and given else [given]


def named_in(signals: Addresses | None) -> set[str]:
    """Return the addresses that `signals` names. Malformed ones are left for `wire` to refuse."""
    given = signals.values() if isinstance(signals, Mapping) else ()
    return {str(at) for each in given for at in listed(each)}


def gravity_port(gravity: Value) -> dict[str, Port]:
    return {"world.gravity": Port("parameter", "m/s^2", (3,), np.array(gravity, np.float64))}


@dataclass(frozen=True)
class RobotWiring:
    """A model's interface, with the address of each of its signals.

    A signal may have several addresses, whose values are stacked along a first axis.
    """

    interface: Interface
    addresses: Mapping[str, str | tuple[str, ...]]

    __identity__ = Identity(name="Wiring")

    def of(self, name: str) -> tuple[str, ...]:
        """Return the addresses of a signal."""
        return (each,) if isinstance(each := self.addresses[name], str) else each

    def scatter(self, values: Mapping[str, Value]) -> Iterator[tuple[str, Value]]:
        """Yield each address and its value, given `values` by signal name.

        The value of a signal with several addresses is split along its first axis.
        """
        for name, value in values.items():
            alone = isinstance(self.addresses[name], str)
            yield from zip(self.of(name), [value] if alone else value, strict=True)

    def gather(self, read: Callable[[str], Value]) -> dict[str, Value]:
        """Return the outputs by name, given a function that reads the value at an address."""
        outputs = ((name, self.addresses[name]) for name in self.interface.outputs)
        return {
            name: read(at) if isinstance(at, str) else np.array([*map(read, at)])
            for name, at in outputs
        }


def wire(
    ports: Mapping[str, Port], signals: Addresses | None, pose: int = 0, **abilities: Any
) -> RobotWiring:
    """Return the wiring of the `signals` that the user names, or of all that `ports` offer.

    `pose` is the size of the output `POSE`, from which a camera draws. `abilities` are passed to
    `Interface`.
    """
    addresses = _default_addresses(ports) if signals is None else _named_addresses(ports, signals)
    chosen = {name: _stacked(name, ports, at) for name, at in addresses.items()}
    if pose:
        addresses[POSE], chosen[POSE] = POSE, Port("output", "", (pose,))

    def having(*roles: str) -> dict[str, Signal]:
        return {
            name: Signal(port.unit, port.low, port.high, shape=port.shape)
            for name, port in chosen.items()
            if port.role in roles
        }

    interface = Interface(
        inputs=having("input"),
        parameters=having("parameter"),
        outputs=having("output", "state"),
        states=tuple(having("state")),
        defaults={name: port.default for name, port in chosen.items() if port.default is not None},
        **abilities,
    )
    return RobotWiring(interface, addresses)


def _default_addresses(ports: Mapping[str, Port]) -> dict[str, str | tuple[str, ...]]:
    """Return the default signals: "joint.elbow.position" is `elbow_position`, if that is free.

    A name that two inputs would share goes to neither, as an action could drive the wrong one.
    """
    names = {
        address: re.sub(r"\W+", "_", address.partition(".")[2]).strip("_")
        for address, port in ports.items()
        if port.unasked and not port.refusal
    }
    inputs = Counter(name for address, name in names.items() if ports[address].role == "input")
    addresses: dict[str, str | tuple[str, ...]] = {}
    for address, name in names.items():
        if name in addresses or inputs[name] > 1 or not is_usable(name):
            name = f"{address.partition('.')[0]}_{name}"
        while name in addresses:
            name += "_"
        addresses[name] = address
    if len(addresses) > MOST_UNNAMED:
        raise InputError(
            f"This robot has {len(addresses):,} quantities, and the limit is {MOST_UNNAMED}. Name "
            'those that the task needs, as in signals={"angle": "joint.elbow.position"}.'
        )
    return addresses


def _named_addresses(
    ports: Mapping[str, Port], signals: Addresses
) -> dict[str, str | tuple[str, ...]]:
    if not isinstance(signals, Mapping):
        raise InputError(
            f'signals must map names to addresses, as in {{"angle": "joint.elbow.position"}}, '
            f"not {signals!r}."
        )
    owners: dict[str, str] = {}
    for name, given in signals.items():
        for address in listed(given):
            if not isinstance(address, str) or address not in ports:
                hint = suggest(str(address), (at for at in ports if not ports[at].refusal))
                raise InputError(f'signal "{name}": the robot has no "{address}". {hint}')
            if refusal := ports[address].refusal:
                raise InputError(f'signal "{name}" cannot be "{address}": {refusal}')
            if address in owners and ports[address].role != "output":
                raise InputError(f'"{owners[address]}" and "{name}" would both set "{address}".')
            owners[address] = name
    return {name: at if isinstance(at, str) else tuple(at) for name, at in signals.items()}


def _stacked(name: str, ports: Mapping[str, Port], at: str | tuple[str, ...]) -> Port:
    """Return the port of a signal that stacks one or more addresses.

    If their units differ, as for a slide and a hinge, it states no unit, and each element is in SI.
    """
    if isinstance(at, str):
        return ports[at]
    first, *others = parts = [ports[address] for address in at]
    roles, shapes = {part.role for part in parts}, {part.shape for part in parts}
    if len(shapes) > 1 or (len(roles) > 1 and roles != {"state", "output"}):
        raise InputError(f'signal "{name}" stacks {", ".join(at)}, which differ in role or shape.')
    low = np.array([np.broadcast_to(part.low, part.shape) for part in parts])
    high = np.array([np.broadcast_to(part.high, part.shape) for part in parts])
    return Port(
        first.role if len(roles) == 1 else "output",
        first.unit if all(other.unit == first.unit for other in others) else None,
        (len(parts), *first.shape),
        None if first.default is None else np.array([part.default for part in parts]),
        low=low if np.isfinite(low).any() else -math.inf,
        high=high if np.isfinite(high).any() else math.inf,
    )
