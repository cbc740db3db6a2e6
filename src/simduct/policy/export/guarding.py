"""A `Guard` as ONNX nodes. It has no loop or branch, so every call takes the same time."""

from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from simduct.policy.export.networks import held, normalised, one_hot, write_layers, write_policy
from simduct.policy.export.nodes import Nodes
from simduct.policy.guard.guard import Guard, log_odds_of
from simduct.policy.guard.support import HALVINGS, TINY, Support
from simduct.spaces.coding import choices


def write_guard(node: Nodes, guard: Guard, seen: str, asked: str) -> tuple[str, str, str]:
    """The action to take, whether it is another, and whether the observation is familiar."""
    support, space = guard.support, guard.action_space
    situation = normalised(node, support.usual, seen)

    def excess(action: str) -> str:
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            action = one_hot(node, action, choices(space))
        odds = write_layers(node, support.layers, "relu", node.join([situation, action]))
        return node("Sub", node("ReduceMax", odds, axes=[1]), log_odds_of(guard.threshold))

    moved = write_policy(node, support.usual, situation)
    own, other = excess(asked), excess(moved)
    if isinstance(space, spaces.Box):
        moved = held(node, space, _retreat(node, excess, (moved, other), (asked, own)))
    familiar = _familiar(node, support, situation)
    risky = node("And", familiar, node("Greater", own, node("Relu", other)))
    taken = node("Where", risky, moved, asked)
    return taken, node("Not", node.all([node("Equal", taken, asked)])), familiar


def _retreat(
    node: Nodes, excess: Callable[[str], str], inner: tuple[str, str], outer: tuple[str, str]
) -> str:
    """`Support.retreat`. Each end of the line is an action and its excess."""

    def either(condition: str, one: tuple[str, str], other: tuple[str, str]) -> tuple[str, str]:
        return node("Where", condition, one[0], other[0]), node(
            "Where", condition, one[1], other[1]
        )

    for _ in range(HALVINGS):
        halfway = node("Mul", node("Add", inner[0], outer[0]), 0.5)
        middle = halfway, excess(halfway)
        risky = node("Greater", middle[1], 0.0)
        inner, outer = either(risky, inner, middle), either(risky, middle, outer)
    spare, over = node("Relu", node("Neg", inner[1])), node("Relu", outer[1])
    share = node("Div", spare, node("Add", node("Add", spare, over), TINY))
    return node("Add", inner[0], node("Mul", node("Sub", outer[0], inner[0]), share))


def _familiar(node: Nodes, support: Support, situation: str) -> str:
    landmarks = support.landmarks
    partial = node("Gemm", situation, -2 * landmarks.T, np.square(landmarks).sum(axis=1))
    own = node("ReduceSumSquare", situation, axes=[1])
    return node("Less", node("Add", node("ReduceMin", partial, axes=[1]), own), support.reach**2)
