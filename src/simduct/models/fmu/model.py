"""An FMU as a model."""

import copy
import dataclasses
import math
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from simduct.core.errors import InputError, require_extra, suggest
from simduct.core.identity import Identity
from simduct.core.model import Interface, Simulator
from simduct.core.signal import Signal
from simduct.core.values import as_mapping, require_seconds
from simduct.models.fmu.description import CO_SIMULATION, MODEL_EXCHANGE, FmuDescription, RunMode

_KINDS = (CO_SIMULATION, MODEL_EXCHANGE)
_RESETS = ("reset", "reinstantiate")
# CVode starts afresh in each period, so its errors add up faster than in the one long run for which
# an FMU's own tolerance is meant. At 1e-4, an oscillator is 9% off after 2,000 periods.
_LOOSEST_TOLERANCE = 1e-6


class Fmu:
    """A functional mock-up unit of FMI 2 or 3. Its signals, units and bounds are its own.

    Args:
        file: The `.fmu`. Its code runs only in workers.
        names: Signals by the FMU's names for them, as in `{"speed": "body.w"}`. Any variable can
            be named. Other inputs, outputs, parameters and states keep their own names, with "_"
            for what an identifier cannot hold.
        units: The units of signals, where the FMU states none or one that is unknown.
        kind: By default co-simulation, if the FMU has it. Model exchange is solved by CVode.
        step: In seconds. For co-simulation, the length of each call, of which the period must be
            a whole number; by default at most the step of the FMU's default experiment. For model
            exchange, the solver's longest step; by default the period.
        tolerance: The solver's relative tolerance. By default that of the FMU's default
            experiment; for model exchange, at most 1e-6.
        start_time: The FMU's time at each reset, in seconds. By default that of its default
            experiment, or 0. The task's `time` starts at 0 in any case.
        reset: How an episode begins. By default, a trial tells if the quicker "reset" is safe.
    """

    __identity__ = Identity(revision=2)

    def __init__(
        self,
        file: str | os.PathLike[str],
        *,
        names: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
        kind: Literal["co-simulation", "model-exchange"] | None = None,
        step: float | None = None,
        tolerance: float | None = None,
        start_time: float | None = None,
        reset: Literal["reset", "reinstantiate"] | None = None,
    ) -> None:
        require_extra("fmpy", "fmu", "Fmu")
        from simduct.models.fmu.archive import read_archive
        from simduct.models.fmu.simulator import FmuPlan
        from simduct.models.fmu.timing import choose_timing
        from simduct.models.fmu.variables import choose_variables

        for what, given, known in (("kind", kind, _KINDS), ("reset", reset, _RESETS)):
            if given is not None and given not in known:
                raise InputError(f'There is no {what} "{given}". {suggest(given, known)}')
        if step is not None:
            require_seconds("step", step)
        if tolerance is not None and not (isinstance(tolerance, float) and 0 < tolerance < 1):
            raise InputError(f"tolerance must lie between 0 and 1, not {tolerance!r}.")
        if not (isinstance(start_time, numbers.Real | None) and math.isfinite(start_time or 0)):
            raise InputError(f"start_time must be a number of seconds, not {start_time!r}.")
        archive, description = read_archive(Path(file).expanduser().absolute())
        exchange, mode = _choose_mode(archive.file, description, kind)
        timing = choose_timing(description, mode, step, start_time)
        names, units = as_mapping("names", names), as_mapping("units", units)
        variables = choose_variables(description, names, units)

        def having(*roles: str) -> dict[str, Signal]:
            return {name: each.signal for name, each in variables.items() if each.role in roles}

        self.interface = Interface(
            inputs=having("input"),
            outputs=having("output", "state"),
            parameters=having("parameter"),
            states=tuple(having("state")),
            defaults={
                name: each.default for name, each in variables.items() if each.default is not None
            },
            step=None if exchange else timing.fixed_call or timing.internal,
            replays=not mode.needs_tool,
            # Copying the FMU's library does not isolate the other libraries that it ships.
            shares_process=len(archive.libraries) == 1
            and not (mode.once_per_process or mode.needs_tool),
        )
        self._plan = FmuPlan(
            archive=archive,
            version=description.version,
            identifier=mode.identifier,
            token=description.token,
            variables=variables,
            sizes=description.sizes if exchange else None,
            timing=timing,
            tolerance=tolerance or _default_tolerance(description, exchange=exchange),
            reset=reset,
        )

    def open(self, period: float) -> Simulator:
        from simduct.models.fmu.simulator import FmuSimulator

        self.interface.substeps(period)  # Raises if the period does not fit a fixed step.
        return FmuSimulator(self._plan, period)

    def halved(self, period: float) -> tuple["Fmu", float] | None:
        """Return the FMU with half its step, and that step; or None if its own step is fixed."""
        timing, exchange = self._plan.timing, self._plan.sizes is not None
        if not exchange and (timing.internal or timing.fixed_call != timing.step):
            return None
        step = ((timing.step or period) if exchange else period / timing.calls(period)) / 2
        finer = copy.copy(self)
        finer._plan = dataclasses.replace(self._plan, timing=dataclasses.replace(timing, step=step))
        if not exchange:
            finer.interface = dataclasses.replace(self.interface, step=step)
        return finer, step


def _choose_mode(file: Path, description: FmuDescription, kind: str | None) -> tuple[bool, RunMode]:
    """Return whether the FMU is run as model exchange, and what it declares for that kind."""
    chosen = kind or next(iter(description.modes), None)
    if chosen is None or chosen not in description.modes:
        raise InputError(
            f"{file} does not offer {kind or ' or '.join(_KINDS)}. Export it as that kind."
        )
    if description.timed_clocks:
        raise InputError(
            f'{file} has the input clock "{description.timed_clocks[0]}", which simduct cannot '
            "tick, so the equations on that clock would never run. Export the FMU with its "
            "clocks inside, or as FMI 2."
        )
    return chosen == MODEL_EXCHANGE, description.modes[chosen]


def _default_tolerance(description: FmuDescription, *, exchange: bool) -> float | None:
    if exchange:
        return min(description.tolerance or math.inf, _LOOSEST_TOLERANCE)
    return description.tolerance
