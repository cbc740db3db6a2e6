"""Advances an FMU by one period, either by its own solver or by CVode.

Times are in the FMU's own unit, which is nearly always the second.
"""

import ctypes
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from simduct.core.values import Value
from simduct.models.fmu.access import DISCARD, WARNING, Access, FmuError, raw
from simduct.models.fmu.timing import Timing

if TYPE_CHECKING:
    from simduct.models.fmu.cvode import Integrator

MOST_EVENTS = 100_000  # The limit of events in one period, and of iterations in one event.
# The limit of solver steps in one period, beyond those that the longest step requires.
MOST_STEPS = 1_000_000

_LATE = 0.01  # The share of a period by which an FMU's own time may be off.
_LAST_SUCCESSFUL_TIME, _TERMINATED = 2, 3  # Values of fmi2StatusKind.


def _ended(time: float) -> RuntimeError:
    return RuntimeError(f"The FMU has ended its simulation, at its time {time:g}.")


class CoSimulation:
    """Advances a co-simulation FMU by its own solver.

    An FMU may end its simulation at the end of a period. Only a further step is a fault.
    """

    def __init__(
        self, fmu: Any, version: int, inputs: Access, timing: Timing, period: float
    ) -> None:
        self._fmu, self._version, self._inputs = fmu, version, inputs
        self._calls = timing.calls(period)
        self._start, self._length = timing.start / timing.unit, period / timing.unit / self._calls
        self._steps, self._now = 0, ctypes.c_double()
        event, self._terminated, self._early = (ctypes.c_bool() for _ in range(3))
        self._reached = ctypes.c_double()
        results: tuple[Any, ...] = (event, self._terminated, self._early, self._reached)
        arguments = [self._now, ctypes.c_double(self._length), 1]
        arguments += map(ctypes.byref, results if version == 3 else ())
        self._step = raw(fmu, f"fmi{version}DoStep", *arguments)
        self._get_time = None
        # In FMI 3 a step returns the time that it reached. In FMI 2 a variable holds that time.
        if version == 2 and (time := timing.variable):
            reference = ctypes.byref(ctypes.c_uint32(time.reference))
            one, reached = ctypes.c_size_t(1), ctypes.byref(self._reached)
            self._get_time = raw(fmu, "fmi2GetReal", reference, one, reached)

    def begin(self) -> None:
        self._steps, self._terminated.value, self._reached.value = 0, False, self._start

    def advance(self, inputs: Mapping[str, Value]) -> None:
        if self._terminated:
            raise _ended(self._reached.value)
        self._inputs.write(inputs)
        first, self._steps = self._steps, self._steps + self._calls
        for step in range(first, self._steps):
            self._now.value = self._start + step * self._length
            if (status := self._step()) > WARNING or self._terminated or self._early:
                self._require_complete(status)
                return
        if self._get_time:
            self._get_time()
        if self._is_off(self._start + self._steps * self._length):
            self._require_on_time()

    def _require_complete(self, status: int) -> None:
        """Raise for an unusual step, unless it ended the simulation at the period's end."""
        if self._version == 2 and status == DISCARD:
            terminated = ctypes.c_int()
            asked = raw(self._fmu, "fmi2GetBooleanStatus")(_TERMINATED, ctypes.byref(terminated))
            self._terminated.value = asked <= WARNING and bool(terminated)
            raw(self._fmu, "fmi2GetRealStatus")(_LAST_SUCCESSFUL_TIME, ctypes.byref(self._reached))
        if status > (DISCARD if self._terminated else WARNING):
            raise FmuError(f"The step from {self._now.value:g}", status)
        if not self._terminated:
            raise RuntimeError(
                f"The FMU has returned early from its step, at {self._reached.value:g}, "
                "although it was told not to."
            )
        if self._is_off(self._start + self._steps * self._length):
            raise _ended(self._reached.value)

    def _require_on_time(self) -> None:
        """Raise if the FMU's outputs are from before the period's end.

        Three cases are no fault: an FMU that never updates its time, one that gives the time at
        which the last call began, and one that is ahead, which interpolates its outputs.
        """
        reached, due = self._reached.value, self._now.value + self._length
        if self._start < reached < due and self._is_off(self._now.value):
            raise RuntimeError(
                f"The FMU's time is {reached:g} where it should be {due:g}, so its solver has a "
                "fixed step that does not fit the period. Make the period a whole number of its "
                "steps, or export it with a shorter step."
            )

    def _is_off(self, time: float) -> bool:
        return abs(self._reached.value - time) > _LATE * self._length * self._calls


