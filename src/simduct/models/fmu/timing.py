"""Decides when an FMU's time begins, and how a period is divided into its steps."""

import math
from dataclasses import dataclass

from simduct.core.errors import InputError
from simduct.core.model import MOST_SUBSTEPS
from simduct.core.units.conversion import conversion
from simduct.core.values import whole_steps
from simduct.models.fmu.description import Declaration, FmuDescription, RunMode
from simduct.models.fmu.units import signal_unit


@dataclass(frozen=True)
class Timing:
    """The start time and the step sizes of an FMU. Durations are in seconds.

    Attributes:
        start: The FMU's time at a reset.
        unit: The number of seconds in the unit of the FMU's time.
        variable: The FMU's own variable for its time, if it has one.
        step: The step that the user chose.
        preferred: The communication step of the FMU's `DefaultExperiment`.
        internal: The fixed step of the FMU's own solver.
        adjustable: Whether the FMU can handle communication steps of any length.
    """

    start: float
    unit: float
    variable: Declaration | None
    step: float | None
    preferred: float | None
    internal: float | None
    adjustable: bool

    @property
    def fixed_call(self) -> float | None:
        """The length of each co-simulation call, unless that follows from the period."""
        return self.step or (None if self.adjustable else self.preferred or self.internal)

    def calls(self, period: float) -> int:
        """Return the number of co-simulation calls in a period."""
        if length := self.fixed_call:
            return whole_steps("The task's period", period, "solver steps", length, MOST_SUBSTEPS)
        if self.internal or not self.preferred:
            return 1
        if (calls := math.ceil(period / self.preferred * (1 - 1e-9))) > MOST_SUBSTEPS:
            raise InputError(
                f"The task's period ({period:g} s) is over {MOST_SUBSTEPS:,} of the steps that "
                f"the FMU prefers ({self.preferred:g} s). Choose a longer one with step=."
            )
        return calls


def choose_timing(
    description: FmuDescription, mode: RunMode, step: float | None, start: float | None
) -> Timing:
    """Return the FMU's timing, in which the user's `step` and `start` replace its own."""
    unit = _seconds_in_unit(description)
    internal = mode.internal_step and mode.internal_step * unit
    if step and internal and not math.isclose(step, round(step / internal) * internal):
        raise InputError(
            f"step ({step:g} s) must be a whole number of the FMU's fixed internal steps "
            f"({internal:g} s). Leave it out, or export the FMU with another step."
        )
    return Timing(
        start=description.start_time * unit if start is None else float(start),
        unit=unit,
        variable=description.time,
        step=step,
        preferred=description.step and description.step * unit,
        internal=internal,
        adjustable=mode.variable_step,
    )


def _seconds_in_unit(description: FmuDescription) -> float:
    if not (time := description.time) or not time.unit or time.unit == "s":
        return 1.0
    what = f'The FMU\'s independent variable "{time.name}", which must be a time,'
    unit, to_signal = signal_unit(what, time.unit, description.units.get(time.unit))
    return to_signal.scale * conversion(what, unit, "s").scale
