"""The two ways to advance an FMU: by its own solver, or by CVode."""

import ctypes
import math
import types
from collections.abc import Callable, Mapping
from typing import Any

from simduct.core.values import Value
from simduct.models.fmu.access import WARNING, Access, FmuError, raw

MOST_EVENTS = 100_000  # In one period; and rounds of one event.

_ENDED = "The FMU has ended its simulation."


class CoSimulation:
    def __init__(
        self, fmu: Any, version: int, inputs: Access, period: float, substeps: int
    ) -> None:
        self._inputs, self._substeps, self._steps = inputs, substeps, 0
        self._now, self._length = ctypes.c_double(), period / substeps
        event, self._ended, early = (ctypes.c_bool() for _ in range(3))
        told: tuple[Any, ...] = (
            (event, self._ended, early, ctypes.c_double()) if version == 3 else ()
        )
        length = ctypes.c_double(self._length)
        self._step = raw(fmu, f"fmi{version}DoStep", self._now, length, 1, *map(ctypes.byref, told))

    def begin(self) -> None:
        self._steps = 0

    def advance(self, inputs: Mapping[str, Value]) -> None:
        self._inputs.write(inputs)
        for step in range(self._steps, self._steps + self._substeps):
            self._now.value = step * self._length
            if (status := self._step()) > WARNING:
                raise FmuError(f"The step from {self._now.value:g} s", status)
            if self._ended:
                raise RuntimeError(_ENDED)
        self._steps += self._substeps


class ModelExchange:
    """A change of the inputs is an event, after which the solver starts afresh."""

    def __init__(
        self,
        fmu: Any,
        version: int,
        inputs: Access,
        period: float,
        sizes: tuple[int, int],
        step: float,
        tolerance: float,
    ) -> None:
        self._fmu, self._inputs, self._period = fmu, inputs, period
        self._update = fmu.newDiscreteStates if version == 2 else fmu.updateDiscreteStates
        derivatives = fmu.getDerivatives if version == 2 else fmu.getContinuousStateDerivatives
        self._options = {
            "nx": sizes[0],
            "nz": sizes[1],
            "get_x": fmu.getContinuousStates,
            "set_x": self._guarded(fmu.setContinuousStates),
            "get_dx": self._guarded(derivatives),
            "get_z": self._guarded(fmu.getEventIndicators),
            "get_nominals": fmu.getNominalsOfContinuousStates,
            "set_time": self._guarded(fmu.setTime),
            "input": types.SimpleNamespace(apply=lambda _: None),
            "maxStep": step,
            "relativeTolerance": tolerance,
            "maxNumSteps": 100_000 + math.ceil(period / step),
        }
        self._solver: Any = None
        self._error: Exception | None = None
        self._steps, self._next_event = 0, math.inf

    def begin(self) -> None:
        from fmpy.sundials import CVodeSolver

        self._steps, self._error = 0, None
        self._settle()
        self._solver = self._solver or CVodeSolver(startTime=0.0, **self._options)

    def advance(self, inputs: Mapping[str, Value]) -> None:
        fmu, now, end = self._fmu, self._steps * self._period, (self._steps + 1) * self._period
        self._steps += 1
        close = max(1e-9 * self._period, 100 * math.ulp(end))
        fmu.enterEventMode()
        self._inputs.write(inputs)
        self._settle()
        for _ in range(MOST_EVENTS):
            if (until := min(end, self._next_event)) - now > close:
                self._solver.reset(now)
                crossed, _, now = self._solver.step(now, until)
            else:  # CVode refuses so short a step.
                crossed, now = False, max(now, until)
            fmu.setTime(now)
            if self._error:
                raise self._error
            asked, ended = fmu.completedIntegratorStep()
            if ended:
                raise RuntimeError(_ENDED)
            if crossed or asked or self._next_event - now <= close:
                fmu.enterEventMode()
                self._settle()
            if end - now <= close:
                return
        raise RuntimeError(f"The FMU chatters: it has had {MOST_EVENTS:,} events by {now:g} s.")

    def _settle(self) -> None:
        """Finish an event."""
        for _ in range(MOST_EVENTS):
            again, ended, _, _, timed, when = self._update()
            if ended:
                raise RuntimeError(_ENDED)
            if not again:
                self._next_event = when if timed else math.inf
                self._fmu.enterContinuousTimeMode()
                return
        raise RuntimeError("An event of the FMU does not settle.")

    def _guarded(self, function: Callable[..., object]) -> Callable[..., None]:
        """CVode calls these from C, where an exception would be printed and then forgotten."""

        def call(*arguments: object) -> None:
            try:
                function(*arguments)
            except Exception as error:
                self._error = self._error or error

        return call
