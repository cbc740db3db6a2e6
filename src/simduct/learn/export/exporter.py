"""Writes a controller in the format of a file's suffix, after it has verified it."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from simduct.core.errors import FaultError, InputError
from simduct.io.files import write_together
from simduct.learn.export.smaller import FIXED_POINT_TOLERANCE, make_smaller
from simduct.learn.export.source import RunSource, TaskSource
from simduct.policy.controller.deciders import Decider, LearnedDecider, ScriptedDecider, decider_of
from simduct.policy.controller.long_runs import float32_losses
from simduct.policy.controller.scope import scope_of
from simduct.policy.controller.stateless import write_stateless
from simduct.policy.controller.stored import LEARNED, SCRIPTED
from simduct.policy.controller.whole import TaskController
from simduct.policy.corrected import CorrectedPolicy
from simduct.policy.export.cases import Cases
from simduct.policy.export.printing import ONNX, Export, printer_of, suffix_of
from simduct.policy.export.stateless_cases import stateless_cases
from simduct.policy.export.whole_cases import whole_cases
from simduct.policy.guard.guard import Guard, require_same_spaces

STATELESS_TOLERANCE = 1e-5
WHOLE_TOLERANCE = 1e-4  # A difference of two readings loses digits in float32.

# For each choice of the user's, the types of the reals that are tried, in order.
_REAL_TYPES: dict[str | None, tuple[Literal["float32", "float64"], ...]] = {
    None: ("float32", "float64"),
    "float32": ("float32",),
    "float64": ("float64",),
    "int16": ("float32",),
}
_GUARD_SETTINGS = "dataset_id", "threshold", "avoid_ends"


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """How to export. The options of `simduct export` have the same names, and say more.

    Attributes:
        whole: Whether an ONNX graph holds the whole controller. The other formats always do.
    """

    scripted: bool = False
    whole: bool = False
    include: Collection[str] = ()
    exclude: Collection[str] = ()
    hidden: Sequence[int] | None = None
    dtype: Literal["float32", "float64", "int16"] | None = None
    tolerance: float | None = None
    guard: Guard | None = None


def export(source: RunSource | TaskSource, file: Path, options: ExportOptions) -> dict[str, Any]:
    """Write the export in the first type that is within the tolerance, and return its metadata."""
    policy = None if options.scripted else source.policy
    if isinstance(policy, CorrectedPolicy) and policy.controller.agents > 1:
        raise InputError(
            "This policy corrects a scripted controller that is for all agents together, so it "
            "cannot be exported. Train one without --from scripted, which controls one agent."
        )
    is_whole = options.whole or options.scripted or suffix_of(file) != ONNX
    if is_whole and source.wiring:
        cases, facts, losses = _whole(source, options)
        usual = WHOLE_TOLERANCE
    else:
        cases, facts = _stateless(source, options)
        usual, losses = STATELESS_TOLERANCE, []
    is_fixed_point = options.dtype == "int16"
    tolerance = options.tolerance or (FIXED_POINT_TOLERANCE if is_fixed_point else usual)
    printer, controller = printer_of(file), cases.controller
    if options.dtype != "float64":
        facts["notes"] += losses
    for dtype in _REAL_TYPES[options.dtype or ("float64" if losses else None)]:
        metadata = source.about | _interface(cases, dtype, options.guard) | facts
        draft = Export(controller, file, dtype, cases, metadata)
        if (error := cases.error(printer.run(draft))) <= tolerance:
            break
    else:
        remedy = "Add --dtype float64, or accept" if options.dtype == "float32" else "Accept"
        raise FaultError(
            f"In {options.dtype or dtype} the export differs from the "
            f"{'scripted controller' if options.scripted else 'trained policy'} by {error:.2g} of "
            f"a range, and {tolerance:g} is allowed, so nothing was written. "
            f"{remedy} that with a larger --tolerance."
        )
    verified = {"error": error, "tolerance": tolerance, "rows": cases.rows}
    metadata |= printer.describe(draft) | {"verified": verified | {"episodes": [*cases.episodes]}}
    write_together(printer.contents(dataclasses.replace(draft, metadata=metadata)))
    return metadata


def _stateless(
    source: RunSource | TaskSource, options: ExportOptions
) -> tuple[Cases, dict[str, Any]]:
    if options.scripted:
        raise InputError("Only the scripted controller of a simulated task can be exported.")
    if options.include or options.exclude:
        remedy = "Add --whole" if source.wiring else "Leave them out"
        raise InputError(f"This export computes no signals to --include or --exclude. {remedy}.")
    if source.policy and source.policy.has_memory:
        raise InputError(
            "This policy corrects a scripted controller that has memory, which a plain graph "
            "cannot keep. Add --whole."
        )
    decider, facts = _learned(source, options)
    controller = write_stateless(source.ports, decider, source.about["period"])
    return stateless_cases(controller, source.ports, decider), facts | {"whole": False, "notes": []}


def _whole(
    source: RunSource | TaskSource, options: ExportOptions
) -> tuple[Cases, dict[str, Any], list[str]]:
    """Return the cases, their part of the metadata, and what float32 loses in a long run."""
    stored, wiring = source.controller(), source.wiring
    assert wiring
    task, scope = stored.task, scope_of(stored.task, wiring, options.include, options.exclude)
    decider: Decider
    if not options.scripted:
        decider, facts = _learned(source, options)
        policy = source.policy
        scripted = policy.controller.program if isinstance(policy, CorrectedPolicy) else None
    elif isinstance(task.scripted, str):
        raise InputError(f"The scripted controller cannot be exported: {task.scripted}")
    else:
        scripted, dtype = task.scripted, np.dtype(source.spaces[1].dtype)
        decider = ScriptedDecider(scripted, task.scripted_memory, wiring, dtype).compensated()
        facts = {"policy": SCRIPTED, "hidden": None, "fixed_point": False, "smaller": None}
        facts["corrects_scripted"] = False
    recording = stored.recordings.get(facts["policy"])
    cases = whole_cases(TaskController(task, wiring, source.ports, scope), decider, recording)
    facts |= {"whole": True, "notes": [*stored.notes, *scope.notes]}
    return cases, facts, [*float32_losses(scope, scripted)]


def _learned(
    source: RunSource | TaskSource, options: ExportOptions
) -> tuple[LearnedDecider, dict[str, Any]]:
    assert source.policy
    if options.guard:
        require_same_spaces(options.guard, *source.spaces, "the policy")
    decider, report = decider_of(source.policy, options.guard), None
    if (is_fixed_point := options.dtype == "int16") or options.hidden is not None:
        assert isinstance(source, RunSource)
        decider, report = make_smaller(
            *(decider, source.ports.sensors, lambda: source.target, options.hidden, is_fixed_point),
            record=source.record,
        )
    facts = {"policy": LEARNED, "hidden": [*decider.policy.hidden], "fixed_point": is_fixed_point}
    facts["corrects_scripted"] = isinstance(source.policy, CorrectedPolicy)
    dropped = {} if decider.policy.form.forecast else {"forecast": None}
    return decider, facts | dropped | {"smaller": report}


def _interface(cases: Cases, dtype: str, guard: Guard | None) -> dict[str, Any]:
    controller = cases.controller
    commands = [p for p in controller.outputs if not p.is_flag and "safe" in p.about]
    return {
        "dtype": dtype,
        "inputs": [port.describe(dtype) for port in controller.inputs],
        "outputs": [port.describe(dtype) for port in commands],
        "state": [port.describe(dtype) for port in controller.state],
        "flags": [{"name": p.name, "meaning": p.meaning} for p in controller.outputs if p.is_flag],
        "guard": guard and {key: getattr(guard, key) for key in _GUARD_SETTINGS},
    }
