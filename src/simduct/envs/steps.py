"""The record of consecutive steps of a batch, and the protocol for taking them in compiled code."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from simduct.core.values import Array, Flags

CREDITS = "credits"

Earned: TypeAlias = tuple[int, dict[str, float]]
"""A number of transitions, and the sum of each reward term over them."""


class CompiledPolicy(Protocol):
    """A policy for one batch that can also run inside a task's compiled loop.

    Its `operations` read `observations`, of the task's type and with a row for each instance, and
    write valid `actions`, flat and as int64 or float64. An operation that cannot do so stops the
    chain. That step is then taken by calling the policy, so that Python raises the error.
    """

    @property
    def observations(self) -> Array: ...

    @property
    def actions(self) -> Array: ...

    @property
    def operations(self) -> Sequence[Callable[[int], int | None]]: ...

    def __call__(self, observations: Any) -> Array: ...


class Steps:
    """Arrays over (step, instance) for a batch in the autoreset mode NEXT_STEP.

    Args:
        running: If given, it marks the instances whose episodes are wanted. Each is unmarked when
            its episode ends, and no step is taken once none is left.
        command_count: The number of elements of an action, if `commands` is wanted.

    Attributes:
        taken: How many of the steps have been taken.
        observations: The latest observations.
        valid: False where a step is no transition, because it reset an instance or faulted.
        outside: Where the model was used outside its region.
        cut: Where a wrapper has cut an episode short.
        signals: The values of the `signal_names` after each valid step, along a last axis.
        ends: Which of the end conditions `end_names` hold after each valid step, likewise.
        commands: The actions' elements in each valid step, likewise. A simulated task's are those
            that were applied, in its units.
        credits: Each step's entry `CREDITS`, if the infos have one: rewards that are known late.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        observations: Any,
        signal_names: Sequence[str],
        end_names: Sequence[str],
        running: Flags | None,
        command_count: int = 0,
    ) -> None:
        self.taken, self.observations, self.running = 0, observations, running
        self.signal_names, self.end_names = signal_names, end_names
        self.rewards = np.zeros(shape)
        flags = np.zeros((6, *shape), np.bool_)
        self.terminated, self.truncated, self.valid, self.faulted, self.outside, self.cut = flags
        self.signals = np.zeros((*shape, len(signal_names)))
        self.ends = np.zeros((*shape, len(end_names)), np.bool_)
        self.commands = np.zeros((*shape, command_count))
        self.credits: list[Any] = []

    @property
    def done(self) -> bool:
        return self.taken == len(self.rewards) or not (self.running is None or self.running.any())


def play_compiled(envs: object, policy: CompiledPolicy, steps: Steps, last: int) -> Earned:
    """Take those of the `steps` before `last` that `envs` can take in compiled code, if any.

    An environment or a wrapper offers this by a method `play_compiled` with the other arguments.
    """
    play = getattr(envs, "play_compiled", None)
    return play(policy, steps, last) if play and last > steps.taken else (0, {})
