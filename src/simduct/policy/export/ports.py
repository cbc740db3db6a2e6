"""The inputs and outputs of an exported graph, for a task or for bare Gymnasium spaces."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.core.signal import Signal
from simduct.core.values import PREVIOUS, TIME, Floats, Shape
from simduct.policy.wiring import TaskWiring, as_json
from simduct.spaces.coding import choices
from simduct.spaces.nesting import Space, leaves
from simduct.spaces.scaling import slew_per_step

FORECAST = "forecast"  # Only a graph without named signals has one.
FLAGS = {
    "valid": "Whether every input was a finite number, or one of its choices.",
    "guarded": "Whether the guard changed the policy's action.",
    "familiar": "Whether the guard's dataset has an observation near this one.",
}


@dataclass(frozen=True, kw_only=True)
class GraphPort:
    """An input or output, without its batch axis. Its arrays have a value for each element.

    Attributes:
        whole: Whether it holds integers.
        about: What the metadata says of it, besides its name, shape and range.
    """

    name: str
    shape: Shape
    low: Floats
    high: Floats
    whole: bool = False
    about: dict[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def describe(self, dtype: str) -> dict[str, Any]:
        ends = {"low": as_json(self.low, self.shape), "high": as_json(self.high, self.shape)}
        form = {"dtype": "int64" if self.whole else dtype, "shape": list(self.shape)}
        return {"name": self.name, **form, **ends, **self.about}


@dataclass(frozen=True, kw_only=True)
class SensorPort(GraphPort):
    """An input that is part of the policy's observation.

    Attributes:
        dtype: The type that it had in training, whose rounding the policy has learned with.
        scaling: The middle and half-width that the policy sees as 0 and 1.
        limits: Where what the policy sees is clipped.
        choices: For each element the number of alternatives, if it is seen one-hot.
    """

    dtype: np.dtype[Any]
    scaling: tuple[Floats, Floats] | None = None
    limits: tuple[Floats, Floats] | None = None
    choices: list[int] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ActuatorPort(GraphPort):
    """An output that carries a command.

    Attributes:
        safe: The command when an input is not valid.
        levels: The command for each choice.
        previous: The input that takes its last value back, if it has a slew limit.
        stride: How far it may then move in one call.
    """

    safe: Floats
    scaling: tuple[Floats, Floats] | None = None
    levels: Floats | None = None
    previous: GraphPort | None = None
    stride: Floats = field(default_factory=lambda: np.array(math.inf))


@dataclass(frozen=True)
class GraphPorts:
    """All inputs and outputs of a graph, in the order of the policy's own inputs and outputs.

    Attributes:
        flags: The name in the graph of each of `FLAGS`.
    """

    sensors: list[SensorPort]
    actuators: list[ActuatorPort]
    flags: dict[str, str]

    @property
    def inputs(self) -> list[GraphPort]:
        return [*self.sensors, *(each.previous for each in self.actuators if each.previous)]


class _Names:
    """Hands out unique names, because no two inputs or outputs of an ONNX graph may share one."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, name: str, prefix: str = "_") -> str:
        while name in self._taken:
            name = prefix + name
        self._taken.add(name)
        return name

    def flags(self) -> dict[str, str]:
        return {flag: self.claim(flag, "is_") for flag in FLAGS}


def ports_of_task(wiring: TaskWiring, observation_space: Space) -> GraphPorts:
    """Return the ports of a graph that takes and gives a task's signals, in their units."""
    names = _Names()
    for name in wiring.observations:
        names.claim(name)
    outputs = {name: names.claim(name, "next_") for name in wiring.actions}
    sensors = [
        SensorPort(
            **_of_signal(name, signal, _source(name, wiring, outputs)),
            dtype=np.dtype(observation_space.dtype),
            scaling=signal.scaling,
            limits=signal.seen_range if signal.clipped else None,
        )
        for name, signal in wiring.observations.items()
    ]
    actuators = [_actuator(name, wiring, outputs[name], names) for name in wiring.actions]
    return GraphPorts(sensors, actuators, names.flags())


def _of_signal(name: str, signal: Signal, about: dict[str, Any]) -> dict[str, Any]:
    ends = {end: signal.flat(end) for end in ("low", "high")}
    return {"name": name, "shape": signal.shape, **ends, "about": {"unit": signal.unit, **about}}


def _source(name: str, wiring: TaskWiring, outputs: dict[str, str]) -> dict[str, Any]:
    """Describe where the caller gets an observed signal from, and from how many calls ago."""
    base = name.removeprefix(PREVIOUS)
    age = int(base != name)
    if action := wiring.actions.get(base):
        waited = round(action.delay / wiring.period)
        return {"source": "output", "of": outputs[base], "age": age + 1 + waited}
    if base in wiring.derived:
        return {"source": "derived", "of": base, "age": age, "from": wiring.derived[base]}
    return {"source": "clock" if base == TIME else "signal", "of": base, "age": age}


def _actuator(name: str, wiring: TaskWiring, output: str, names: _Names) -> ActuatorPort:
    signal = wiring.actions[name]
    about = {
        "action": name,
        "safe": as_json(signal.rest, signal.shape),
        "slew": None if signal.slew is None else as_json(signal.flat("slew"), signal.shape),
        "levels": signal.levels,
        "delay": signal.delay,
    }
    slewed: dict[str, Any] = {}
    if signal.slew is not None:
        # An observed previous_NAME is older: the command before the one that is in force.
        back = PREVIOUS + name if PREVIOUS + name not in wiring.observations else f"last_{name}"
        source = {"source": "output", "of": output, "age": 1}
        slewed["previous"] = GraphPort(**_of_signal(names.claim(back, "last_"), signal, source))
        slewed["stride"] = slew_per_step(signal, wiring.period)
    return ActuatorPort(
        **_of_signal(output, signal, about),
        safe=signal.rest,
        scaling=None if signal.levels else signal.scaling,
        levels=np.array(signal.levels) if signal.levels else None,
        **slewed,
    )


def ports_of_spaces(
    observation_space: Space, action_space: Space, safe: Floats | None
) -> GraphPorts:
    """Return the ports of a graph that takes and gives the values of an environment's spaces.

    Args:
        safe: The flat action for an input that is not valid. None takes the one closest to zero.
    """
    names = _Names()
    sensors = [
        SensorPort(
            **_of_space(names.claim("_".join(["observation", *map(str, path)])), leaf),
            about={"source": "observation", "path": [*path]},
            dtype=np.dtype(leaf.dtype),
            choices=choices(leaf)
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
            else [],
        )
        for path, leaf in leaves(observation_space)
    ]
    fields = _of_space(names.claim("action"), action_space)
    safe = np.clip(0.0 if safe is None else safe, fields["low"], fields["high"])
    about = {"safe": as_json(safe, fields["shape"])}
    return GraphPorts(sensors, [ActuatorPort(**fields, about=about, safe=safe)], names.flags())


def _of_space(name: str, space: Space) -> dict[str, Any]:
    fields = {"name": name, "shape": space.shape, "whole": not isinstance(space, spaces.Box)}
    if isinstance(space, spaces.Box):
        low, high = (end.astype(np.float64).ravel() for end in (space.low, space.high))
    else:
        counts = np.array(choices(space))
        low = np.ravel(getattr(space, "start", 0)) + np.zeros(len(counts))
        high = low + counts - 1
    return fields | {"low": low, "high": high}
