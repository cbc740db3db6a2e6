"""The command `simduct export`."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from simduct.cli.export_summary import summary
from simduct.cli.guard import GuardOptions
from simduct.cli.options import Overwrite, option
from simduct.cli.output import Json, answering
from simduct.cli.permissions import AllowChangedTask
from simduct.core.catalogue import PROBLEMS
from simduct.core.errors import InputError
from simduct.io.files import prepare_output
from simduct.learn.export.exporter import (
    STATELESS_TOLERANCE,
    WHOLE_TOLERANCE,
    ExportOptions,
    export,
)
from simduct.learn.export.safe import is_available
from simduct.learn.export.smaller import FIXED_POINT_TOLERANCE
from simduct.learn.export.source import RunSource, TaskSource
from simduct.policy.export.printing import MODULES, ONNX, printer_of, suffix_of
from simduct.policy.runs import is_run

_CONTENT, _SIZE = "What is exported", "Size and precision"


def command(
    *,
    run: Annotated[
        str,
        typer.Argument(
            help="A run's folder, or its last.safetensors. With --policy scripted, a TARGET too."
        ),
    ],
    out: Annotated[Path, option("The file to write: NAME.c (with NAME.h), NAME.fmu or NAME.onnx.")],
    policy: Annotated[
        Literal["learned", "scripted"],
        option("The run's policy, or the task's scripted controller.", panel=_CONTENT),
    ] = "learned",
    whole: Annotated[
        bool,
        option(
            "Put derived signals and memory into an ONNX graph too. C and FMUs always have them.",
            "--whole",
            panel=_CONTENT,
        ),
    ] = False,
    exclude: Annotated[
        list[str] | None,
        option(
            "Leave this derived signal outside, such as one that simulates a sensor. Repeatable.",
            panel=_CONTENT,
        ),
    ] = None,
    include: Annotated[
        list[str] | None,
        option(
            "Output this derived input of the model, although it depends on no action. Repeatable.",
            panel=_CONTENT,
        ),
    ] = None,
    agent: Annotated[
        str | None,
        option("The agent whose limits are used, if the agents' limits differ.", panel=_CONTENT),
    ] = None,
    target: Annotated[
        str | None,
        option(
            "The task, where one is needed: for a live task's safe commands, for functions that "
            "the run does not hold, or to measure a smaller policy.",
            show_default="the run's",
            panel=_CONTENT,
        ),
    ] = None,
    hidden: Annotated[
        str | None,
        option("Distil the policy into layers of these widths, such as 16 or 16,8.", panel=_SIZE),
    ] = None,
    dtype: Annotated[
        Literal["float32", "float64", "int16"] | None,
        option(
            "The number type. int16 computes the network in fixed point. The default is float32, "
            "unless only float64 is accurate enough.",
            panel=_SIZE,
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        option(
            "How far the export may differ from the policy, as a share of each action's range.",
            show_default=f"{WHOLE_TOLERANCE:g}; {STATELESS_TOLERANCE:g} for a plain graph, and "
            f"{FIXED_POINT_TOLERANCE:g} in int16",
            panel=_SIZE,
        ),
    ] = None,
    guard_options: GuardOptions,
    allow_changed_task: AllowChangedTask = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a controller as C, an FMU or an ONNX graph, from sensor values to commands."""
    with answering(as_json) as answer:
        if tolerance is not None and not 0 < tolerance < math.inf:
            raise InputError(
                f"--tolerance must be a positive share, such as 1e-4, not {tolerance}."
            )
        new_guard, widths, is_scripted = (
            guard_options.factory(),
            _widths(hidden),
            policy == "scripted",
        )
        if is_scripted and (new_guard or widths is not None or dtype == "int16"):
            raise InputError("--guard, --hidden and --dtype int16 are for a learned policy.")
        _require_format(out, dtype)
        files = printer_of(out).paths(out)
        source: RunSource | TaskSource
        if is_scripted and not is_run(Path(run)):
            if agent or target:
                raise InputError(f"--agent and --target go with a run, and {run} is no run.")
            source = TaskSource(run)
        elif not is_run(Path(run)) and is_available(run, PROBLEMS):
            raise InputError(
                f"{run} is a TARGET, and no run. Give the folder that `simduct train` wrote, or "
                "add --policy scripted for the task's scripted controller."
            )
        else:
            source = RunSource(Path(run), agent, target, allow_changed_task)
            if not allow_changed_task:
                guard_options.require_wiring(source.record["wiring"], run)
        for file in files:
            prepare_output(file, "export", overwrite=overwrite)
        options = ExportOptions(
            scripted=is_scripted,
            whole=whole,
            include=include or (),
            exclude=exclude or (),
            hidden=widths,
            dtype=dtype,
            tolerance=tolerance,
            guard=new_guard() if new_guard else None,
        )
        metadata = export(source, out, options)
        answer.data = {"file": str(out), "files": [*map(str, files)], **metadata}
        answer.shown = list(summary(files, metadata, is_type_chosen=dtype is None))


def _widths(text: str | None) -> list[int] | None:
    if text is None:
        return None
    parts = text.strip("[]()").replace(",", " ").replace("x", " ").split()
    if not parts or not all(part.isdecimal() and int(part) for part in parts):
        raise InputError(f'--hidden takes the widths of layers, such as 16 or 16,8; not "{text}".')
    return [*map(int, parts)]


def _require_format(out: Path, dtype: str | None) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file, such as {out / 'policy.onnx'}.")
    if suffix_of(out) not in MODULES:
        *others, last = MODULES
        raise InputError(
            f'The suffix of "{out.name}" chooses the format, so its name must end in '
            f"{', '.join(others)} or {last}."
        )
    if dtype == "int16" and suffix_of(out) == ONNX:
        raise InputError("--dtype int16 is for C and FMUs. Give --out NAME.c, or leave it out.")
