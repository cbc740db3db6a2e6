"""Plays a scripted controller in compiled code, in a form that can run inside the task's loop."""

import functools
import math

import numpy as np

from simduct.core.errors import log
from simduct.core.values import Array, Flags
from simduct.kernel.cpu.controller import UncompilableError, compile_controller
from simduct.policy.scripted import ScriptedPolicy


class CompiledScriptedPolicy:
    """A `CompiledPolicy` for `count` instances, which does what `plain` does in Python.

    Where compiled code stops for an instance, Python decides for that instance alone. It then
    raises the user's error, or gets past a limit that only compiled code has.
    """

    def __init__(self, plain: ScriptedPolicy, count: int) -> None:
        task, space, self._plain = plain.task, plain.space, plain
        size = math.prod(space.shape or ())
        seen = sum(signal.size for signal in task.observations.values())
        self.observations = np.zeros((count, seen), task.dtype)
        self.actions = np.zeros(count * size, np.int64 if task.discrete else np.float64)
        self._rounded = np.zeros((count, size), space.dtype)
        self._memory, self._next_memory = np.zeros((2, count, len(plain.memory_names)))
        self._stopped, self._steps = np.zeros(count, np.bool_), np.zeros(1, np.int64)
        self._control = compile_controller(
            task,
            plain.formula,
            *(self.observations, self._memory, self._next_memory),
            *(self._rounded, self.actions, self._stopped, self._steps),
        )
        self.operations = [self._control]

    def forget(self, restarted: Flags) -> None:
        """Reset the controller's memory to zero for the instances that `restarted` marks."""
        self._memory[restarted] = 0.0

    def __call__(self, observations: Array) -> Array:
        self.observations[...] = observations
        if self._control():
            stopped = self._stopped
            self._rounded[stopped], self._next_memory[stopped] = self._plain.decide(
                self.observations[stopped], self._memory[stopped], is_first=not self._steps[0]
            )
            self._memory[...] = self._next_memory
            self._steps += 1
        return self._rounded.reshape(-1, *(self._plain.space.shape or ())).copy()


def compiled_if_possible(
    plain: ScriptedPolicy, count: int
) -> CompiledScriptedPolicy | ScriptedPolicy:
    """Return the compiled form of an unused policy, or else log the reason and return `plain`."""
    try:
        return CompiledScriptedPolicy(plain, count)
    except UncompilableError as error:
        _log_once(plain.formula.label, str(error))
        return plain


@functools.cache
def _log_once(label: str, reason: str) -> None:
    log.warning(
        "The %s runs in Python, more slowly: %s. sd.Controller(..., compile=False) hides this.",
        *(label, reason),
    )
