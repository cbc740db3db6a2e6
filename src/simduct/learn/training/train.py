"""Runs one training, from a plan to a saved and evaluated policy. It may be stopped at any time."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from simduct.core.errors import InputError, WriteError, log
from simduct.core.version import versions
from simduct.faults.failure import FAULTS
from simduct.io import formats
from simduct.io.files import prepare_folder
from simduct.io.locks import holding
from simduct.learn.algorithms.learner import NonFiniteError, Progress, State
from simduct.learn.algorithms.listing import OFFLINE, STABLE
from simduct.learn.algorithms.settings import SEARCHED
from simduct.learn.evaluation.held_out import on_unseen_events
from simduct.learn.evaluation.scoring import default_episodes, evaluate
from simduct.learn.export.capturing import remove_controller, save_controller
from simduct.learn.interrupts import deferring_interrupts
from simduct.learn.seeds import validation_seed
from simduct.learn.training.best.keeper import BestPolicy
from simduct.learn.training.best.validation import Validated, Validation, passes_mark
from simduct.learn.training.checkpoint import checkpoint_content
from simduct.learn.training.curves import Curves
from simduct.learn.training.folders import clear_run, require_free, require_own_files
from simduct.learn.training.history import RunHistory
from simduct.learn.training.plan import CHECKPOINT_EVERY, RunPlan
from simduct.learn.training.resuming import (
    adapt_to_changes,
    changes_ranking,
    changes_refinement,
    last_checkpoint,
    require_same_signals,
)
from simduct.learn.training.saving import BackgroundWriter
from simduct.learn.training.session import TrainingSession, open_session
from simduct.learn.watching import film
from simduct.policy import runs
from simduct.policy.corrected import CorrectedPolicy
from simduct.policy.seen import SEEN_UNTIL, latest
from simduct.targets.changes import require_alike
from simduct.targets.target import Target

_CURVE_POINTS = 200
_TENSORBOARD_POINTS = 1000
_DELAY_FACTOR = 20  # Training gets this many times the time that a checkpoint or a film takes.
_FIRST_FILM = 30  # s


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of a run that make no difference to its result.

    Attributes:
        resume: Whether to go on with the run that is there, if there is one.
        checkpoint_every: The seconds between checkpoints.
        films: Whether to add films of episodes to TensorBoard while a long run goes on.
        watch: A function that is called with the progress at each pause.
        watch_refinement: Likewise, with the share of the last stage that is done.
    """

    resume: bool = False
    overwrite: bool = False
    checkpoint_every: float = CHECKPOINT_EVERY
    films: bool = False
    watch: Callable[[Progress], None] = lambda _: None
    watch_refinement: Callable[[float], None] = lambda _: None


class Outcome(NamedTuple):
    """What a training leaves.

    Attributes:
        record: The run's record, which is not "finished" if a signal stopped it.
        add_film: A function that adds the GIF of the final policy to TensorBoard, if one is due.
    """

    record: dict[str, Any]
    add_film: Callable[[bytes], None] | None


def train(plan: RunPlan, folder: Path, options: RunOptions | None = None) -> dict[str, Any]:
    """Train in `folder` and return the record, which is not "finished" if a signal stopped it."""
    return run_training(plan, folder, options or RunOptions()).record


def run_training(plan: RunPlan, folder: Path, options: RunOptions) -> Outcome:
    """Train in `folder`. The last film is left to the caller, who can show the scores first."""
    target, began = plan.target, time.time()
    if target and target.has_scripted:
        target.scripted_policy()  # Refuse a faulty controller now, and not after training.
    require_own_files(folder)
    with ExitStack() as stack:
        if resumed := options.resume and (folder / runs.RECORD).exists():
            stack.enter_context(holding(folder))
        else:
            require_free(folder, options.overwrite)
        saved = last_checkpoint(folder, plan) if resumed else None
        digests = target.resume_fingerprints() if target else None
        if saved and target and not plan.dataset:
            adapt_to_changes(saved, digests, folder, target)
        with open_session(plan, folder / runs.INCIDENTS, saved and saved["trainee"]) as session:
            run = _Run(plan, folder, options, session, saved, digests)
            if not resumed:
                prepare_folder(folder)
                stack.enter_context(holding(folder))
                require_free(folder, options.overwrite)  # Another may have come in between.
                clear_run(folder, began)
            remove_controller(folder)
            try:
                record = run.learn()
            except WriteError as error:
                if (folder / runs.CHECKPOINT).exists():
                    error.add_note(f"To go on: simduct train --resume {folder}")
                raise
        if record["finished"] and target:
            episodes, best = plan.episodes or default_episodes(target), runs.load_policy(folder)
            if run.scored_on:
                incidents = folder / runs.INCIDENTS
                scored = replace(run.scored_on, allow_exploration=False)  # No unasked random play.
                scores = evaluate(scored, best, episodes, plan.seed, incidents, plan.budgets)
                record["scores"] = {name: asdict(score) for name, score in scores.items()}
            if not plan.dataset and (reference := target.drift_reference(best)) is not None:
                record["reference"] = reference
            runs.save_record(folder, record)
            save_controller(folder, target, best, plan.seed)
    return Outcome(record, run.add_film if run.has_ended and run.filmed_on else None)


