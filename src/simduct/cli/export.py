"""The command `simduct export`."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from simduct.cli.guard import GuardOptions
from simduct.cli.options import Overwrite, option
from simduct.cli.output import Json, answering, table
from simduct.cli.permissions import AllowChangedTask
from simduct.core.errors import InputError, require_extra
from simduct.io.files import prepare_output, require_suffix
from simduct.policy.runs import read_record
from simduct.view.report import Part


def command(
    *,
    run: Annotated[
        Path, typer.Argument(help="The policy to export: a run's folder, or its last.safetensors.")
    ],
    out: Annotated[Path, option("The ONNX file to write.")],
    agent: Annotated[
        str | None, option("The agent whose limits the graph uses, if the agents' limits differ.")
    ] = None,
    target: Annotated[
        str | None, option("A live task to take the safe commands from.", show_default="the run's")
    ] = None,
    dtype: Annotated[
        Literal["float32", "float64"] | None,
        option(
            "The graph's number type. The default is float32, unless only float64 is within "
            "the tolerance."
        ),
    ] = None,
    tolerance: Annotated[
        float,
        option("How far the graph may differ from the policy, as a share of each action's range."),
    ] = 1e-5,
    guard_options: GuardOptions,
    allow_changed_task: AllowChangedTask = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a policy as one ONNX graph, from sensor values to actuator commands."""
    with answering(as_json) as answer:
        for module in ("onnx", "onnxruntime"):
            require_extra(module, "export", "Exporting")
        if not 0 < tolerance < math.inf:
            raise InputError(
                f"--tolerance must be a positive share, such as 1e-4, not {tolerance}."
            )
        new_guard = guard_options.factory()
        if out.is_dir():
            raise InputError(
                f"{out} is a folder. Give --out a file, such as {out / 'policy.onnx'}."
            )
        require_suffix(out, "an ONNX graph, the only format that simduct exports", (".onnx", ""))
        from simduct.learn.export.exporter import Exporter

        exporter = Exporter(run, agent, target)
        if not allow_changed_task:
            guard_options.require_wiring(read_record(run)["wiring"], str(run))
        prepare_output(out, "export", overwrite=overwrite)
        fitted = new_guard() if new_guard else None
        metadata = exporter.write(out, tolerance, dtype, fitted)
        answer.data = {"file": str(out), **metadata}
        answer.shown = list(_summary(out, metadata, chosen=dtype is None))


def _summary(out: Path, metadata: Mapping[str, Any], chosen: bool) -> Iterator[Part]:
    columns = {"Unit": "left", "Shape": "left", "Range": "right"}
    inputs = ([*_cells(port), _origin(port)] for port in metadata["inputs"])
    yield from (table({"Input": "left", **columns, "Is": "left"}, inputs), "")
    outputs = ([*_cells(port), _span(port["safe"])] for port in metadata["outputs"])
    heading = "Safe" if metadata["safe_declared"] else "If not valid"
    yield from (table({"Output": "left", **columns, heading: "right"}, outputs), "")
    if not metadata["safe_declared"]:
        yield (
            "The environment declares no safe action. The one closest to zero stands in for it, "
            "and may not be safe: act on the output only where the input is valid."
        )
    yield from (f"{flag['name']}: {flag['meaning']}" for flag in metadata["flags"])
    if ahead := metadata["forecast"]:
        yield f"{ahead['name']}: The signal {ahead['signal']}, {ahead['steps']} step(s) ahead."
    verified, period = metadata["verified"], metadata["period"]
    yield (
        f"\nWrote {out}, in {metadata['dtype']}. On {verified['rows']:,} inputs it differs from "
        f"the trained policy by at most {verified['error']:.1e} of the range."
    )
    if chosen and metadata["dtype"] == "float64":
        yield "float32 was too coarse. To have it anyway, add --dtype and a larger --tolerance."
    if period:
        yield f"Call it every {period:g} s."
    else:
        yield (
            "The graph has no units, slew limits or sandbox. It takes and gives numbers as its "
            "environment or dataset had them, which may be scaled, or the indices of levels."
        )


def _cells(port: Mapping[str, Any]) -> list[str]:
    shape = ", ".join(map(str, ["batch", *port["shape"]]))
    unit = port.get("unit", "")
    return [port["name"], "SI" if unit is None else unit, shape, _span([port["low"], port["high"]])]


def _span(values: object) -> str:
    numbers = np.array(values, np.float64)  # An open end is None, and becomes NaN.
    if np.isnan(numbers).any():
        return "open"
    return " to ".join(f"{end:g}" for end in sorted({numbers.min(), numbers.max()}))


def _origin(port: Mapping[str, Any]) -> str:
    if port["source"] == "observation":
        return "observation" + "".join(f"[{key!r}]" for key in port["path"])
    what = {
        "signal": f"the signal {port['of']}",
        "clock": "the time since the start",
        "output": f"the output {port['of']}",
        "derived": f"derived from {', '.join(port.get('from', ()))}",
    }[port["source"]]
    return what + {0: "", 1: ", of the last call"}.get(port["age"], f", {port['age']} calls ago")
