"""Integrates a model-exchange FMU with CVode, one solver step at a time."""

import ctypes
from typing import Any

from fmpy.sundials import CVodeSolver
from fmpy.sundials.cvode import CV_ROOT_RETURN, CVode, CVodeSVtolerances
from fmpy.sundials.libraries import sundials_cvode
from fmpy.sundials.nvector_serial import NV_DATA_S

from simduct.models.fmu.access import DISCARD, WARNING, FmuError, raw

_ONE_STEP = 2  # CV_ONE_STEP, which FMPy does not define.
_RETRY, _ABORT = 1, -1  # What a callback can tell CVode.
_JUST_NEGATIVE = -1e-150


class Integrator(CVodeSolver):  # type: ignore[misc]
    """A CVode solver that FMPy sets up, and that reports every solver step to the FMU.

    FMPy's own `step` is not used, because it hides the steps from the FMU.

    CVode calls `f` and `g` from C, where an exception would be printed and then forgotten. So they
    return a status, and keep the error for `take_step` to raise.
    """

    def __init__(
        self, fmu: Any, version: int, sizes: tuple[int, int], longest: float, tolerance: float
    ) -> None:
        derivatives = "GetDerivatives" if version == 2 else "GetContinuousStateDerivatives"
        self._set_time, self._set_states, self._get_derivatives, self._get_indicators = (
            raw(fmu, f"fmi{version}{name}")
            for name in ("SetTime", "SetContinuousStates", derivatives, "GetEventIndicators")
        )
        self._states, self._indicators = map(ctypes.c_size_t, sizes)
        self._error: FmuError | None = None
        super().__init__(
            *sizes,
            get_x=fmu.getContinuousStates,
            get_nominals=fmu.getNominalsOfContinuousStates,
            **dict.fromkeys(("set_x", "get_dx", "get_z", "set_time", "input")),
            startTime=0.0,
            maxStep=longest,
            relativeTolerance=tolerance,
        )

    def restart(self, now: float, until: float) -> None:
        """Start afresh from the FMU's states and nominals. The FMU sees no time past `until`."""
        self.reset(now)
        CVodeSVtolerances(self.cvode_mem, self.reltol, self.abstol)
        sundials_cvode.CVodeSetStopTime(ctypes.c_void_p(self.cvode_mem), ctypes.c_double(until))

    def take_step(self, until: float) -> tuple[float, bool]:
        """Return the time after one step, and whether an event indicator has changed sign there.

        The FMU is left with that time and its states.
        """
        reached, self._error = ctypes.c_double(), None
        flag = CVode(self.cvode_mem, until, self.x, ctypes.byref(reached), _ONE_STEP)
        if flag < 0:
            reason = self.error_info[-1] if self.error_info else f"its code is {flag}"
            raise self._error or RuntimeError(f"CVode has stopped: {reason}")
        if (status := self._move(reached.value, self.px)) > WARNING:
            raise FmuError(f"Setting the states at {reached.value:g}", status)
        return reached.value, flag == CV_ROOT_RETURN

    def f(self, time: float, states: Any, derivatives: Any, _: object) -> int:
        """Compute the derivatives. If the FMU discards the point, CVode tries a shorter step."""
        status = self._move(time, NV_DATA_S(states))
        if self.discrete:
            NV_DATA_S(derivatives)[0] = 0.0  # CVode needs a state, so FMPy has made one up.
        elif status <= WARNING:
            status = self._get_derivatives(NV_DATA_S(derivatives), self._states)
        if status <= WARNING:
            return 0
        self._error = FmuError(f"Computing the derivatives at {time:g}", status)
        return _RETRY if status == DISCARD else _ABORT

    def g(self, time: float, states: Any, indicators: Any, _: object) -> int:
        """Compute the event indicators."""
        if (status := self._move(time, NV_DATA_S(states))) <= WARNING:
            status = self._get_indicators(indicators, self._indicators)
        if status > WARNING:
            self._error = FmuError(f"Computing the event indicators at {time:g}", status)
            return _ABORT
        # FMI counts 0 among the negative numbers. CVode would miss an indicator that rises from 0.
        for k in range(self.nz):
            indicators[k] = indicators[k] or _JUST_NEGATIVE
        return 0

    def _move(self, time: float, states: Any) -> int:
        status = self._set_time(ctypes.c_double(time))
        if status > WARNING or self.discrete:
            return status
        return self._set_states(states, self._states)
