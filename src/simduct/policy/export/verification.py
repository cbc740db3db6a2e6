"""Runs a graph under onnxruntime, and measures how far it is from the policy in NumPy."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnxruntime
from gymnasium import spaces

from simduct.core.values import Array, Floats
from simduct.policy.export.ports import FORECAST, ActuatorPort, GraphPort, GraphPorts, SensorPort
from simduct.policy.guard.guard import Guard
from simduct.policy.policy import Policy
from simduct.spaces.nesting import Space, nested

_ROWS = 64, 4096
_NUMBERS = 4_000_000  # In all rows together, so that images take little memory.
_TIES = 0.002  # The share of rows in which rounding may tip a choice or a flag.


@dataclass(frozen=True)
class ReferenceCases:
    """Test inputs in float64, with the outputs that the policy gives for them in NumPy."""

    ports: GraphPorts
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]

    @property
    def rows(self) -> int:
        return len(next(iter(self.inputs.values())))

    def error(self, model: bytes, dtype: str) -> float:
        """Run a graph on the inputs, and return the largest error of its outputs.

        A command's error is a share of its range, and a wrong flag counts as 1.
        """
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        feed = {
            port.name: self.inputs[port.name]
            .astype(np.int64 if port.whole else dtype)
            .reshape(-1, *port.shape)
            for port in self.ports.inputs
        }
        results = session.run(list(self.outputs), feed)
        actuators = {each.name: each for each in self.ports.actuators}
        errors = []
        for (name, expected), result in zip(self.outputs.items(), results, strict=True):
            gaps = np.abs(result.reshape(expected.shape) - expected.astype(np.float64))
            if actuator := actuators.get(name):
                gaps /= _width(actuator, expected)
            stepped = not actuator or actuator.whole or actuator.levels is not None
            if name == FORECAST and not actuator:  # It has no range, so its size stands in.
                gaps, stepped = gaps / max(2 * np.abs(expected).max(), 1e-30), False
            errors.append(np.quantile(gaps.max(axis=1), 1 - _TIES * stepped, method="higher"))
        return float(np.max(errors))


def reference_cases(ports: GraphPorts, policy: Policy, guard: Guard | None) -> ReferenceCases:
    """Make test cases, of which half are like the training data and half reach past every limit."""
    random = np.random.default_rng(0)
    rows = int(np.clip(_NUMBERS // spaces.flatdim(policy.observation_space), *_ROWS))
    ends = np.cumsum([sum(each.choices) or each.size for each in ports.sensors])[:-1]
    moments = (np.split(policy.weights[f"normaliser.{m}"], ends) for m in ("mean", "deviation"))
    inputs = {
        sensor.name: _readings(sensor, mean, deviation, rows, random)
        for sensor, mean, deviation in zip(ports.sensors, *moments, strict=True)
    }
    observed = [_observation(sensor, inputs[sensor.name]) for sensor in ports.sensors]
    observations = _assembled(policy.observation_space, observed)
    actions = policy(observations)
    flags = {"valid": np.ones(rows, np.bool_)}
    if guard:
        proposed, actions = actions, copy.copy(guard)(observations, actions)  # Not to be counted.
        flags["guarded"] = (proposed != actions).reshape(rows, -1).any(axis=1)
        flags["familiar"] = ~np.isnan(guard.risk(observations, proposed))

    outputs: dict[str, Array] = {ports.flags[flag]: value[:, None] for flag, value in flags.items()}
    ends = np.cumsum([each.size for each in ports.actuators])[:-1]
    parts = np.split(actions.reshape(rows, -1), ends, axis=1)
    for actuator, part in zip(ports.actuators, parts, strict=True):
        command = _command(actuator, part)
        if actuator.previous:
            # About half are within a stride, where the slew hides no error of the network.
            stride = np.minimum(actuator.stride, _width(actuator, command))
            last = command + stride * random.uniform(-2, 2, command.shape)
            last = inputs[actuator.previous.name] = last.clip(actuator.low, actuator.high)
            command = command.clip(last - actuator.stride, last + actuator.stride)
        outputs[actuator.name] = command
    if policy.form.forecast:
        outputs[FORECAST] = policy.forecast(observations)[:, None]
    return ReferenceCases(ports, inputs, outputs)


def _readings(
    sensor: SensorPort, mean: Floats, deviation: Floats, rows: int, random: np.random.Generator
) -> Floats:
    size = rows, sensor.size
    if sensor.whole:
        return np.floor(random.uniform(sensor.low, sensor.high + 1, size))
    middle, half = sensor.scaling or (0.0, 1.0)
    mean, deviation = middle + half * mean, half * deviation
    # A Box often has the largest float for a limit, where it means none.
    low, high = (
        np.where(np.abs(end - mean) < 1e6 * deviation, end, mean + side * 12 * deviation)
        for side, end in ((-1, sensor.low), (1, sensor.high))
    )
    wide = low + (high - low) * random.uniform(-0.25, 1.25, size)
    readings = np.where(np.arange(rows)[:, None] % 2, wide, random.normal(mean, deviation, size))
    if sensor.scaling:
        return readings
    return readings.clip(sensor.low, sensor.high).astype(sensor.dtype).astype(np.float64)


def _observation(sensor: SensorPort, readings: Floats) -> Array:
    if sensor.scaling:
        middle, half = sensor.scaling
        readings = (readings - middle) * (1 / half)
    return (readings.clip(*sensor.limits) if sensor.limits else readings).astype(sensor.dtype)


def _assembled(space: Space, parts: list[Array]) -> object:
    """Return a batch of observations. Each leaf takes one of `parts`; a task's Box, several."""
    return nested(space, lambda _, leaf: _taken(leaf, parts))


def _taken(space: Space, parts: list[Array]) -> Array:
    shape, taken = space.shape or (), [parts.pop(0)]
    while sum(part.shape[1] for part in taken) < np.prod(shape):
        taken.append(parts.pop(0))
    return np.hstack(taken).reshape(-1, *shape)


def _command(actuator: ActuatorPort, actions: Array) -> Floats:
    if actuator.levels is not None:
        return np.asarray(actuator.levels[actions])
    middle, half = actuator.scaling or (0.0, 1.0)
    return np.clip(middle + half * actions.astype(np.float64), actuator.low, actuator.high)


def _width(port: GraphPort, commands: Array) -> Floats:
    """Return a port's range or, without limits, that of the commands, but at least 2."""
    width = port.high - port.low
    return np.where(np.isfinite(width) & (width > 0), width, np.ptp(commands, axis=0).clip(min=2))
