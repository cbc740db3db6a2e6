"""Runs one instance of an FMU, which has a private copy of the FMU's library."""

import contextlib
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from fmpy import fmi2, fmi3

from simduct.core.errors import InputError
from simduct.core.identity import Identity
from simduct.core.values import Value
from simduct.models.fmu.access import Access
from simduct.models.fmu.archive import Archive
from simduct.models.fmu.stepping import CoSimulation, ModelExchange
from simduct.models.fmu.timing import Timing
from simduct.models.fmu.variables import Variable

Outputs = Mapping[str, Value]

_CLASSES = {
    (2, False): fmi2.FMU2Slave,
    (2, True): fmi2.FMU2Model,
    (3, False): fmi3.FMU3Slave,
    (3, True): fmi3.FMU3Model,
}
_TRIAL_STEPS = 3

_safe_resets: dict[tuple[str, bool], bool] = {}
"""For each FMU and way of running it, whether its own reset has passed the trial."""


@dataclass(frozen=True)
class FmuPlan:
    """What a worker needs to know of an FMU.

    Attributes:
        sizes: For model exchange, its continuous states and event indicators; otherwise None.
        tolerance: The solver's relative tolerance. Model exchange always has one.
        reset: "reset", "reinstantiate", or None to find out.
    """

    archive: Archive
    version: int
    identifier: str
    token: str
    variables: Mapping[str, Variable]
    sizes: tuple[int, int] | None
    timing: Timing
    tolerance: float | None
    reset: str | None

    __identity__ = Identity(name="Plan")


class FmuSimulator:
    """One instance of an FMU. By default, a trial tells if the FMU's own reset can be used."""

    _used: bool
    _starts: dict[tuple[str, ...], Access]
    _inputs: Access
    _outputs: Access
    _stepper: CoSimulation | ModelExchange

    def __init__(self, plan: FmuPlan, period: float) -> None:
        self._plan, self._period = plan, period
        self._fmu = _load(plan)
        self._instantiate()
        self.resets_in_place = plan.reset == "reset"
        if plan.reset is None:
            key = plan.archive.digest, plan.sizes is None
            if key not in _safe_resets:
                _safe_resets[key] = self._reset_is_complete()
            self.resets_in_place = _safe_resets[key]

    def reset(self, values: Mapping[str, Value], seed: int) -> Mapping[str, Value]:
        fmu, plan = self._fmu, self._plan
        if self._used and self.resets_in_place:
            fmu.reset()
        elif self._used:
            self._free()
            self._instantiate()
        self._used = True
        given = tuple(name for name in values if plan.variables[name].role != "input")
        if given not in self._starts:
            self._starts[given] = Access(fmu, plan.version, {n: plan.variables[n] for n in given})
        self._starts[given].write(values)
        experiment = {
            "tolerance": plan.tolerance,
            "startTime": plan.timing.start / plan.timing.unit,
        }
        if plan.version == 2:
            fmu.setupExperiment(**experiment)
            fmu.enterInitializationMode()
        else:
            fmu.enterInitializationMode(**experiment)
        self._inputs.write(values)
        fmu.exitInitializationMode()
        self._stepper.begin()
        return self._outputs.read()

    def advance(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        self._stepper.advance(inputs)
        return self._outputs.read()

    def close(self) -> None:
        if self._fmu.component:
            self._fmu.freeInstance()
            self._fmu.component = None

    def _instantiate(self) -> None:
        fmu, plan = self._fmu, self._plan
        fmu.instantiate()
        self._used = False
        self._starts = {}
        self._inputs, self._outputs = (
            Access(fmu, plan.version, {n: v for n, v in plan.variables.items() if v.role in roles})
            for roles in (["input"], ["output", "state"])
        )
        common = fmu, plan.version, self._inputs, plan.timing, self._period
        self._stepper = (
            ModelExchange(*common, plan.sizes, plan.tolerance)
            if plan.sizes and plan.tolerance
            else CoSimulation(*common)
        )

    def _free(self) -> None:
        """Free the instance and keep the library loaded, which FMPy's own method would not."""
        getattr(self._fmu, f"fmi{self._plan.version}FreeInstance")(self._fmu.component)

    def _reset_is_complete(self) -> bool:
        """Return whether an episode is the same on a new instance as on one that was reset."""
        variables = self._plan.variables.items()
        usual = {
            name: each.signal.rest.reshape(each.signal.shape)
            for name, each in variables
            if each.role == "input"
        } | {name: each.default for name, each in variables if each.default is not None}
        changed = usual | {
            name: np.clip(usual[name] + 1, each.signal.low, each.signal.high)
            for name, each in variables
            if each.role == "input"
        }

        def episode(start: Mapping[str, Value], inputs: Mapping[str, Value]) -> list[Outputs]:
            return [self.reset(start, 0), *(self.advance(inputs) for _ in range(_TRIAL_STEPS))]

        self.resets_in_place = True
        try:
            first = episode(usual, changed)
            # Some FMUs take a state that was chosen once for the start of all later episodes.
            states = {name: first[-1][name] for name, each in variables if each.role == "state"}
            episode({**usual, **states}, usual)
            complete = _bytes(episode(usual, changed)) == _bytes(first)
        except Exception:  # FMPy raises plain `Exception`. Making a new instance is always safe.
            complete = False
        self._free()
        self._instantiate()
        return complete


def _bytes(episode: list[Outputs]) -> list[bytes]:
    return [np.asarray(value).tobytes() for outputs in episode for value in outputs.values()]


def _load(plan: FmuPlan) -> Any:
    """Load a private copy of the FMU's library, and return FMPy's object for it.

    Many FMUs keep parameters in global variables, whatever they declare. Each copy of the library
    has its own globals.
    """
    folder = plan.archive.unpacked()
    libraries = [path for path in plan.archive.libraries if path.stem == plan.identifier]
    if not libraries:
        raise InputError(f"{plan.archive.file} is corrupt: it lacks the library {plan.identifier}.")
    original = folder / libraries[0]
    copy = Path(shutil.copy(original, original.with_stem(uuid.uuid4().hex)))
    try:
        with contextlib.chdir(Path.cwd()):  # FMPy moves away, and not back if loading fails.
            return _CLASSES[plan.version, plan.sizes is not None](
                guid=plan.token,
                modelIdentifier=plan.identifier,
                unzipDirectory=str(folder),
                libraryPath=str(copy),
            )
    except Exception as error:
        reason = str(error).rpartition(f"{copy}")[2].strip(":. ")
        raise InputError(
            f"The library of {plan.archive.file} cannot be loaded: {reason}."
        ) from None
    finally:
        with contextlib.suppress(OSError):  # Windows keeps a library that is in use.
            copy.unlink()
