"""The command `simduct live`."""

import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from simduct.cli.data import DataOptions
from simduct.cli.failsafe import FailsafeOptions
from simduct.cli.options import Seed, option
from simduct.cli.output import FAILED, INTERRUPTED, Json, answering
from simduct.cli.reporting import ReportOptions
from simduct.core.catalogue import LIVE_TASKS
from simduct.core.errors import InputError, require_extra
from simduct.data.writing import require_free
from simduct.io.times.text import as_text
from simduct.learn.algorithms.settings import read_assignments
from simduct.live.learning.process import TRIAL, Learning
from simduct.live.ledger.exporting import write_dataset
from simduct.live.loop.running import run, totals_of
from simduct.live.monitoring.report import sections_of
from simduct.live.scenario import LiveTarget
from simduct.live.sources.intake.merging import IDLE
from simduct.targets.finding import target_or_run

_PRINT_EVERY = 5  # s
_NEW = "New policies"
_NOTHING_NEW = (
    "No new decision was made: the ledger has had all of these events, and what follows is of its "
    "earlier runs. To decide on them again, choose another --ledger."
)


def command(
    *,
    target: Annotated[
        str,
        typer.Argument(
            help="The live task: its ID, file.py:name, or a run that was trained on it."
        ),
    ],
    ledger: Annotated[
        Path,
        option(
            "The SQLite file that records the decisions. If it exists, the loop continues from it."
        ),
    ],
    data: DataOptions,
    policy: Annotated[
        str | None,
        option(
            "The policy that decides: a run's folder, scripted, random or idle.",
            show_default="the run; or the ledger's incumbent, at first scripted",
        ),
    ] = None,
    explore: Annotated[
        float, option("The probability of taking a random action in place of the policy's.")
    ] = 0.0,
    seed: Seed = 0,
    execute: Annotated[
        bool, option("Send the actions to the task's real executor.", "--execute")
    ] = False,
    metrics_port: Annotated[
        int | None, option("Serve Prometheus metrics on this port, on loopback.")
    ] = None,
    report: Annotated[Path | None, option("Write an HTML report to this file.")] = None,
    dataset: Annotated[
        str | None, option("At the end, write the credited decisions to this dataset.")
    ] = None,
    overwrite: Annotated[
        bool, option("Replace the dataset that --dataset names.", "--overwrite")
    ] = False,
    no_run: Annotated[
        bool, option("Only read the ledger, even while a loop runs on it.", "--no-run")
    ] = False,
    shadow: Annotated[
        str | None, option("A candidate policy to run in shadow, beside the incumbent.", panel=_NEW)
    ] = None,
    learn: Annotated[
        Path | None,
        option(
            "Keep training in the background, and write the new policies to this folder.",
            panel=_NEW,
        ),
    ] = None,
    trial: Annotated[
        int,
        option("The number of decisions on which the learner tests each new policy.", panel=_NEW),
    ] = TRIAL,
    assignments: Annotated[
        list[str] | None,
        option("Change one of the learner's settings.", "--set", metavar="NAME=VALUE", panel=_NEW),
    ] = None,
    failsafe_options: FailsafeOptions,
    idle: Annotated[
        float,
        option("The seconds after which the loop stops waiting for a topic's silent partition."),
    ] = IDLE,
    growing: Annotated[
        bool,
        option(
            "The files are still being written: leave for a later run the events that new "
            "lines could precede.",
            "--growing",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Decide on a stream of events, and keep every decision and outcome in a ledger."""
    with answering(as_json) as answer:
        found, trained = target_or_run(target, None)
        if not isinstance(found, LiveTarget):
            raise InputError(f"{target} is no live task. The catalogue's: {', '.join(LIVE_TASKS)}.")
        task = found.task
        if dataset:
            require_extra("minari", "data", "--dataset")
            require_free(dataset, overwrite=overwrite)
        if report:
            ReportOptions().require_replaceable(report)
        if not learn and (assignments or trial != TRIAL):
            raise InputError("--set and --trial go with --learn.")
        if no_run and (policy or shadow or learn or execute or metrics_port):
            raise InputError(
                "--no-run decides nothing. It goes with --report, --dataset or --json."
            )
        progress = _ProgressPrinter()
        if no_run:
            totals = totals_of(task, ledger)
        else:
            settings = read_assignments(task.preset, assignments or ())
            # A run's own data is history, on which nothing should be executed unasked.
            sources = data.sources() or ({} if execute else found.data)
            totals = run(
                task,
                found.sources_from(sources),
                ledger,
                policy=policy or trained,
                shadow=shadow,
                learn=Learning(learn, trial=trial, settings=settings) if learn else None,
                failsafe=failsafe_options.failsafe(task),
                explore=explore,
                seed=seed,
                execute=execute,
                idle=idle,
                growing=growing,
                metrics_port=metrics_port,
                watch=progress,
            )
        answer.data = totals | {"ledger": str(ledger)}
        answer.shown = [*_summary(answer.data)]
        before = progress.initial_decisions
        if before and before == totals["decisions"] and totals["ended"]:
            answer.shown.insert(0, _NOTHING_NEW)
        if dataset:
            steps = write_dataset(task, ledger, dataset, overwrite, found.name)
            answer.data |= {"dataset": dataset, "transitions": steps}
            answer.shown.append(f'Wrote {steps:,} transitions to the dataset "{dataset}".')
        if report:
            ReportOptions().add(
                answer, report, "Ledger", str(ledger), lambda: sections_of(task, ledger)
            )
        failed = FAILED if totals.get("learner_failed") else 0
        answer.status = failed if totals.get("ended", True) else INTERRUPTED


class _ProgressPrinter:
    """A callback for the live loop that prints its progress every few seconds.

    `initial_decisions` is the number of decisions that the ledger held when the loop began.
    """

    def __init__(self) -> None:
        self.initial_decisions: int | None = None
        self._due, self._printed = time.monotonic() + _PRINT_EVERY, -1

    def __call__(self, decisions: int, moment: float) -> None:
        if self.initial_decisions is None:
            self.initial_decisions = decisions
        if time.monotonic() > self._due and decisions != self._printed:
            self._due, self._printed = time.monotonic() + _PRINT_EVERY, decisions
            reached = f", up to {as_text(moment)}" if decisions else ""
            print(f"{decisions:,} decisions{reached}", file=sys.stderr)


def _summary(totals: Mapping[str, Any]) -> Iterator[str]:
    def listed(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)

    if totals["generated"]:
        yield "These events are generated, and none is real. --data gives your own."
    yield (
        f"{totals['ledger']} has {totals['decisions']:,} decisions and {totals['outcomes']:,} "
        f"outcomes, for a total reward of {totals['total_reward']:,.6g}. "
        f"{totals['waiting']:,} decisions can still collect outcomes."
    )
    if totals["signals"]:
        values = ", ".join(f"{name} {value:.4g}" for name, value in totals["signals"].items())
        yield f"On paper now, as a mean over the keys: {values}."
    if seen := totals["seen_decisions"]:
        yield (
            f"{seen:,} of the decisions ({seen / totals['decisions']:.0%}) fell in their policy's "
            "own training period, so these figures may flatter it. Those earned "
            f"{totals['seen_reward']:,.6g}, and the rest "
            f"{round(totals['total_reward'] - totals['seen_reward'], 6) + 0:,.6g}."
        )
    on_trial = f" {totals['candidate']} is on trial." * bool(totals["candidate"])
    yield f"The incumbent is {totals['policy']}.{on_trial}"
    if totals["fallbacks"]:
        yield (
            f"The safe policy made {totals['safe_decisions']:,} of the decisions, in "
            f"{totals['fallbacks']:,} fallback{'s' * (totals['fallbacks'] > 1)}. "
            'The table "journal" says why.'
        )
    if totals["ends"]:
        yield (
            f"Keys have ended, and then held their safe commands: {listed(totals['ends'])}. The "
            'table "journal" says which, and when.'
        )
    if totals.get("learner_failed"):
        yield "The learner has failed, and the loop went on without it."
    if totals["unclaimed_outcomes"]:
        yield (
            f"No decision collected {totals['unclaimed_outcomes']:,} of the outcomes, worth "
            f"{totals['unclaimed_reward']:,.6g}."
        )
    if totals["refusals"]:
        yield f"The sandbox refused actions: {listed(totals['refusals'])}."
    if aside := listed(totals["aside"]):
        yield f'Events were left out, and are in its table "aside": {aside}.'
    yield f"Orders: {listed(totals['orders'])}." if totals["orders"] else "All was done on paper."