class _PeriodicJob:
    """Work that is due every so many seconds, or less often if it would slow training down."""

    def __init__(self, seconds: float, work: Callable[[], None]) -> None:
        self._seconds, self._work, self._due = seconds, work, time.monotonic() + seconds

    def run_if_due(self, *, now: bool = False) -> None:
        if now or time.monotonic() >= self._due:
            began = time.monotonic()
            self._work()
            rest = _DELAY_FACTOR * (time.monotonic() - began) if self._seconds else 0
            self._due = time.monotonic() + max(self._seconds, rest)


class _Run:
    """The loop of one training run, which validates, saves and films at the learner's pauses.

    Refinement follows the learner's last step. A run that corrects a scripted controller is
    validated before that, even if at no other time.

    Attributes:
        scored_on: The target for the final scores, or None if there is nothing to score on.
        filmed_on: The target for TensorBoard's films, or None if there are to be none.
        has_ended: Whether this loop took the run's last step, or refined its policy.
    """

    def __init__(
        self,
        plan: RunPlan,
        folder: Path,
        options: RunOptions,
        session: TrainingSession,
        saved: State | None,
        digests: Mapping[str, str] | None,
    ) -> None:
        self._plan, self._folder, self._options, self._session = plan, folder, options, session
        self._history = RunHistory(**saved["history"]) if saved else RunHistory()
        self._facts: dict[str, Any] = _facts(plan, session) | {"fingerprint": digests}
        if saved:
            self._facts[SEEN_UNTIL] = latest(self._facts[SEEN_UNTIL], saved["facts"][SEEN_UNTIL])
        self._saved_steps, self._writer = self._history.steps, BackgroundWriter()
        self._validation = Validation(plan, folder / runs.INCIDENTS, session.failing_points)
        self._best = BestPolicy(plan, self._history, self._validation, session.policy(), saved)
        if saved and changes_ranking(saved["facts"], self._facts):
            self._best.forget_validations()
        if saved and changes_refinement(saved["facts"], self._facts):
            self._best.forget_refinement()
        self._validation.require_fit(session.policy())
        if saved:
            require_same_signals(saved["facts"], self._facts, folder)
        self.scored_on = plan.target and self._unseen(plan.target)
        films = options.films and self.scored_on and not self.scored_on.traits.peers
        self.filmed_on, self.has_ended = self.scored_on if films else None, False

    def _unseen(self, target: Target) -> Target | None:
        """Return the target on events that the policy will not have seen, or warn that none are."""
        try:
            target = on_unseen_events(target, [self._facts[SEEN_UNTIL]])
        except InputError as error:
            log.warning("simduct: this run will get no final scores. %s", error)
            self._facts["unscored"] = str(error)
            return None
        self._facts["period"] = target.scored and target.scored.as_json()
        return target

    def learn(self) -> dict[str, Any]:
        runs.save_record(self._folder, self._record())
        self._curves = Curves(self._folder / runs.CURVES, self._history.steps)
        saving = _PeriodicJob(self._options.checkpoint_every, self._save)
        filming = _PeriodicJob(_FIRST_FILM, self._film)
        with closing(self._validation), deferring_interrupts() as stop, closing(self._writer):
            saving.run_if_due(now=True)
            for progress, seconds in self._updates():
                before, ending = self._history.steps, progress.steps >= self._plan.settings.steps
                self._writer.raise_if_failed()
                self._note(progress, seconds)
                self._best.note_update()
                is_due = self._validation.is_due(before, progress.steps)
                if validated := is_due or (ending and self._best.corrects):
                    self._validate(ending)
                if validated or passes_mark(
                    before, progress.steps, self._plan, _TENSORBOARD_POINTS
                ):
                    self._curves.write(progress.steps)
                self._options.watch(progress)
                stopping = stop.is_set()
                saving.run_if_due(now=validated or ending or stopping)
                if stopping:
                    break
                self.has_ended = ending
                if validated and not ending:
                    filming.run_if_due()
            if self._best.must_finish and not stop.is_set():
                self._finish(stop.is_set)
            self.has_ended &= not self._best.must_finish
        return self._record()

    def _updates(self) -> Iterator[tuple[Progress, float]]:
        """Yield the learner's progress at each pause, with the seconds that it took."""
        began = time.perf_counter()
        try:
            for progress in self._session.learner.learn():
                yield progress, time.perf_counter() - began
                began = time.perf_counter()
        except NonFiniteError as error:
            raise NonFiniteError(
                f"{error}\nThe last good checkpoint, of step {self._saved_steps:,}, is kept. To go "
                f"on from it: simduct train --resume {self._folder} --set NAME=VALUE"
            ) from None

    def _note(self, progress: Progress, seconds: float) -> None:
        history, faults = self._history, self._session.faults
        self._curves.note(
            {
                "returns/training": progress.mean_return,
                "speed/steps_per_second": (progress.steps - history.steps) / seconds,
                **progress.measures,
                **{f"reward_terms/{name}": mean for name, mean in self._session.terms().items()},
                **{f"faults/{kind}": faults[kind] for kind in FAULTS[1:] if not self._plan.dataset},
            }
        )
        history.steps, history.seconds = progress.steps, history.seconds + seconds
        history.outside = progress.outside / max(progress.steps, 1)
        if progress.mean_return is not None:
            curve = history.curve
            if curve and not passes_mark(curve[-1][0], progress.steps, self._plan, _CURVE_POINTS):
                curve.pop()
            curve.append([progress.steps, progress.mean_return])

    def _validate(self, ending: bool) -> None:
        policy, target = self._session.policy(), self._plan.target
        if self._best.corrects and target and target.traits.peers:  # This is then the run's end.
            self._session.disconnect()
        if played := self._best.validate(policy, is_last=ending):
            self._curves.note(_measures_of(played))

    def _finish(self, is_stopping: Callable[[], bool]) -> None:
        """Run the last stage. It saves nothing on its way, so a stopped one begins again."""

        def go_on(share: float) -> bool:
            self._options.watch_refinement(share)
            return not is_stopping()

        self._best.finish(self._session.policy(), self._folder / runs.INCIDENTS, go_on)
        if not self._best.must_finish:
            self.has_ended = True
            self._save()

    def _film(self) -> None:
        self._writer.wait()
        seed = validation_seed(self._plan.seed)
        if self.filmed_on and (gif := film(self.filmed_on, self._folder / runs.LAST, seed)):
            self.add_film(gif)

    def add_film(self, gif: bytes) -> None:
        self._curves.film(self._history.steps, gif)

    def _save(self) -> None:
        """Write the checkpoint, and then the policies and record, which can be rebuilt from it."""
        state: State = {"history": vars(self._history), "facts": self._facts, **self._best.state()}
        self._writer.wait()  # A checkpoint may be too large to hold two in memory.
        checkpoint = checkpoint_content(state | {"trainee": self._session.state()})
        self._saved_steps, last = self._history.steps, self._session.policy()
        best = self._best.policy(last)
        wiring = target.wiring() if (target := self._plan.target) else self._facts["wiring"]
        contents = {
            runs.CHECKPOINT: checkpoint,
            runs.LAST: runs.policy_content(last, wiring, self._facts[SEEN_UNTIL]),
            runs.BEST: runs.policy_content(best, wiring, self._facts[SEEN_UNTIL]),
            runs.RECORD: formats.RUN.as_json(self._record()),
        }
        self._writer.write({self._folder / name: each for name, each in contents.items()})

    def _record(self) -> dict[str, Any]:
        history = self._history
        return {
            **self._facts,
            **vars(history),
            **self._best.record(),
            "faults": self._session.faults.total() + (history.refinement or {}).get("faults", 0),
            "finished": history.steps >= self._plan.settings.steps and not self._best.must_finish,
            "scores": {},
        }


