"""Writes a `Guard` as ONNX nodes, without loops or branches, so every call takes the same time."""

from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from simduct.policy.export.networks import (
    clip_to_space,
    normalised,
    one_hot,
    write_layers,
    write_policy,
)
from simduct.policy.export.nodes import Nodes
from simduct.policy.guard.guard import Guard, log_odds_of
from simduct.policy.guard.support import HALVINGS, TINY, Support
from simduct.spaces.coding import choices


def write_guard(node: Nodes, guard: Guard, observation: str, proposed: str) -> tuple[str, str, str]:
    """Write the guard. Return its action and the flags "changed" and "familiar"."""
    support, space = guard.support, guard.action_space
    inputs = normalised(node, support.usual, observation)

    def excess(action: str) -> str:
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            action = one_hot(node, action, choices(space))
        odds = write_layers(node, support.layers, "relu", node.join([inputs, action]))
        return node("Sub", node("ReduceMax", odds, axes=[1]), log_odds_of(guard.threshold))

    moved = write_policy(node, support.usual, inputs)
    own, other = excess(proposed), excess(moved)
    if isinstance(space, spaces.Box):
        moved = clip_to_space(node, space, _retreat(node, excess, (moved, other), (proposed, own)))
    familiar = _familiar(node, support, inputs)
    risky = node("And", familiar, node("Greater", own, node("Relu", other)))
    taken = node("Where", risky, moved, proposed)
    return taken, node("Not", node.all([node("Equal", taken, proposed)])), familiar


def _retreat(
    node: Nodes, excess: Callable[[str], str], inner: tuple[str, str], outer: tuple[str, str]
) -> str:
    """Write `Support.retreat`. Each end of the line is an action and its excess log-odds."""

    def either(condition: str, one: tuple[str, str], other: tuple[str, str]) -> tuple[str, str]:
        action = node("Where", condition, one[0], other[0])
        return action, node("Where", condition, one[1], other[1])

    for _ in range(HALVINGS):
        halfway = node("Mul", node("Add", inner[0], outer[0]), 0.5)
        middle = halfway, excess(halfway)
        risky = node("Greater", middle[1], 0.0)
        inner, outer = either(risky, inner, middle), either(risky, middle, outer)
    spare, over = node("Relu", node("Neg", inner[1])), node("Relu", outer[1])
    share = node("Div", spare, node("Add", node("Add", spare, over), TINY))
    return node("Add", inner[0], node("Mul", node("Sub", outer[0], inner[0]), share))


def _familiar(node: Nodes, support: Support, inputs: str) -> str:
    landmarks = support.landmarks
    partial = node("Gemm", inputs, -2 * landmarks.T, np.square(landmarks).sum(axis=1))
    own = node("ReduceSumSquare", inputs, axes=[1])
    return node("Less", node("Add", node("ReduceMin", partial, axes=[1]), own), support.reach**2)
