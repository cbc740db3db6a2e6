"""Runs every check on a target."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from simduct.check.exam import costs, frames, observations, repeats, rewards
from simduct.check.exam.actions import check_actions
from simduct.check.exam.contract import FlawError
from simduct.check.exam.findings import REMEDIES, Finding, Ledger, require_waivable
from simduct.check.exam.meaning import check_meaning
from simduct.check.exam.solver import check_solver
from simduct.check.exam.subject import Subject
from simduct.check.exam.survey import RANDOM, SCRIPTED, Survey, play_all
from simduct.core.errors import InputError, require_count
from simduct.core.model import runs_in_process
from simduct.core.values import TIME, require_seconds
from simduct.draw.shapes import Pixels
from simduct.draw.stage import Stage
from simduct.envs.batch.incidents import RAISED
from simduct.kernel.binding import Binding
from simduct.targets.simulated import SimulatedTarget
from simduct.targets.target import Target
from simduct.view.snapshots import REWARD, StepSnapshot, foreign_signals
from simduct.workers.instances import Factory
from simduct.workers.supervision import Supervision

STEP_TIMEOUT = 10.0  # s

# NumPy's `errstate` stands around the loop.
_FOLDERS = "|".join(re.escape(str(p)) for p in (Path(__file__).parents[2], *np.__path__))
_OUR_FRAMES = re.compile(rf'(?m)^  File "(?:{_FOLDERS}|<simduct).*\n(?:    .*\n)*')
_WHILE_PLAYING = ("api", "space", "crash", "hang", "non-finite", "aliasing")


@dataclass(frozen=True)
class Examination:
    """Errors come before warnings. `waived` holds each waived finding with its reason.

    Attributes:
        returns: The mean of each way to play, over its episodes that were played to their end.
        episode: One to look at, and its heading.
    """

    findings: list[Finding]
    waived: list[tuple[Finding, str]]
    skipped: dict[str, str]
    passed: list[str]
    step_seconds: float | None = None
    reset_seconds: float | None = None
    returns: Mapping[str, float | None] | None = None
    episode: tuple[str, Stage, list[StepSnapshot]] | None = None


def examine(
    target: Target,
    seed: int = 0,
    effort: float = 1.0,
    step_timeout: float = STEP_TIMEOUT,
    waived: Mapping[str, str] | None = None,
    watch: Callable[[str], None] = lambda _: None,
) -> Examination:
    """Episodes have the seeds from `seed` on. `watch` hears each stage as it begins."""
    require_count("The seed", seed, 2**31 - 10**6, least=0)
    require_seconds("step_timeout", step_timeout)
    simulated = target if isinstance(target, SimulatedTarget) else None
    waived = {**(simulated.problem.waived if simulated else {}), **(waived or {})}
    require_waivable(waived)
    if target.traits.peers:
        raise InputError(
            "A check opens several environments at once, and a peer on a wire serves only one. "
            "Check the task on another model, and this one with simduct.check_model."
        )
    factory, patience = (
        _simulated_factory(simulated, step_timeout)
        if simulated
        else (_plain_factory(target), step_timeout)
    )
    supervision = Supervision(
        step_timeout=patience,
        reset_timeout=2 * patience,
        start_timeout=max(120, patience),
        close_timeout=1,
        terse=True,
    )
    ours = target.has_signals
    new_subject, ledger = functools.partial(Subject, factory, supervision, ours=ours), Ledger()
    with closing(new_subject()) as subject, closing(new_subject()) as second:
        watch("Starting")
        try:
            facts = subject.open()
        except FlawError as flaw:
            ledger.add(flaw.args[0], flaw.args[1], seed)
            ledger.skip(REMEDIES, "it cannot be made")
            return Examination(*_sorted(ledger, waived))
        survey = Survey(target, facts, new_subject, subject, second, ledger, seed, effort)
        drawn = _run(survey, factory, watch)
    returns = {player: rewards.mean_return(survey, player) for player in survey.players}
    timings = costs.timings(survey)
    return Examination(*_sorted(ledger, waived), *timings, returns, _episode(survey, drawn))


def _run(survey: Survey, factory: Factory, watch: Callable[[str], None]) -> dict[int, Pixels]:
    ledger = survey.ledger
    watch("Playing episodes")
    play_all(survey)
    _trace_exception(survey, factory)
    fatal = {"hang", "api"} & ledger.found.keys()
    if fatal or not survey.of(RANDOM):
        if not fatal:
            check_solver(survey)
        reason = f'it met the error "{min(fatal)}"' if fatal else "no random step succeeds"
        ledger.skip(set(REMEDIES) - set(() if fatal else _WHILE_PLAYING), reason)
        return {}
    for check in (
        costs.check_clock,
        costs.check_resets,
        observations.check_observations,
        rewards.check_time_limit,
        rewards.check_early_end,
        rewards.check_idle,
        rewards.check_sizes,
        rewards.check_terms,
    ):
        check(survey)
    _check_look_ahead(survey)
    watch("Repeating them")
    if repeatable := repeats.check_repeats(survey, factory):
        check_actions(survey)
        check_solver(survey)
    else:
        ledger.skip(["dead-action", "solver-step"], "it does not repeat its episodes")
    check_meaning(survey, factory)
    watch("Rendering")
    drawn = frames.check_frames(survey, factory, repeatable)
    watch("Weighing its memory")
    costs.check_memory(survey)
    return drawn


def _check_look_ahead(survey: Survey) -> None:
    """Search a live task's events. That calls its features here, so they must not have crashed."""
    search, ledger = survey.target.look_ahead_search(), survey.ledger
    if not search or "crash" in ledger.found:
        reason = 'it met the error "crash"' if search else "it is no live task"
        ledger.skip(["mixed-events", "look-ahead"], reason)
        return
    found, skipped = search()
    for code, evidence in found.items():
        ledger.add(code, evidence, survey.seed)
    for code, reason in skipped.items():
        ledger.skip([code], reason)


