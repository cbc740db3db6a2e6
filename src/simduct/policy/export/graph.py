"""Writes the exported graph, with the same stages in the same order as in training.

    check, scale, clip -> normalise -> actor -> guard -> scale, clip, slew

A delay is not among them, as it belongs to the plant. Slewing against the last output gives the
same commands as slewing after the delay.
"""

import numpy as np

from simduct.policy.export.guarding import write_guard
from simduct.policy.export.networks import one_hot, write_features, write_forecast, write_policy
from simduct.policy.export.nodes import Nodes
from simduct.policy.export.ports import FORECAST, ActuatorPort, GraphPort, GraphPorts, SensorPort
from simduct.policy.guard.guard import Guard
from simduct.policy.policy import Policy
from simduct.spaces.scaling import write_command, write_observation, write_slew


def write_graph(node: Nodes, ports: GraphPorts, policy: Policy, guard: Guard | None) -> list[str]:
    """Write the whole graph, and return the names of the flags that follow its commands."""
    safe_commands = {each.previous.name: each.safe for each in ports.actuators if each.previous}
    values, checks = {}, []
    for port in ports.inputs:
        raw = node.input(port.name, port.shape, port.whole)
        checks.append(usable := _usable(node, port, raw))
        values[port.name] = node("Where", usable, raw, safe_commands.get(port.name, 0.0))
    flags = {"valid": (valid := node.all(checks))}

    observation = node.join([_observation(node, each, values[each.name]) for each in ports.sensors])
    action = write_policy(node, policy, features := write_features(node, policy, observation))
    if guard:
        action, changed, familiar = write_guard(node, guard, observation, action)
        flags |= {"guarded": node("And", changed, valid), "familiar": node("And", familiar, valid)}

    parts = node.split(action, [actuator.size for actuator in ports.actuators])
    for actuator, part in zip(ports.actuators, parts, strict=True):
        command = node("Where", valid, _command(node, actuator, part), actuator.safe)
        if actuator.previous:
            last = node.clip(values[actuator.previous.name], actuator.low, actuator.high)
            command = write_slew(node, command, last, actuator.stride)
        dtype = np.dtype(np.int64) if actuator.whole else node.dtype
        node.output(actuator.name, command, actuator.shape, dtype)
    for flag, value in flags.items():
        node.output(ports.flags[flag], value, (), np.bool_)
    if policy.form.forecast:
        node.output(FORECAST, write_forecast(node, policy, features), (), node.dtype)
    return list(flags)


def _usable(node: Nodes, port: GraphPort, raw: str) -> str:
    """Write the check of an input by comparisons, as runtimes differ on Min and Max of NaN."""
    if port.whole:
        return node("And", node("Greater", raw, port.low - 1), node("Less", raw, port.high + 1))
    return node("Less", node("Abs", raw), np.inf)


def _observation(node: Nodes, sensor: SensorPort, value: str) -> str:
    if sensor.choices:
        return one_hot(node, node.affine(value, 1.0, -sensor.low), sensor.choices)
    value = write_observation(node, value, sensor.scaling, sensor.limits)
    return node.rounded(value, sensor.dtype)


def _command(node: Nodes, actuator: ActuatorPort, action: str) -> str:
    if actuator.levels is not None:
        return node("Gather", actuator.levels, node.cast(action, np.int64))
    if actuator.whole:
        return node.affine(action, 1.0, actuator.low)
    if actuator.scaling:
        return write_command(node, action, actuator.scaling, (actuator.low, actuator.high))
    return action
