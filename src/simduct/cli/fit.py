"""The command `simduct fit`."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from simduct.cli.options import Overwrite, Seed, TargetName, option
from simduct.cli.output import FAILED, Json, answering, progress_bar, table
from simduct.cli.permissions import Permissions
from simduct.cli.reporting import ReportOptions
from simduct.cli.workers import WorkerOptions
from simduct.core.errors import InputError, require_count, require_extra
from simduct.fit.excite import (
    FEWEST_EPISODES,
    STEPS,
    describe,
    excite,
    longest_episode,
    require_allowed,
)
from simduct.fit.logs import describe_log, read_log
from simduct.fit.prior import require_runs
from simduct.io.files import prepare_output
from simduct.io.ownership import remove_own
from simduct.io.tables.headings import pairs_in
from simduct.kernel.binding import Binding
from simduct.models.surrogate.dynamics import WEIGHTS
from simduct.policy.runs import INCIDENTS, REPORT
from simduct.targets.finding import locate_target
from simduct.targets.simulated import require_simulated
from simduct.view.report import Part

_MODEL, _LOG = "From a model", "From a log"


def command(
    *,
    target: TargetName,
    out: Annotated[Path, option("The folder to write the surrogate to.")],
    model: Annotated[str | None, option("The model that the surrogate imitates.")] = None,
    steps: Annotated[
        int | None, option("The number of steps to record. The default is 20,000.", panel=_MODEL)
    ] = None,
    policy: Annotated[
        str | None,
        option(
            'The policy around whose actions the model is excited: a run, "scripted" or "random".',
            panel=_MODEL,
        ),
    ] = None,
    data: Annotated[
        Path | None, option("A CSV recording of the plant.", metavar="FILE", panel=_LOG)
    ] = None,
    outputs: Annotated[
        list[str] | None,
        option("The signals in the log that the plant gives.", metavar="NAME,...", panel=_LOG),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        option("The signals in the log that the plant takes.", metavar="NAME,...", panel=_LOG),
    ] = None,
    columns: Annotated[
        list[str] | None,
        option(
            "The log's headings for signals, or for the time, that it names otherwise.",
            metavar="NAME=HEADING,...",
            panel=_LOG,
        ),
    ] = None,
    residual: Annotated[
        str | None, option("Fit only a correction to this model's equations.", metavar="MODEL")
    ] = None,
    width: Annotated[int, option("The number of units in the hidden layer.")] = 32,
    memory: Annotated[
        int | None,
        option(
            "The number of earlier steps that the surrogate reads. By default it is chosen "
            "by fitting."
        ),
    ] = None,
    tolerance: Annotated[
        float,
        option(
            "The held-out error above which the fit fails, as a share of a signal's range.", min=0
        ),
    ] = 0.05,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    permissions: Permissions,
    workers: WorkerOptions,
    reporting: ReportOptions,
    as_json: Json = False,
) -> None:
    """Fit a fast surrogate to a slow model or to a log, and judge it on held-out rollouts."""
    with answering(as_json) as answer:
        require_extra("torch", "torch", "Fitting")
        from simduct.fit import fit as fitting
        from simduct.fit.report import fit_sections

        if (steps is not None or policy) if data else (outputs or inputs or columns):
            raise InputError(
                "--outputs, --inputs and --columns go with --data; --steps and --policy without."
            )
        reporting.require_replaceable(out / REPORT)
        design = fitting.FitSettings(width, memory, residual, seed)
        found = require_simulated(permissions.apply_to(locate_target(target, **vars(workers))))
        found = found.with_model(model) if model or not data else found
        task, base = found.task, design.base(found.problem)
        layout = (
            describe_log(found, _names(outputs), _names(inputs))
            if data
            else describe(Binding(task, found.chosen))
        )
        if base:
            require_runs(task, base, layout)
        origin: dict[str, Any] = {
            "target": found.name,
            "model": found.model,
            "data": None,
            "faults": 0,
            "cut_at": None,
        }
        if data:
            recordings = read_log(data, layout, _headings(columns))
            origin |= {"model": None, "data": str(data.resolve())}
            _prepare(out / WEIGHTS, out / fitting.RECORD, overwrite=overwrite)
        else:
            require_allowed(found)
            steps = require_count(
                "steps", STEPS if steps is None else steps, fitting.MOST_STEPS // 2, 100
            )
            _prepare(out / WEIGHTS, out / fitting.RECORD, overwrite=overwrite)
            with progress_bar(steps) as show:
                recordings, origin["faults"] = excite(
                    found, policy, steps, seed, out / INCIDENTS, lambda n: show(n, f"{n:,} steps")
                )
            longest = max(map(len, recordings.stretches))
            if longest == longest_episode(steps) != task.horizon:
                origin["cut_at"] = longest
        fitted = fitting.fit(found.problem, recordings, design, out, origin, _print_memory)
        if overwrite:  # It would describe the surrogate that has been replaced.
            remove_own(out / REPORT, "report")
        record = fitted.record
        answer.data = {**record, "surrogate": str(out)}
        answer.shown = [*_summary(record, tolerance, task.horizon), f"Use it with --model {out}"]
        answer.status = FAILED if record["error"] > tolerance else 0
        reporting.add(answer, out / REPORT, "Fit", target, lambda: fit_sections(fitted))


def _prepare(*files: Path, overwrite: bool) -> None:
    for file in files:
        prepare_output(file, "surrogate", overwrite=overwrite)


def _names(given: list[str] | None) -> list[str]:
    return ",".join(given or ()).replace(",", " ").split()


def _headings(given: list[str] | None) -> dict[str, str]:
    headings: dict[str, str] = {}
    for text in given or ():
        if not all(map(all, pairs := pairs_in(text))):
            raise InputError(f'--columns takes NAME=HEADING, as in "speed=RPM"; not "{text}".')
        headings |= dict(pairs)
    return headings


def _print_memory(memory: int) -> None:
    print(f"Fitting with a memory of {memory}", file=sys.stderr)


def _summary(record: Mapping[str, Any], tolerance: float, horizon: int | None) -> Iterator[Part]:
    held, base = record["held_out"], record["base_errors"]
    yield (
        f"Fitted to {record['steps']:,} steps, with a memory of {record['settings']['memory']}. "
        f"Over {held['rollouts']:,} whole held-out rollouts of {held['steps']:,} steps in all:\n"
    )
    headings = ["Range", "RMS error", "Worst error", *["RMS of the equations"] * bool(base)]
    rows = (
        [
            name,
            f"{miss['range']:.4g} {miss['unit'] or ''}".rstrip(),
            *(f"{share:.2%}" for share in (miss["rms"], miss["worst"])),
            *([f"{base[name]['rms']:.2%}"] if base else []),
        ]
        for name, miss in record["errors"].items()
    )
    yield from (table({"Output": "left"} | dict.fromkeys(headings, "right"), rows), "")
    if record["faults"]:
        yield f"The model faulted {record['faults']:,} times; those steps were left out."
    if cut := record["cut_at"]:
        whole = f" --steps {FEWEST_EPISODES * horizon} records whole ones." if horizon else ""
        yield f"Episodes were cut at {cut:,} steps, so what comes later was never seen.{whole}"
    if names := ", ".join(record["uncorrected"]):
        yield f"A residual corrects only states. Its equations measure these from them: {names}."
    if names := ", ".join(record["left_out"]):
        yield f"It does not give these outputs, which its equations lack: {names}."
    if record["error"] > tolerance:
        yield (
            f"That is more than the tolerance of {tolerance:.1%}. Try more steps, a larger --width "
            "or --memory. An unstable plant parts from any model without feedback: judge its "
            "surrogate with `simduct compare --policy`."
        )