def _trace_exception(survey: Survey, factory: Factory) -> None:
    """Compiled code does not say where it raised, so that episode is played as plain Python."""
    if not (found := survey.ledger.found.get("crash")) or RAISED not in found.evidence:
        return
    trial = next((t for t in survey.trials if t.broken and t.seeded), None)
    try:
        with closing(survey.subject) as subject:
            subject.open(1, functools.partial(factory, compile=False))  # type: ignore[call-arg]
            for _ in subject.repeat(trial, 1, trial.actions) if trial else ():
                pass
    except FlawError as flaw:
        evidence = found.evidence.replace(RAISED, _OUR_FRAMES.sub("", flaw.args[1]))
        survey.ledger.found["crash"] = dataclasses.replace(found, evidence=evidence)


def _plain_factory(target: Target) -> Factory:
    """Return the factory for an instance of a target that is not a simulated task."""
    target.check_data()  # Bad data is no finding.
    factory = target.env_factory()
    if isinstance(factory, functools.partial) and factory.func is gymnasium.make:
        return functools.partial(factory, disable_env_checker=True)  # It would hide the cause.
    return factory


def _simulated_factory(target: SimulatedTarget, step_timeout: float) -> tuple[Factory, float]:
    """Return the factory for an instance, and the seconds that one of its steps may take."""
    task, model = target.task, target.chosen
    binding = Binding(task, model)  # Bad input is no finding.
    if task.scene:
        task.scene.reads([*binding.slots, TIME])
    if model.interface.wall_clock:
        raise InputError(
            "This model follows the wall clock, so it may be a real device, and a check plays "
            "extreme actions. Check the task on another model."
        )
    options: dict[str, Any] = {"details": True, "incidents": False, "fault_limit": 2}
    factory = functools.partial(target.env_factory(), **options)
    if runs_in_process(model):
        return factory, step_timeout
    # Its simulator has a worker of its own, whose deadline must pass first.
    limits = {"step_timeout": step_timeout, "reset_timeout": 2 * step_timeout}
    return functools.partial(factory, **limits), 3 * step_timeout + 30


def _sorted(
    ledger: Ledger, waived: Mapping[str, str]
) -> tuple[list[Finding], list[tuple[Finding, str]], dict[str, str], list[str]]:
    found = [ledger.found[code] for code in REMEDIES if code in ledger.found]
    return (
        [finding for finding in found if finding.code not in waived],
        [(finding, waived[finding.code]) for finding in found if finding.code in waived],
        {code: ledger.skipped[code] for code in REMEDIES if code in ledger.skipped},
        [code for code in REMEDIES if code not in ledger.found and code not in ledger.skipped],
    )


def _episode(
    survey: Survey, drawn: Mapping[int, Pixels]
) -> tuple[str, Stage, list[StepSnapshot]] | None:
    """One that broke, or else the scripted controller's, or else a random one."""
    if not (trials := survey.of()):
        return None
    trial = ([t for t in trials if t.broken] or survey.of(SCRIPTED) or trials)[0]
    stage = survey.target.stage(*survey.facts[:3], survey.facts.horizon)
    shots = []
    for step, seen in enumerate(trial.steps):
        action = trial.actions[step - 1] if step else None
        signals = seen.signals | {TIME: step * (stage.period or 1)}
        shots.append(
            StepSnapshot(
                step,
                signals if seen.signals else foreign_signals(seen.observation, action),
                (seen.terms or {REWARD: seen.reward}) if step else {},
                "terminated" if seen.terminated else "truncated" * seen.truncated,
                frame=drawn.get(step) if trial is trials[0] else None,
            )
        )
    return f"The episode of seed {trial.seed}, under {trial.player} play", stage, shots
