"""Applies a task's functions to a batch of keys at an event, for the loop and the replay alike."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.task import by_name
from simduct.core.values import PREVIOUS, TIME, Array, Flags, Floats
from simduct.live.deciding.attribution import is_known_at_decision
from simduct.live.deciding.controls import Controls
from simduct.live.deciding.ends import EndConditions
from simduct.live.deciding.functions import BatchFunction, Signals, every
from simduct.live.deciding.observer import Observer
from simduct.live.deciding.sandbox import SandboxChecks, SandboxResult
from simduct.live.definition.outcomes import ByWindow
from simduct.live.definition.task import LAST_STEP, Task, deciding_stream, memory_of, number_fields

_FEW = 128  # Keys. For more, stacking the paper executor's results is slower than checking each.


class OutcomeGroup(NamedTuple):
    """The outcomes or rewards of one kind: where they are in the batch, and what they are worth."""

    kind: int
    where: Array
    rewards: Floats
    since: Floats | None

    @property
    def earliest(self) -> Floats:
        """The time of the earliest decision that each outcome may be credited to."""
        return np.full(len(self.where), -math.inf) if self.since is None else self.since


class _Kind(NamedTuple):
    """The functions of one outcome or reward. `stream` is None if it is due at the decision."""

    stream: str | None
    reward: BatchFunction
    when: BatchFunction | None = None
    since: str | None = None


class TaskLogic:
    """A task's paper executor, sandbox, rewards and outcomes, ready to be applied to signals.

    It keeps no state. Its methods read a dict of signals, and replace the arrays that change.

    Attributes:
        deciding: The name of the stream that is decided on.
        memory: The initial values of the paper executor's memory and of the commands in force.
        initial: The initial values of all signals that the caller must keep for each key.
        reads: The fields and features that the task's functions read.
        kinds: The names of the outcomes, and then of the rewards. `OutcomeGroup.kind` is an index.
        immediate: The kinds that are credited to a decision as it is made, by their indices.
        known_on_paper: For each kind, whether it can be computed for an action that was not taken.
        outcome_streams: The names of the streams whose events can be outcomes.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.observer, self.controls = task, Observer(task), Controls(task.actions)
        self.deciding, self.memory = deciding_stream(task), memory_of(task)
        from_events = [TIME, *number_fields(task), *task.features]
        self._signals = [*from_events, *self.memory]
        known = [*self._signals, LAST_STEP]
        proposing = [*known, *(PREVIOUS + name for name in task.actions)]
        in_force = {PREVIOUS + name: name for name in task.actions}  # Until the next decision.
        calls: list[BatchFunction] = []

        def call(label: str, function: object, provided: list[str] = known) -> BatchFunction:
            aliases = in_force if provided is known else None
            calls.append(BatchFunction(label, function, provided, aliases))  # type: ignore[arg-type]
            return calls[-1]

        self._paper = task.paper and call("The paper executor", task.paper.function)
        self._sandbox = SandboxChecks(task, self.controls, partial(call, provided=proposing))
        self.ends, self.reasons = EndConditions(task, self.controls, call), self._sandbox.reasons
        self.initial = self.memory | self._sandbox.initial | self.ends.initial
        self._significant = task.significant and call("significant", task.significant, proposing)
        self._kinds: list[_Kind] = []
        for name, outcome in task.outcomes.items():
            since = outcome.credit.since if isinstance(outcome.credit, ByWindow) else None
            if since and since not in known:
                raise InputError(f'Nothing provides since="{since}". {suggest(since, known)}')
            reward = call(f'The reward of outcome "{name}"', outcome.reward)
            when = outcome.when and call(f'The condition of outcome "{name}"', outcome.when)
            if is_known_at_decision(task, name):
                reward = call(f'The reward of outcome "{name}"', outcome.reward, proposing)
                when = when and call(f'The condition of outcome "{name}"', outcome.when, proposing)
                self._kinds.append(_Kind(None, reward, when))
            else:
                self._kinds.append(_Kind(outcome.stream or self.deciding, reward, when, since))
        rewards = by_name("rewards", task.rewards)
        for name, function in rewards.items():
            reward = call(f'reward "{name}"', function, [n for n in proposing if n != LAST_STEP])
            self._kinds.append(_Kind(None, reward))
        self.kinds = [*task.outcomes, *rewards]
        self.immediate = [kind for kind, own in enumerate(self._kinds) if own.stream is None]
        needed = {TIME, *(n for c in calls for n in c.reads), *(own.since for own in self._kinds)}
        self.reads = [name for name in from_events if name in needed]
        # Another stream's event may answer the real action, so there only paper memory counts.
        papers = {*task.paper.memory} if task.paper else set()
        self.known_on_paper = [
            stream is None
            or bool(self.reads_of(kind) & ({*self.memory} if stream == self.deciding else papers))
            for kind, (stream, *_) in enumerate(self._kinds)
        ]
        self.outcome_streams = {own.stream for own in self._kinds}

    def require_signals(self, names: Iterable[str]) -> None:
        """Raise unless the task has these signals, which a policy's budgets or forecast name."""
        for name in (name for name in names if name not in self._signals):
            raise InputError(
                f'The policy has a budget or a forecast for "{name}", which is no signal of this '
                f"task. {suggest(name, self._signals)}"
            )

    def execute(self, signals: Signals) -> None:
        """Run the paper executor at an event of the stream that is decided on."""
        if not (paper := self._paper):
            return
        assert self.task.paper
        memory, changes = self.task.paper.memory, paper.raw(signals)
        if not isinstance(changes, dict):
            raise paper.misuse(f"must return a dict of its memory, not {changes!r:.80}")
        if not changes.keys() <= memory.keys():
            name = next(name for name in changes if name not in memory)
            raise paper.misuse(f'returns "{name}", which is not in its memory')
        if (table := _stacked([*changes.values()], len(signals[TIME]))) is not None:
            signals.update(zip(changes, list(table), strict=True))
            return
        for name, value in changes.items():
            signals[name] = values = paper.column(value, signals).astype(np.float64, copy=False)
            if not math.isfinite(values.dot(values)):  # Several times faster than `np.isfinite`.
                paper.require_finite(values, signals[TIME], f' for "{name}"')

    def outcomes(
        self, stream: str | None, signals: Signals, among: Flags | None = None
    ) -> Iterator[OutcomeGroup]:
        """Yield the outcomes at events of a stream. None stands for decisions just made."""
        for kind, own in enumerate(self._kinds):
            if own.stream == stream and (happened := self.evaluate(kind, signals, among)):
                yield happened

    def evaluate(self, kind: int, signals: Signals, among: Flags | None) -> OutcomeGroup | None:
        """Return the outcomes or rewards of one kind, or None if there are none."""
        _, reward, when, since = self._kinds[kind]
        where = np.flatnonzero(when(signals) != 0) if when else np.arange(len(signals[TIME]))
        if not len(where := where if among is None else where[among[where]]):
            return None
        rewards = reward(signals).take(where).astype(np.float64, copy=False)
        reward.require_finite(rewards, signals[TIME].take(where))
        return OutcomeGroup(kind, where, rewards, signals[since].take(where) if since else None)

    def reads_of(self, kind: int) -> set[str]:
        """Return the signals that a kind of outcome or reward depends on."""
        _, reward, when, _ = self._kinds[kind]
        return {*reward.reads, *(when.reads if when else ())}

    def decide(self, signals: Signals, actions: object) -> SandboxResult:
        """Check `actions` and put the commands in force. A key that has ended gets safe ones."""
        if not self.ends.any_met(signals):
            return self._sandbox.decide(signals, actions)
        ended = self.ends.met(signals) != 0
        proposed, refusals = self._sandbox.decide(signals, self.ends.overruled(actions, ended))
        return SandboxResult(proposed, np.where(ended, 0, refusals))

    def rewards(self, signals: Signals, among: Flags | None = None) -> list[OutcomeGroup]:
        """Return what is credited at once to the decisions that `decide` has put in `signals`."""
        return [*self.outcomes(None, signals, among)] if self.immediate else []

    def penalties(self, refusals: Array) -> Floats:
        return np.where(refusals, float(self.task.sandbox.penalty), 0.0)

    def significant(self, signals: Signals) -> Flags:
        """Return which decisions may collect outcomes. Call it after `decide`."""
        if not self._significant:
            return np.ones(len(signals[TIME]), np.bool_)
        return self._significant(signals).astype(np.bool_)


def _stacked(values: list[object], count: int) -> Floats | None:
    """Return the values as rows of one array, if each is a few finite numbers; or else None."""
    if count > _FEW:
        return None
    try:
        table = np.array(values)
    except ValueError:  # One is a plain number.
        return None
    if table.shape != (len(values), count) or table.dtype.kind not in "biuf":
        return None
    return table.astype(np.float64, copy=False) if every(np.isfinite(table)) else None
