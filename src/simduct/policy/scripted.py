"""Plays a scripted controller, which sees only what a learned policy sees."""

import numpy as np

from simduct.core.errors import InputError
from simduct.core.formula import Formula, Function, name_of
from simduct.core.problem import Controller
from simduct.core.task import Task
from simduct.core.tracing.checks import trace
from simduct.core.tracing.values import traced_signal
from simduct.core.values import Array, Floats
from simduct.spaces.scaling import to_physical
from simduct.spaces.signals import action_space, closest_action


class ScriptedPolicy:
    """A hand-written controller as a policy for a batch. Call `forget` when episodes restart."""

    def __init__(self, task: Task, controller: Controller | Function) -> None:
        controller = controller if isinstance(controller, Controller) else Controller(controller)
        if clash := set(controller.memory) & {*task.actions, *task.observations}:
            raise InputError(f'The controller\'s memory "{clash.pop()}" is a signal. Rename it.')
        returns = {name: signal.shape for name, signal in task.actions.items()}
        label = f'controller "{name_of(controller.function)}"'
        self._formula = Formula.of(
            label, controller.function, returns | dict.fromkeys(controller.memory, ())
        )
        self._formula.require_reads([*task.observations, *controller.memory], "is not observed")
        seen = {
            name: traced_signal(name, signal.unit, is_array=bool(signal.shape))
            for name, signal in task.observations.items()
        }
        trace(self._formula, seen).require_no_mistake()
        self._task = task
        self._space = action_space(task)
        self._memory = dict.fromkeys(controller.memory, np.zeros(1))
        self._checked = False

    def forget(self, restarted: Array) -> None:
        """Reset the controller's memory to zero for the instances that `restarted` marks."""
        self._memory = {name: np.where(restarted, 0.0, kept) for name, kept in self._memory.items()}

    def __call__(self, observations: Array) -> Array:
        count = len(observations)
        known = {name: np.broadcast_to(kept, count) for name, kept in self._memory.items()}
        known |= self._physical(observations)
        read = (known[name] for name in self._formula.reads)
        columns = [column.tolist() if column.ndim == 1 else column for column in read]
        rows = zip(*columns, strict=True) if columns else [()] * count
        call = self._formula.unchecked if self._checked else self._formula
        results = [call(*row) for row in rows]
        self._checked = True
        several = len(self._formula.returns) > 1
        returned = zip(*results, strict=True) if several else [results]
        values = {
            name: np.array(column, np.float64).reshape(count, -1)
            for name, column in zip(self._formula.returns, returned, strict=True)
        }
        self._memory = {name: values[name][:, 0] for name in self._memory}
        for name in self._task.actions:
            if np.isnan(values[name]).any():
                raise InputError(f'{self._formula.label} gives NaN or None for "{name}".')
        actions = np.hstack(
            [closest_action(s, values[name]) for name, s in self._task.actions.items()]
        )
        return actions.reshape(count, *(self._space.shape or ())).astype(self._space.dtype)

    def _physical(self, observations: Array) -> dict[str, Floats]:
        """Return each observed signal in its own unit, undoing the scaling."""
        signals, first = {}, 0
        for name, signal in self._task.observations.items():
            seen = observations[:, first : first + signal.size]
            signals[name] = to_physical(seen, *signal.scaling).reshape(-1, *signal.shape)
            first += signal.size
        return signals
