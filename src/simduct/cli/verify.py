"""The command `simduct verify`."""

import dataclasses
import functools
import itertools
import shlex
from pathlib import Path
from typing import Annotated

import typer

from simduct.cli.options import TARGET_OR_RUN, Model, Seed, option
from simduct.cli.output import FAILED, Answer, Json, answering, progress_bar
from simduct.cli.permissions import Permissions
from simduct.cli.reporting import ReportOptions, report_file
from simduct.cli.workers import WorkerOptions
from simduct.core.errors import InputError, SimductError, log
from simduct.learn.requirements.plan import Plan
from simduct.learn.requirements.points import save_failures
from simduct.targets.finding import target_or_run
from simduct.targets.simulated import SimulatedTarget, require_simulated
from simduct.verify import findings, verification
from simduct.verify.charts import CAPTION, case_charts
from simduct.verify.findings import Finding, WatchCommand
from simduct.verify.tables import case_summary, conclusion
from simduct.verify.verification import SCRIPTED, Verification
from simduct.view.report import Part, Sections


def command(
    *,
    target: Annotated[str, typer.Argument(help=TARGET_OR_RUN)],
    policy: Annotated[
        str | None,
        option('What to verify on the target: a run, or "scripted", which is the default.'),
    ] = None,
    model: Model = None,
    confirm: Annotated[
        str | None,
        option("Play the worst few points of each case again on this model.", metavar="MODEL"),
    ] = None,
    samples: Annotated[
        int | None,
        option(
            "The number of random points within the tolerances. The default is 200 on a compiled "
            "model, and 8 otherwise."
        ),
    ] = None,
    search: Annotated[
        bool, option("On a compiled model, search the tolerances for the worst point.")
    ] = True,
    seed: Seed = 0,
    reporting: ReportOptions,
    permissions: Permissions,
    workers: WorkerOptions,
    as_json: Json = False,
) -> None:
    """Test a policy against the problem's requirements, at every corner of its tolerances."""
    with answering(as_json) as answer:
        found, run = target_or_run(target, model, **vars(workers))
        if run and policy not in (None, SCRIPTED):
            raise InputError(f"{target} is a run and so is --policy. Give a target, or only a run.")
        if policy:
            run = None if policy == SCRIPTED else Path(policy).expanduser()
        plan, other = _plans(require_simulated(permissions.apply_to(found)), confirm)
        name = plan.target.model or plan.target.model_names[0]
        usual = report_file("verify", *dict.fromkeys([target, policy or target]), name)
        reporting.require_replaceable(usual)

        total, played = len(plan.cases) * (2 if other else 1), itertools.count(1)
        with progress_bar(total) as show:

            def progress(case: str) -> None:
                if other or not plan.target.traits.cheap:
                    show(next(played), f"played {case}")

            done = [verification.verify(plan, run, seed, samples, search=search, progress=progress)]
            done += [verification.confirm(done[0], other, progress)] if other else []

        watch = functools.partial(_watch_command, target, policy, permissions.allow_changed_task)
        passed = all(each.passed for each in done)
        answer.data = {"target": found.name, "policy": str(run or SCRIPTED), "seed": seed}
        answer.data |= findings.as_json(done[0], watch) | {"passed": passed}
        answer.data["confirmation"] = findings.as_json(done[1], watch) if other else None
        for each in done:
            for result in each.results:
                heading, table, notes = case_summary(each, result, watch)
                answer.shown += [heading, "", table, "", notes, ""]
        answer.shown += map(conclusion, done)
        answer.status = 0 if passed else FAILED
        _store_failures(answer, done)
        subject = f"{policy} on {target}" if policy else target
        reporting.add(answer, usual, "Verification", subject, lambda: _sections(done, watch))


def _plans(target: SimulatedTarget, confirm: str | None) -> tuple[Plan, Plan | None]:
    """Return the plan on the target's model, and the one on the model that confirms it."""
    if not confirm:
        return Plan(target), None
    slow = target.with_model(confirm)
    if slow.chosen is target.chosen:
        raise InputError(
            f'--confirm names "{confirm}", which is played already. Name another model.'
        )
    if target.traits.cheap:  # It has no workers, so their options are for the other model.
        target = dataclasses.replace(target, supervision={})
    elif slow.traits.cheap:
        slow = dataclasses.replace(slow, supervision={})
    plan, other = Plan(target), Plan(slow)
    verification.require_confirmable(plan, other)
    return plan, other


def _watch_command(
    target: str, policy: str | None, allow_changed: bool, done: Verification, finding: Finding
) -> str:
    words = ["simduct", "watch", target]
    if finding.player == SCRIPTED or policy:
        words += ["--policy", SCRIPTED if finding.player == SCRIPTED else str(policy)]
    if len(done.plan.target.model_names) > 1:
        words += ["--model", done.model]
    words += ["--case", finding.case]
    for name, value in finding.point.items() if finding.trial.kind != "nominal" else ():
        words += ["--at", f"{name}={value}"]
    words += ["--seed", str(finding.trial.seed)] * bool(finding.trial.seed)
    return shlex.join(words + ["--allow-changed-task"] * allow_changed)


def _store_failures(answer: Answer, done: list[Verification]) -> None:
    """Keep a run's failing points in its folder. If that is read-only, the verdict still stands."""
    answer.data["failures"] = None
    if not (run := done[0].run):
        return
    # A confirmation tries few points, so it does not replace what a full verification found.
    names = [done[0].model, *(f"{each.model}, confirming" for each in done[1:])]
    found = {name: list(each.failures()) for name, each in zip(names, done, strict=True)}
    try:
        file = save_failures(run, found)
    except (SimductError, OSError) as error:
        log.warning("simduct: the failing points were not stored. %s", error)
        return
    answer.data["failures"] = file and str(file)
    if file and any(point for each in found.values() for _, point in each):
        answer.shown.append(f"The failing points are in {file}")


def _sections(done: list[Verification], watch: WatchCommand) -> Sections:
    """Return the report: the verdict first, and then each case's table with its charts."""
    sections: dict[str, list[Part]] = {"Result": [*map(conclusion, done), CAPTION]}
    for each in done:
        for result in each.results:
            heading, table, notes = case_summary(each, result, watch)
            sections[heading] = [table, notes, *case_charts(each, result)]
    return sections