def _facts(plan: RunPlan, session: TrainingSession) -> dict[str, Any]:
    """Return the part of the run's record that training does not change."""
    target, algorithm, policy = plan.target, plan.algorithm, session.policy()
    libraries = ["stable-baselines3"] * (algorithm in STABLE) + ["torchrl"] * (algorithm in OFFLINE)
    facts = plan.as_record() | {
        "uses_target": target is not None,
        "versions": versions(*["torch"] * plan.uses_torch, *libraries),
        **runs.spaces_of(policy),
        "controller": policy.controller.digest if isinstance(policy, CorrectedPolicy) else None,
        "wiring": target and target.local_wiring(),
        SEEN_UNTIL: plan.seen,
        SEARCHED: plan.searched,
    }
    if not target:
        return {**facts, **session.source}
    if not target.allow_changed_task:
        subject = (
            f'"{plan.dataset}" was recorded with other signals or limits than {target.name} has'
        )
        remedy = "Record it again, or leave the TARGET out"
        require_alike(session.source.get("wiring"), target.wiring(), subject, remedy)
    return facts


def _measures_of(played: Validated) -> dict[str, float | None]:
    score = played.score
    return {
        "returns/validation": score.mean_return,
        "validation/length": score.mean_length,
        "validation/faults": score.faults,
        "validation/failed_limits": played.verdict.failed if played.verdict else None,
        **{f"validation/travel/{name}": each.travel for name, each in score.chatter.items()},
        **{f"validation/costs/{name}": mean for name, mean in score.costs.items()},
        **{f"validation/ends/{name}": share for name, share in score.ends.items()},
    }
