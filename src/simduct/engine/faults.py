"""Counts and explains faults, and gives up when they keep coming."""

import logging
from collections import Counter
from collections.abc import Callable

import numpy as np

from simduct.core.errors import FaultError
from simduct.engine import rows
from simduct.engine.binding import Binding
from simduct.engine.table import Table

_MOST_WARNINGS = 3

_log = logging.getLogger("simduct")


class FaultLog:
    """The faults of one batch. It raises once `limit` episodes of an instance fault in a row."""

    def __init__(self, limit: int) -> None:
        self.counts: Counter[str] = Counter()
        self._limit = limit
        self._streaks: dict[int, tuple[int, int]] = {}

    def add(self, index: int, episode: int, kind: str, describe: Callable[[], str]) -> None:
        """Record a fault in the `episode`-th episode that an instance has ever begun."""
        self.counts[kind] += 1
        last, streak = self._streaks.get(index, (episode, 0))
        streak = streak + 1 if last == episode - 1 else 1
        self._streaks[index] = episode, streak
        if streak >= self._limit:
            raise FaultError(
                f"{streak} episodes in a row ended in a fault, which is the fault_limit. "
                f'The last was "{kind}" in instance {index}, {describe()}'
            )
        if (total := self.counts.total()) <= _MOST_WARNINGS:
            more = "\nFurther faults are counted, but not logged." * (total == _MOST_WARNINGS)
            _log.warning('simduct: fault "%s" in instance %d, %s%s', kind, index, describe(), more)


def describe_fault(binding: Binding, table: Table, index: int, said: str | None) -> str:
    """When an instance faulted, and why. `said` is the simulator's own account, if it gave one."""
    step, episode = int(table.get(index, rows.STEP)), int(table.get(index, rows.EPISODE))
    moment = f"step {step}" if step else "the reset"
    when = f"at {moment} of episode {episode} of seed {table.seed_of(index)}"
    if said is not None:
        return f"{when}:\n{said.rstrip()}"
    if table.get(index, rows.FAULT) == rows.ERROR:
        return f"{when}: a function raised an exception. Pass compile=False to see it."
    return f"{when}: {_first_bad_value(binding, table, index)}"


def _first_bad_value(binding: Binding, table: Table, index: int) -> str:
    for name in dict.fromkeys([*binding.starts, *binding.interface.outputs, *binding.derived]):
        slot = binding.slots[name]
        values = table.get(index, slot.rows)
        if len(bad := values[~((values >= slot.sane[0]) & (values <= slot.sane[1]))]):
            value = f"{slot.to_task(bad[0]):.6g} {slot.unit or ''}".rstrip()
            bound = ", past its sanity bound" * bool(abs(bad[0]) <= rows.LARGEST)
            simulated = binding.stepper and name in binding.interface.states
            remedy = " A smaller solver step may cure it." * bool(simulated)
            return f'signal "{name}" is {value}{bound}.{remedy}'
    for name, term in binding.terms.items():
        if not np.abs(reward := table.get(index, term.row)) <= rows.LARGEST:
            return f'reward "{name}" is {reward:.6g}.'
    return "a function overflowed, divided by zero or left its domain."
