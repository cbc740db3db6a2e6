"""The command `simduct compare`."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Annotated

import typer

from simduct.check.compare import Comparison
from simduct.check.compare import compare as run
from simduct.check.reports import comparison_sections
from simduct.cli.options import Seed, TargetName, option
from simduct.cli.output import FAILED, Json, answering, table
from simduct.cli.permissions import Permissions
from simduct.cli.reporting import ReportOptions, report_file
from simduct.cli.workers import WorkerOptions
from simduct.core.model import Fusable
from simduct.targets.finding import locate_target
from simduct.targets.simulated import require_simulated
from simduct.view.report import Part

_MODEL = "Name one of the task's models, or a surrogate's folder."

_UNSTABLE = "An unstable plant parts from any model without feedback. For one, add --policy."


def command(
    *,
    target: TargetName,
    first: Annotated[str, typer.Argument(help=f"The reference model. {_MODEL}")],
    second: Annotated[str, typer.Argument(help=f"The model to compare with it. {_MODEL}")],
    policy: Annotated[
        str | None,
        option(
            'The policy that controls each model: a run, or "scripted". By default both '
            "models get the same actions."
        ),
    ] = None,
    episodes: Annotated[int, option("The number of episodes to compare.")] = 24,
    tolerance: Annotated[
        float, option("The gap beyond which a signal has diverged, as a share of its range.", min=0)
    ] = 0.05,
    seed: Seed = 0,
    permissions: Permissions,
    workers: WorkerOptions,
    reporting: ReportOptions,
    as_json: Json = False,
) -> None:
    """Run a task on two models, and show where they differ. The exit status is 1 if they do."""
    with answering(as_json) as answer:
        reporting.require_replaceable(file := report_file("compare", target, first, second))
        found = require_simulated(permissions.apply_to(locate_target(target, **vars(workers))))
        one, other = (
            dataclasses.replace(side, supervision={}) if isinstance(side.chosen, Fusable) else side
            for side in (found.with_model(first), found.with_model(second))
        )
        result, pairs = run(one, other, policy, episodes, seed, tolerance)
        answer.data = {**dataclasses.asdict(result), "target": found.name, "seed": seed}
        answer.shown = list(_summary(result, (first, second), episodes, tolerance))
        answer.shown += [_UNSTABLE] * (bool(result.endings) and not policy)
        answer.status = 0 if result.agree else FAILED
        settings = {
            "target": found.name,
            "policy": policy,
            "episodes": episodes,
            "seed": seed,
            "tolerance": tolerance,
        }
        shown = functools.partial(
            comparison_sections, one, (first, second), result, pairs, settings
        )
        reporting.add(answer, file, "Comparison", f"{target}: {first} and {second}", shown)


def _summary(
    result: Comparison, names: tuple[str, str], episodes: int, tolerance: float
) -> Iterator[Part]:
    signals = (
        [
            name,
            f"{gap.range:.4g} {gap.unit or ''}".rstrip(),
            f"{gap.rms:.2%}",
            f"{gap.worst:.2%}",
            f"{gap.parted} of {episodes}",
            "-" if gap.parts_at is None else f"{gap.parts_at:.4g} s",
        ]
        for name, gap in result.gaps.items()
    )
    columns = ["Range", "RMS gap", "Worst gap", "Diverged episodes", "Diverged after"]
    yield from (table({"Signal": "left"} | dict.fromkeys(columns, "right"), signals), "")
    sides = (
        [
            name,
            "-" if side.mean_return is None else f"{side.mean_return:.2f}",
            f"{side.mean_length:.1f}",
            f"{side.faults:,}",
            f"{side.outside:.1%}",
            "-" if side.steps_per_second is None else f"{side.steps_per_second:,.0f}",
            f"{side.instances:,}",
        ]
        for name, side in zip(names, result.sides, strict=True)
    )
    columns = ["Return", "Length", "Faults", "Outside", "Steps/s", "Batch"]
    yield from (table({"Model": "left"} | dict.fromkeys(columns, "right"), sides), "")
    if result.return_gap is not None:
        yield f"The return on {names[1]} differs by {result.return_gap:+.4g}."
    if parting := result.parting:
        yield (
            f"They part first at step {parting.step:,} ({parting.time:.4g} s) of seed "
            f'{parting.seed}: "{parting.signal}" is {parting.values[0]:.4g} against '
            f"{parting.values[1]:.4g}."
        )
    if result.endings:
        first = result.endings[0]
        ways = zip(first.kinds, first.lengths, names, strict=True)
        both = ", and ".join(f"{kind} after {n:,} steps on {name}" for kind, n, name in ways)
        yield (
            f"They end differently in {len(result.endings):,} of {episodes:,} episodes. "
            f"Seed {first.seed}: {both}."
        )
    if rate := result.clock_rate:
        factor = max(rate, 1 / rate)
        rounded = float(f"{factor:.{3 if factor < 2 else 2}g}")
        pace = f"{rounded:g} times as {'fast' if rate > 1 else 'slowly'}"
        yield (
            f"{names[1]} runs {pace} as {names[0]}. Check that each advances by one period in a "
            "step, and their units of time."
        )
    yield f"They {'agree' if result.agree else 'do not agree'} within {tolerance:.1%} of range."
