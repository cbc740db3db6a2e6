"""The command `simduct train`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from simduct.cli.data import HistoryOptions
from simduct.cli.learning import LearningOptions
from simduct.cli.options import TARGET, Episodes, Overwrite, option
from simduct.cli.output import FAILED, INTERRUPTED, Answer, Json, answering, progress_bar
from simduct.cli.permissions import Permissions
from simduct.cli.reporting import ReportOptions
from simduct.cli.scores import budget_notes, outside_region_notes, returns_of, score_parts
from simduct.cli.workers import ClusterOptions
from simduct.core.errors import InputError, require_extra
from simduct.learn.algorithms.learner import Progress
from simduct.learn.algorithms.listing import extra_of
from simduct.learn.training.plan import CHECKPOINT_EVERY, VALIDATIONS
from simduct.learn.training.report import final_episode, run_sections
from simduct.learn.training.request import new_plan, resumed_plan
from simduct.policy import runs
from simduct.targets.simulated import SimulatedTarget
from simduct.view.report import Sections, first_gif

_LONG_RUNS = "Long runs"
_TOTALS = ("algorithm", "steps", "best_steps", "seconds", "faults", "outside", "seed", "finished")


def command(
    *,
    target: Annotated[
        str | None, typer.Argument(help=f"{TARGET} With --resume, it may be a run's folder.")
    ] = None,
    out: Annotated[Path | None, option("The folder to write the run to.")] = None,
    seed: Annotated[
        int | None, option("The random seed. The same seed gives the same run.", show_default="0")
    ] = None,
    learning: LearningOptions,
    origin: Annotated[
        str | None,
        option(
            'Start from this run\'s policy, to fine-tune it; or from "scripted", to learn a '
            "correction on top of the task's scripted controller.",
            "--from",
            metavar="RUN|scripted",
        ),
    ] = None,
    recording: Annotated[
        str | None, option("Record the training episodes into this Minari dataset.", "--record")
    ] = None,
    episodes: Episodes = None,
    overwrite: Overwrite = False,
    resume: Annotated[
        bool,
        option(
            "Continue the run from its checkpoint, or start it if it does not exist.",
            "--resume",
            panel=_LONG_RUNS,
        ),
    ] = False,
    checkpoint_every: Annotated[
        float, option("The seconds between checkpoints.", min=0, panel=_LONG_RUNS)
    ] = CHECKPOINT_EVERY,
    validations: Annotated[
        int | None,
        option(
            "How many times the policy is scored during training, to keep the best one.",
            show_default=str(VALIDATIONS),
            panel=_LONG_RUNS,
        ),
    ] = None,
    no_videos: Annotated[bool, option("Record no videos for TensorBoard.", "--no-videos")] = False,
    permissions: Permissions,
    history: HistoryOptions,
    workers: ClusterOptions,
    reporting: ReportOptions,
    as_json: Json = False,
) -> None:
    """Train a policy, and compare it with random and scripted play."""
    with answering(as_json) as answer:
        require_extra("tensorboard", extra_of(learning.algorithm), "Training")
        if resume and overwrite:
            raise InputError("--resume keeps the run and --overwrite replaces it. Give one.")
        if resume and target and not out:
            runs.read_record(out := Path(target))
            target = None
        if not out:
            raise InputError("Give --out, a folder for the run.")
        reporting.require_replaceable(out / runs.REPORT)
        request = dataclasses.replace(
            learning.request(target, history, workers, permissions),
            origin=None if origin in (None, runs.FROM_SCRIPTED) else Path(origin or ""),
            from_scripted=origin == runs.FROM_SCRIPTED,
            seed=seed,
            recording=recording,
            validations=validations,
            episodes=episodes,
        )
        begun = resume and (out / runs.RECORD).exists()
        plan = resumed_plan(request, out) if begun else new_plan(request)
        from simduct.learn.training.precompiling import precompiling
        from simduct.learn.training.train import RunOptions, run_training

        helper = nullcontext() if plan.uses_torch else precompiling()
        with helper, progress_bar(steps := plan.settings.steps) as show:
            manner = RunOptions(
                resume=resume,
                overwrite=overwrite,
                checkpoint_every=checkpoint_every,
                films=not no_videos,
                watch=_progress_callback(show),
                watch_refinement=lambda share: show(int(share * steps), f"refining, {share:.0%}"),
            )
            record, add_film = run_training(plan, out, manner)
        _add_summary(answer, record, out)
        if not record["finished"]:
            return
        if isinstance(plan.target, SimulatedTarget) and plan.target.problem.cases:
            answer.shown.append(f"To test it against the requirements: simduct verify {out}")
        answer.print_so_far()

        @functools.cache
        def episode() -> Sections:
            return final_episode(plan.target, out, record) if plan.target else {}

        def sections() -> Sections:
            return run_sections(plan.target, out, record, episode())

        if add_film and (gif := first_gif(part for each in episode().values() for part in each)):
            add_film(gif)
        subject = target or record["target"] or record["dataset"]
        reporting.add(answer, out / runs.REPORT, "Training", subject, sections)


def _add_summary(answer: Answer, record: Mapping[str, Any], out: Path) -> None:
    totals = {key: record[key] for key in _TOTALS}
    answer.data = {**returns_of(record["scores"]), **totals, "run": str(out)}
    answer.data |= {key: record[key] for key in ("beat_controller", "refinement")}
    period = answer.data["period"] = record.get("period") if record["scores"] else None
    faults = f", with {record['faults']:,} faults" * bool(record["faults"])
    done = f"{record['steps']:,} steps in {record['seconds']:.1f} s{faults}"
    if not record["finished"]:
        answer.shown = [f"Stopped after {done}. To go on: simduct train --resume {out}"]
        answer.status = INTERRUPTED
        return
    answer.shown = [
        f"Trained for {done}.{_refined(record['refinement'])}{_kept(record)}\n",
        *score_parts(record["scores"], period),
        *([f"There are no final scores. {record['unscored']}"] if "unscored" in record else []),
        *budget_notes(record["scores"], record["settings"].get("budgets", {})),
        *outside_region_notes("Training", record["outside"]),
        f"The run is in {out}. For its curves: tensorboard --logdir {out}",
        *[f"Its incidents are in {out / runs.INCIDENTS}"] * bool(record["faults"]),
    ]
    answer.status = FAILED if record["scores"] and answer.data["mean_return"] is None else 0


def _kept(record: Mapping[str, Any]) -> str:
    """Return the sentence that says which policy the run has kept, unless that is its last."""
    if record["beat_controller"] is False:
        return (
            " No correction clearly beat the scripted controller in validation, so the run's "
            "policy is that controller alone."
        )
    if record["refinement"] and record["refinement"]["kept"]:
        return ""
    is_earlier: bool = record["best_steps"] < record["steps"]
    if is_earlier and record["from"] and not record["best_steps"]:
        return " No later policy was as good as the one that it started from, so it keeps that."
    return f" The best policy was that of step {record['best_steps']:,}." * is_earlier


def _refined(refinement: Mapping[str, Any] | None) -> str:
    """Return the sentence on the last stage of training, if there was one."""
    if not refinement:
        return ""
    took = f"{refinement['seconds']:.1f} s"
    problem = refinement["problem"]
    if refinement["kept"]:
        cut_short = f" That ended early: {problem}." if problem else ""
        return f" Refined without noise in {took}.{cut_short}"
    if problem:
        return f" The policy could not be refined: {problem}."
    return f" Refining took {took} and did not help; --set refinement=0 leaves it out."


def _progress_callback(show: Callable[[int, str], None]) -> Callable[[Progress], None]:
    latest = ""

    def watch(now: Progress) -> None:
        nonlocal latest
        latest = latest if now.mean_return is None else f", return {now.mean_return:.5g}"
        faults = f", {now.faults:,} faults" * bool(now.faults)
        show(now.steps, f"{now.steps:,} steps{latest}{faults}")

    return watch
