"""The part of a controller that turns an observation into an action: learned, or scripted."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from simduct.core.signal import Signal
from simduct.core.values import Array
from simduct.policy.controller.guarding import write_guard
from simduct.policy.controller.networks import (
    WriteLayers,
    rounded,
    write_features,
    write_forecast,
    write_layers,
    write_policy,
)
from simduct.policy.controller.sums import REMAINDER, compensated
from simduct.policy.guard.guard import Guard
from simduct.policy.policy import Policy
from simduct.policy.wiring import TaskWiring
from simduct.program.builder import Operand, Value
from simduct.program.program import Program
from simduct.program.translation.function import SUCCEEDED


@dataclass(frozen=True)
class Decision:
    """What a decider has written.

    Attributes:
        action: Flat, and in the terms of the action space. A choice counts from 0.
        flags: Those of the guard, by name.
        memory: The next value of each number that the decider keeps.
        succeeded: False if the action is meaningless although the observation was finite.
    """

    action: Value
    flags: Mapping[str, Value] = field(default_factory=dict)
    forecast: Value | None = None
    memory: Mapping[str, Value] = field(default_factory=dict)
    succeeded: Operand = True


class Decider(Protocol):
    @property
    def memory_names(self) -> Sequence[str]:
        """The numbers that it keeps, which are 0 after a reset."""

    def write(self, observation: Value, memory: Mapping[str, Value]) -> Decision:
        """Write the decision for a flat observation."""


@dataclass(frozen=True)
class LearnedDecider:
    """A trained policy, and the guard behind it. `layers` writes their networks."""

    policy: Policy
    guard: Guard | None = None
    layers: WriteLayers = write_layers
    memory_names: Sequence[str] = ()

    def write(self, observation: Value, memory: Mapping[str, Value]) -> Decision:
        code, policy, flags, forecast = observation.builder, self.policy, dict[str, Value](), None
        with code.section("The policy's network"):
            features = write_features(policy, observation)
            action = write_policy(policy, features, self.layers).named("action")
            if policy.form.forecast:
                forecast = write_forecast(policy, features, self.layers)
        if self.guard:
            with code.section("The guard"):
                action, flags = write_guard(self.guard, observation, action, self.layers)
        return Decision(action, flags, forecast)

    @property
    def is_exact(self) -> bool:
        """Whether its program differs from `in_python` by floating-point rounding alone."""
        return self.layers is write_layers

    def in_python(self, observations: Any) -> tuple[Array, dict[str, Array]]:
        """Return the actions and the flags that the policy and the guard themselves give."""
        proposed = self.policy(observations)
        if not self.guard:
            return proposed, {}
        taken = copy.copy(self.guard)(observations, proposed)  # The copy takes the counts.
        return taken, {
            "guarded": (proposed != taken).reshape(len(taken), -1).any(axis=1),
            "familiar": ~np.isnan(self.guard.risk(observations, proposed)),
        }


@dataclass(frozen=True)
class ScriptedDecider:
    """A translated scripted controller. Like a policy, it sees observations after clipping.

    Attributes:
        dtype: The type of the task's actions.
    """

    program: Program
    memory_names: Sequence[str]
    wiring: TaskWiring
    dtype: np.dtype[Any]

    def compensated(self) -> "ScriptedDecider":
        """Return it with more memory, for the remainder of each running sum."""
        program = self.program
        for name in self.memory_names:
            program = compensated(program, name, name)
        remainders = [name for name in program.inputs if name.startswith(REMAINDER)]
        return ScriptedDecider(program, [*self.memory_names, *remainders], self.wiring, self.dtype)

    def write(self, observation: Value, memory: Mapping[str, Value]) -> Decision:
        code, observed, actions = observation.builder, self.wiring.observations, self.wiring.actions
        with code.section("The scripted controller"):
            parts = code.split(observation, [signal.size for signal in observed.values()])
            seen = {
                name: code.affine(part, *signal.scaling[::-1]).named(f"observed_{name}")
                for (name, signal), part in zip(observed.items(), parts, strict=True)
            }
            results = code.inline(self.program, seen | dict(memory))
            commands = {
                name: code.clip(
                    results[name].reshape(-1), each.flat("low"), each.flat("high")
                ).named(f"wanted_{name}")
                for name, each in actions.items()
            }
            action = code.join([_closest(actions[name], each) for name, each in commands.items()])
            kept = {name: results[name] for name in self.memory_names}
            finite = (code.apply("isfinite", each) for each in (commands | kept).values())
            succeeded = code.all([results[SUCCEEDED], *finite]).named("succeeded")
            action = rounded(action, self.dtype).named("action")
            return Decision(action, memory=kept, succeeded=succeeded)


def _closest(signal: Signal, commands: Value) -> Value:
    """Write `spaces.signals.closest_action`, for commands that are within their limits."""
    code, (middle, half) = commands.builder, signal.scaling
    if signal.levels:
        return code.reduce("argmax", -code.apply("absolute", commands[:, None] - signal.levels))
    return (commands - middle) * (1 / half)