class ModelExchange:
    """Advances a model-exchange FMU with CVode.

    A change of the inputs is an event, after which the solver starts afresh.
    """

    def __init__(
        self,
        fmu: Any,
        version: int,
        inputs: Access,
        timing: Timing,
        period: float,
        sizes: tuple[int, int],
        tolerance: float,
    ) -> None:
        self._fmu, self._inputs = fmu, inputs
        self._start, self._period = timing.start / timing.unit, period / timing.unit
        self._update = fmu.newDiscreteStates if version == 2 else fmu.updateDiscreteStates
        longest = (timing.step or period) / timing.unit
        self._setup = fmu, version, sizes, longest, tolerance
        self._most_steps = MOST_STEPS + math.ceil(self._period / longest)
        self._solver: Integrator | None = None
        self._periods, self._steps, self._terminated = 0, 0, False
        self._now, self._next_event = self._start, math.inf

    def begin(self) -> None:
        from simduct.models.fmu.cvode import Integrator

        self._periods, self._now, self._terminated = 0, self._start, False
        self._finish_event()
        self._require_running()
        self._solver = self._solver or Integrator(*self._setup)

    def advance(self, inputs: Mapping[str, Value]) -> None:
        self._require_running()
        self._periods, self._steps = self._periods + 1, 0
        end = self._start + self._periods * self._period
        close = max(1e-9 * self._period, 100 * math.ulp(end))
        self._fmu.enterEventMode()
        self._inputs.write(inputs)
        self._finish_event()
        for _ in range(MOST_EVENTS):
            self._require_running()
            # A time event that only rounding puts after the period's end belongs to this period.
            timed = self._next_event <= end + close
            until = max(self._next_event if timed else end, self._now)
            asked = self._integrate(until, close)
            if not self._terminated and (asked or (timed and self._now == until)):
                self._fmu.enterEventMode()
                self._finish_event()
            if end - self._now <= close:
                return
        raise RuntimeError(f"The FMU chatters: it has had {MOST_EVENTS:,} events by {self._now:g}.")

    def _integrate(self, until: float, close: float) -> bool:
        """Advance to `until` or to an earlier event. Return whether the FMU has an event due."""
        assert self._solver
        if until - self._now <= close:  # CVode refuses so short a step.
            self._now = until
            self._fmu.setTime(until)
            asked, self._terminated = self._fmu.completedIntegratorStep()
            return bool(asked)
        self._solver.restart(self._now, until)
        while (steps := self._steps + 1) <= self._most_steps:
            self._steps, (self._now, crossed) = steps, self._solver.take_step(until)
            asked, self._terminated = self._fmu.completedIntegratorStep()
            if crossed or asked or self._terminated or self._now >= until:
                return bool(crossed or asked)
        raise RuntimeError(
            f"CVode has taken {self._most_steps:,} steps in one period, and reached only "
            f"{self._now:g}. Try a larger tolerance= or a shorter period."
        )

    def _finish_event(self) -> None:
        """Finish an event, and go back to continuous time unless the FMU ends its simulation."""
        for _ in range(MOST_EVENTS):
            again, self._terminated, _, _, timed, when = self._update()
            if self._terminated:
                return
            if not again:
                self._next_event = when if timed else math.inf
                self._fmu.enterContinuousTimeMode()
                return
        raise RuntimeError("An event of the FMU does not settle.")

    def _require_running(self) -> None:
        if self._terminated:
            raise _ended(self._now)
