"""What happens to a batch of keys at an event. The loop and the replay both do it here."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.values import PREVIOUS, TIME, Array, Flags, Floats
from simduct.live.deciding.controls import Controls
from simduct.live.deciding.functions import Call, Signals, every
from simduct.live.deciding.observer import Observer
from simduct.live.definition.outcomes import ByWindow
from simduct.live.definition.task import LAST_STEP, Task, deciding_stream, memory_of, number_fields

DECIDED = "time of the last decision"  # No function can have such an argument.

_FEW = 128  # Keys. With more, to copy their arrays takes longer than to check each.
_ROUNDING = 1e-6  # Of an action's range: a float32 at the slew limit must pass.


class Happened(NamedTuple):
    """The outcomes of one kind: where they are in the batch, and what they are worth."""

    kind: int
    where: Array
    rewards: Floats
    since: Floats | None

    @property
    def earliest(self) -> Floats:
        """The time of the first decision that each may go to."""
        return np.full(len(self.where), -math.inf) if self.since is None else self.since


class Verdict(NamedTuple):
    """`refusals` has an index into `Desk.reasons` for each key, and 0 for none."""

    proposed: Floats
    refusals: Array


class Desk:
    """It keeps nothing. Its methods read signals, and put new arrays in place of those that change.

    Attributes:
        deciding: The name of the stream that is decided on.
        memory: The paper executor's and the actions in force, with their first values.
        fresh: The signals that are kept for each key between events, with their first values.
        reads: The fields and features that it needs.
        acted: For each kind of outcome, whether it can be worked out for an action not taken.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.observer, self.controls = task, Observer(task), Controls(task.actions)
        self.deciding, self.memory = deciding_stream(task), memory_of(task)
        self.fresh = self.memory | {DECIDED: -np.inf}
        outer = [TIME, *number_fields(task), *task.features]
        known = [*outer, *self.memory, LAST_STEP]
        proposing = [*known, *(PREVIOUS + name for name in task.actions)]
        calls: list[Call] = []

        def call(label: str, function: object, provided: list[str] = known) -> Call:
            calls.append(Call(label, function, provided))  # type: ignore[arg-type]
            return calls[-1]

        sandbox = task.sandbox
        self._paper = task.paper and call("The paper executor", task.paper.function)
        self._rules = [call(f'rule "{n}"', f, proposing) for n, f in dict(sandbox.rules).items()]  # type: ignore[arg-type]
        self._risk = sandbox.risk and call("risk", sandbox.risk, proposing)
        self._significant = task.significant and call("significant", task.significant, proposing)
        self._slews = {n: float(s.flat("slew")[0]) for n, s in task.actions.items() if s.slew}
        self.reasons = [
            None,
            *(f"range of {name}" for name in task.actions),
            *dict(sandbox.rules),  # type: ignore[arg-type]
            *["risk"] * bool(sandbox.risk),
            *(f"slew of {name}" for name in self._slews),
        ]
        self._kinds = []
        for name, outcome in task.outcomes.items():
            since = outcome.credit.since if isinstance(outcome.credit, ByWindow) else None
            if since and since not in known:
                raise InputError(f'Nothing provides since="{since}". {suggest(since, known)}')
            reward = call(f'The reward of outcome "{name}"', outcome.reward)
            when = outcome.when and call(f'The condition of outcome "{name}"', outcome.when)
            self._kinds.append((outcome.stream or self.deciding, reward, when, since))
        needed = {TIME, *(n for c in calls for n in c.reads), *(kind[3] for kind in self._kinds)}
        self.reads = [name for name in outer if name in needed]
        # Another stream's event may be an answer to the real action.
        papers = {*task.paper.memory} if task.paper else set()
        self.acted = [
            not (self.memory.keys() if stream == self.deciding else papers).isdisjoint(
                [*reward.reads, *(when.reads if when else ())]
            )
            for stream, reward, when, _ in self._kinds
        ]
        self.rewarding = {kind[0] for kind in self._kinds}

    def require_signals(self, names: Iterable[str]) -> None:
        known = [TIME, *number_fields(self.task), *self.task.features, *self.memory]
        for name in (name for name in names if name not in known):
            raise InputError(
                f'The policy has a budget or a forecast for "{name}", which is no signal of this '
                f"task. {suggest(name, known)}"
            )

    def execute(self, signals: Signals) -> None:
        """Let the paper executor meet an event of the stream that is decided on."""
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
        self, stream: str, signals: Signals, among: Flags | None = None
    ) -> Iterator[Happened]:
        for kind, (own, reward, when, since) in enumerate(self._kinds):
            if own != stream:
                continue
            where = np.flatnonzero(when(signals) != 0) if when else np.arange(len(signals[TIME]))
            if len(where := where if among is None else where[among[where]]):
                rewards = reward(signals).take(where).astype(np.float64, copy=False)
                reward.require_finite(rewards, signals[TIME].take(where))
                yield Happened(kind, where, rewards, signals[since].take(where) if since else None)

    def decide(self, signals: Signals, actions: object) -> Verdict:
        """Put in force what the sandbox allows, and the safe commands where it refuses."""
        controls, times = self.controls, signals[TIME]
        proposed, inside = controls.commands(actions, len(times))
        # A rule may look a command up in a table, so it gets none that is out of range.
        checked = proposed if every(inside) else np.where(inside, proposed, controls.safe)
        for row, name in enumerate(controls.names):
            signals[PREVIOUS + name], signals[name] = signals[name], checked[row]
        checks = [inside, *self._checks(signals)]
        if all(map(every, checks)):
            refusals = np.zeros(len(times), np.intp)
        else:
            passed = (allowed := np.vstack(checks)).all(axis=0)
            refusals = np.where(passed, 0, allowed.argmin(axis=0) + 1)
            taken = np.where(passed, proposed, controls.safe)
            signals.update(zip(controls.names, taken, strict=True))
        signals[DECIDED] = times
        return Verdict(proposed, refusals)

    def penalties(self, refusals: Array) -> Floats:
        return np.where(refusals, float(self.task.sandbox.penalty), 0.0)

    def significant(self, signals: Signals) -> Flags:
        """After `decide`."""
        if not self._significant:
            return np.ones(len(signals[TIME]), np.bool_)
        return self._significant(signals).astype(np.bool_)

    def _checks(self, signals: Signals) -> Iterator[Array]:
        for rule in self._rules:
            yield np.abs(rule(signals).astype(np.float64)) > 0  # NaN allows nothing.
        if self._risk:
            yield self._risk(signals) <= self.task.sandbox.risk_limit
        for name, slew in self._slews.items():
            signal = self.task.actions[name]
            slack = _ROUNDING * (signal.flat("high")[0] - signal.flat("low")[0])
            change = np.abs(signals[name] - signals[PREVIOUS + name])
            yield change <= slew * (signals[TIME] - signals[DECIDED]) + slack


def _stacked(values: list[object], count: int) -> Floats | None:
    """All as rows of one array, if they are few and each is `count` finite numbers."""
    if count > _FEW:
        return None
    try:
        table = np.array(values)
    except ValueError:  # One is a plain number.
        return None
    if table.shape != (len(values), count) or table.dtype.kind not in "biuf":
        return None
    return table.astype(np.float64, copy=False) if every(np.isfinite(table)) else None
