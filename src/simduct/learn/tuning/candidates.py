"""Plays many candidates for a scripted controller's constants, side by side in one batch."""

import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from simduct.core.errors import log
from simduct.core.values import Array, Flags, Floats
from simduct.envs.vector import VectorEnv
from simduct.learn.evaluation.scoring import LONGEST_ENDLESS_EPISODE
from simduct.learn.playing import Playing
from simduct.learn.tuning.constants import Number, constants_with, with_parameters
from simduct.policy.scripted import ScriptedPolicy
from simduct.spaces.signals import resting_action

_STEPS_AT_ONCE = 64


@dataclass(frozen=True)
class Outcomes:
    """The results of episodes, as arrays over (candidate, episode).

    Attributes:
        returns: NaN where the episode failed: the model faulted, or the function raised.
        terminated: Where it met an end condition.
        outside: Where it used the model outside its region.
        error: The first that the function raised, if any.
    """

    returns: Floats
    terminated: Flags
    outside: Flags
    error: Exception | None

    @property
    def failures(self) -> Array:
        """The number of each candidate's episodes that failed."""
        return np.isnan(self.returns).sum(axis=1)  # type: ignore[no-any-return]

    def ranking(self) -> Array:
        """Return the candidates from best to worst: by fewest failures, and only then by return.

        Of equal candidates, the earlier one comes first.
        """
        return np.lexsort((-np.nansum(self.returns, axis=1), self.failures))


class CandidatePolicy:
    """A scripted controller in Python, of which each instance has its own constants.

    An instance plays one episode. After that, or once its function has raised, it is given the
    task's safe action.

    Attributes:
        running: The instances whose episodes go on. Whoever steps the batch unmarks the others.
        errors: What the function has raised since `start`, by instance.
    """

    def __init__(self, plain: ScriptedPolicy, tuned: Sequence[Number], count: int) -> None:
        self._plain, self._tuned, self._resting = plain, tuned, resting_action(plain.task).ravel()
        self._memory_and_values = np.zeros((count, len(plain.memory_names) + len(tuned)))
        self._memory, self._values = np.hsplit(self._memory_and_values, [len(plain.memory_names)])
        self._next_memory = np.zeros(self._memory.shape)
        self._rounded = np.zeros((count, len(self._resting)), plain.space.dtype)
        self.running = np.zeros(count, np.bool_)
        self.errors: dict[int, Exception] = {}

    def start(self, values: Floats, owners: Array) -> None:
        """Begin an episode in the first `len(owners)` instances, each with that row of `values`."""
        self._candidates, self._owners = values, owners
        self._policies: dict[int, ScriptedPolicy] = {}
        self._memory[...], self._values[: len(owners)] = 0.0, values[owners]
        self.running[...] = np.arange(len(self.running)) < len(owners)
        self.errors, self._is_first = {}, True
        self.retire_ended()

    def retire_ended(self) -> None:
        """Give the ended instances the given constants, as wild ones would keep compiled code busy.

        Each fault, and each error of the function, interrupts the native loop.
        """
        self._values[~self.running] = [each.given for each in self._tuned]

    def __call__(self, observations: Array) -> Array:
        return self._finish_step(observations, np.ones(len(self.running), np.bool_))

    def _finish_step(self, observations: Array, undecided: Flags) -> Array:
        """Decide in Python for the `undecided` instances, and return the actions of all."""
        self._rounded[undecided], self._next_memory[undecided] = self._resting, 0.0
        rows = np.flatnonzero(undecided & self.running)
        for group in np.split(rows, np.flatnonzero(np.diff(self._owners[rows])) + 1):
            if len(group):
                self._decide(observations, group)
        self._memory[...], self._is_first = self._next_memory, False
        return self._actions()

    def _decide(self, observations: Array, rows: Array) -> None:
        """Decide for instances of one candidate, and end those for which its function raises."""
        if (owner := int(self._owners[rows[0]])) not in self._policies:
            constants = constants_with(self._plain.formula, self._tuned, self._candidates[owner])
            self._policies[owner] = self._plain.with_constants(constants)
        try:
            self._rounded[rows], self._next_memory[rows] = self._policies[owner].decide(
                observations[rows], self._memory[rows], is_first=self._is_first
            )
        except Exception as error:  # With untried constants, a user's function can raise anything.
            if len(rows) == 1:
                self.errors[int(rows[0])], self.running[rows] = error, False
                self.retire_ended()
            for row in rows[:, None] if len(rows) > 1 else ():
                self._decide(observations, row)

    def _actions(self) -> Array:
        return self._rounded.reshape(-1, *(self._plain.space.shape or ())).copy()


