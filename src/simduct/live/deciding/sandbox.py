"""Applies a task's sandbox: turns proposed actions into the commands that are put in force."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simduct.core.values import PREVIOUS, TIME, Array, Floats
from simduct.live.deciding.controls import Controls
from simduct.live.deciding.functions import BatchFunction, Signals, every
from simduct.live.deciding.slew import DECIDED, SlewLimit
from simduct.live.definition.task import Task

_ROUNDING = 1e-6  # Of an action's range: a float32 at the slew limit must pass.


class SandboxResult(NamedTuple):
    """The proposed commands, and for each key an index into `SandboxChecks.reasons`, or 0."""

    proposed: Floats
    refusals: Array


class SandboxChecks:
    """Checks proposals against the ranges, the rules, the risk limit and the slew limits.

    A proposal that is only too far away is approached as fast as the slew limits allow, if that
    step passes the rules and the risk limit too. After any other refusal, the commands approach
    their safe values in the same way, whatever the rules say of the commands in between.

    Args:
        call: Makes a `BatchFunction` from a label and a function that reads a proposal.

    Attributes:
        reasons: None, and then each reason for a refusal.
        initial: The signals that the caller must keep for each key, with their first values.
    """

    def __init__(
        self, task: Task, controls: Controls, call: Callable[[str, object], BatchFunction]
    ) -> None:
        sandbox, self._controls = task.sandbox, controls
        rules: dict[str, object] = dict(sandbox.rules)  # type: ignore[arg-type]
        self._rules = [call(f'rule "{name}"', rule) for name, rule in rules.items()]
        self._risk = call("risk", sandbox.risk) if sandbox.risk else None
        self._risk_limit = sandbox.risk_limit
        self._tolerance = _ROUNDING * (controls.high - controls.low)
        self._slews = {
            row: SlewLimit(name, signal, float(self._tolerance[row, 0]))
            for row, (name, signal) in enumerate(task.actions.items())
            if signal.slew is not None and np.isfinite(signal.flat("slew")[0])
        }
        self.reasons = [
            None,
            *(f"range of {name}" for name in task.actions),
            *rules,
            *["risk"] * bool(sandbox.risk),
            *(f"slew of {limit.name}" for limit in self._slews.values()),
        ]
        self.initial = {DECIDED: -np.inf}
        for limit in self._slews.values():
            self.initial |= limit.initial

    def decide(self, signals: Signals, actions: object) -> SandboxResult:
        """Put the new commands into `signals`, and keep the old ones as `previous_NAME`."""
        controls, count = self._controls, len(signals[TIME])
        proposed, inside = controls.commands(actions, count)
        before = dict(signals) if self._slews else signals
        for name in controls.names:
            signals[PREVIOUS + name] = signals[name]
        # A rule may look a command up in a table, so it gets none that is out of range.
        taken = proposed if every(inside) else np.where(inside, proposed, controls.safe)
        refusals = _first_failed([inside, *self._allowed(signals, taken)], count)
        if self._slews:
            taken, refusals = self._within_slew(signals, before, taken, refusals)
            signals.update(zip(controls.names, taken, strict=True))
        elif np.count_nonzero(refusals):
            taken = np.where(refusals, controls.safe, taken)
            signals.update(zip(controls.names, taken, strict=True))
        signals[DECIDED] = signals[TIME]
        return SandboxResult(proposed, refusals)

    def _allowed(self, signals: Signals, commands: Floats) -> list[Array]:
        """Put `commands` into `signals`, and return where each rule and the risk allow them."""
        for row, name in enumerate(self._controls.names):
            signals[name] = commands[row]
        # NaN allows nothing.
        allowed = [np.abs(rule(signals).astype(np.float64)) > 0 for rule in self._rules]
        return [*allowed, self._risk(signals) <= self._risk_limit] if self._risk else allowed

    def _within_slew(
        self, signals: Signals, before: Signals, wanted: Floats, refusals: Array
    ) -> tuple[Floats, Array]:
        """Return the commands to put in force, and `refusals` with those that the slews add."""
        controls = self._controls
        taken = self._towards(np.where(refusals, controls.safe, wanted), before)
        reached = (np.abs(taken - wanted) <= self._tolerance)[[*self._slews]]
        # To ask for the safe commands is always allowed, however far away they are.
        safe = (np.abs(wanted - controls.safe) <= self._tolerance).all(axis=0)
        if (short := (refusals == 0) & ~safe & ~reached.all(axis=0)).any():
            failed = _first_failed([*self._allowed(signals, taken), reached], len(short))
            refusals = np.where(short, len(controls.names) + failed, refusals)
            forbidden = short & (refusals < len(self.reasons) - len(self._slews))
            retreat = self._towards(np.broadcast_to(controls.safe, taken.shape), before)
            taken = np.where(forbidden, retreat, taken)
        for row, limit in self._slews.items():
            signals.update(limit.kept(taken[row], before))
        return taken, refusals

    def _towards(self, targets: Floats, before: Signals) -> Floats:
        commands = targets.copy()
        for row, limit in self._slews.items():
            commands[row] = limit.towards(targets[row], before)
        return commands


def _first_failed(checks: list[Array], count: int) -> Array:
    """Return the number of each key's first check that is false, from 1; or 0 if none is."""
    if all(map(every, checks)):
        return np.zeros(count, np.intp)
    passed = np.vstack(checks)
    return np.where(passed.all(axis=0), 0, passed.argmin(axis=0) + 1)
