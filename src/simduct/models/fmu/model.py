"""An FMU as a model."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from simduct.core.errors import InputError, require_extra, suggest
from simduct.core.model import Interface, Simulator
from simduct.core.signal import Signal
from simduct.core.values import as_mapping, require_seconds

_KINDS = ("co-simulation", "model-exchange")
_RESETS = ("reset", "reinstantiate")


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
            a whole number; for model exchange, the solver's longest step. By default, the period.
        tolerance: The solver's relative tolerance. For CVode it is 1e-6 by default.
        reset: How an episode begins. By default, a trial tells if the quicker "reset" is safe.
    """

    def __init__(
        self,
        file: str | os.PathLike[str],
        *,
        names: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
        kind: Literal["co-simulation", "model-exchange"] | None = None,
        step: float | None = None,
        tolerance: float | None = None,
        reset: Literal["reset", "reinstantiate"] | None = None,
    ) -> None:
        require_extra("fmpy", "fmu", "Fmu")
        from simduct.models.fmu.archive import read_archive
        from simduct.models.fmu.simulator import Plan
        from simduct.models.fmu.variables import choose_variables

        for what, given, known in (("kind", kind, _KINDS), ("reset", reset, _RESETS)):
            if given is not None and given not in known:
                raise InputError(f'There is no {what} "{given}". {suggest(given, known)}')
        if step is not None:
            require_seconds("step", step)
        if tolerance is not None and not (isinstance(tolerance, float) and 0 < tolerance < 1):
            raise InputError(f"tolerance must lie between 0 and 1, not {tolerance!r}.")
        archive, description = read_archive(Path(file).expanduser().absolute())
        exchange = kind == "model-exchange" or (kind is None and not description.coSimulation)
        if not (offer := description.modelExchange if exchange else description.coSimulation):
            raise InputError(f"{archive.file} does not offer {kind or ' or '.join(_KINDS)}.")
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
                name: each.start for name, each in variables.items() if each.start is not None
            },
            step=None if exchange else step or getattr(offer, "fixedInternalStepSize", None),
            replays=not offer.needsExecutionTool,
            # A copy of its library does not separate those that it brings along.
            shares_process=len(archive.libraries) == 1
            and not (offer.canBeInstantiatedOnlyOncePerProcess or offer.needsExecutionTool),
        )
        sizes = description.numberOfContinuousStates, description.numberOfEventIndicators
        self._plan = Plan(
            archive=archive,
            version=int(description.fmiVersion[0]),
            identifier=offer.modelIdentifier,
            token=description.guid,
            variables=variables,
            sizes=sizes if exchange else None,
            step=step,
            tolerance=tolerance,
            reset=reset,
        )

    def open(self, period: float) -> Simulator:
        from simduct.models.fmu.simulator import FmuSimulator

        return FmuSimulator(self._plan, period, self.interface.substeps(period))

    def halved(self, period: float) -> tuple["Fmu", float] | None:
        """None for one whose own step is fixed."""
        if self._plan.step is None and self.interface.step is not None:
            return None
        finer, step = copy.copy(self), (self._plan.step or period) / 2
        finer._plan = dataclasses.replace(self._plan, step=step)
        if self._plan.sizes is None:
            finer.interface = dataclasses.replace(self.interface, step=step)
        return finer, step