class CompiledCandidatePolicy(CandidatePolicy):
    """The same as a `CompiledPolicy`. Python decides only where compiled code stops.

    Raises:
        UncompilableError: If the controller has to run in Python.
    """

    def __init__(self, plain: ScriptedPolicy, tuned: Sequence[Number], count: int) -> None:
        from simduct.kernel.cpu.controller import compile_controller  # It needs Numba.

        super().__init__(plain, tuned, count)
        task, self._stopped = plain.task, np.zeros(count, np.bool_)
        seen = sum(signal.size for signal in task.observations.values())
        self.observations = np.zeros((count, seen), task.dtype)
        self.actions = np.zeros(self._rounded.size, np.int64 if task.discrete else np.float64)
        self._control = compile_controller(
            task,
            with_parameters(plain.formula, tuned),
            *(self.observations, self._memory_and_values, self._next_memory),
            *(self._rounded, self.actions, self._stopped, np.zeros(1, np.int64)),
        )
        self.operations = [self._control]

    def __call__(self, observations: Array) -> Array:
        self.observations[...] = observations
        if self._control():
            return self._finish_step(self.observations, self._stopped)
        return self._actions()


def play(envs: VectorEnv, policy: CandidatePolicy, values: Floats, seeds: range) -> Outcomes:
    """Play each row of `values` on the episodes of `seeds`, in several rounds if needed."""
    total, error = len(values) * len(seeds), None
    sums = np.zeros((3, total))
    for first in range(0, total, envs.num_envs):
        owners, episodes = np.divmod(np.arange(first, first + envs.num_envs), len(seeds))
        count = min(envs.num_envs, total - first)
        policy.start(values, owners[:count])
        sums[:, first : first + count] = _episodes(envs, policy, episodes + seeds.start)[:, :count]
        error = error or next(iter(policy.errors.values()), None)
    returns, terminated, outside = sums.reshape(3, len(values), -1)
    return Outcomes(returns, terminated != 0, outside != 0, error)


def _episodes(envs: VectorEnv, policy: CandidatePolicy, seeds: Any) -> Floats:
    """Return each instance's return, and its counts of terminations and of steps outside."""
    playing, sums = Playing(envs, seeds.tolist()), np.zeros((3, envs.num_envs))
    longest = envs.task.horizon or LONGEST_ENDLESS_EPISODE
    for first in range(0, longest, _STEPS_AT_ONCE):
        before = policy.running.copy()
        steps = playing.take(policy, min(_STEPS_AT_ONCE, longest - first), policy.running)
        over = np.logical_or.accumulate(steps.terminated | steps.truncated)
        counted = before & ~np.vstack([np.zeros_like(before), over[:-1]])
        rewards = np.where(steps.faulted, math.nan, steps.rewards)
        for total, each in zip(sums, (rewards, steps.terminated, steps.outside), strict=True):
            total += each.sum(axis=0, where=counted)
        if not policy.running.any():
            break
        policy.retire_ended()
    sums[0, list(policy.errors)] = math.nan
    sums[0] /= len(envs.task.names) or 1  # A score is the mean of the agents' returns.
    return sums


@contextmanager
def expecting_failures() -> Iterator[None]:
    """Silence the reports of faults and overflows, which wild candidates are bound to cause."""

    def is_no_fault(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith("simduct: fault")

    log.addFilter(is_no_fault)
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            yield
    finally:
        log.removeFilter(is_no_fault)
