"""Checks that the solver's step is short enough for halving it to change nothing."""

import functools
import time
from contextlib import suppress

import numpy as np

from simduct.check.exam.contract import FlawError
from simduct.check.exam.subject import Trial
from simduct.check.exam.survey import IDLE, SCRIPTED, Survey
from simduct.check.exam.witness import Seen
from simduct.core.model import Fusable, Refinable
from simduct.envs.make import make
from simduct.workers.instances import Factory

_EARLY = 50  # Steps. Later, an unstable or chaotic plant would part from itself whatever the step.
_GAP = 0.02  # Of a signal's range, as an RMS.
_CHANGED = 0.2  # Of the episodes.
_SECONDS = 4.0
_EACH, _STEPS = 4, 250  # The episodes of each way to play, and the most steps of one.


def check_solver(survey: Survey) -> None:
    target, ledger = survey.simulated, survey.ledger
    if not (
        target
        and isinstance(target.chosen, Refinable)
        and (halved := target.chosen.halved(target.task.period))
    ):
        ledger.skip(["solver-step"], "it has no solver step that simduct can change")
        return
    model, step = halved
    # Plain Python is through a few episodes before a second compilation would be.
    factory = functools.partial(
        make, target.problem, model, compile=not isinstance(model, Fusable), incidents=False
    )
    by_player = [
        [t for t in survey.trials if t.player == p and t.seeded and t.steps][:_EACH]
        for p in dict.fromkeys(t.player for t in survey.trials)
    ]
    trials = [each[k] for k in range(_EACH) for each in by_player if k < len(each)]
    pairs = _repeat(survey, factory, trials)
    if not pairs:
        ledger.skip(["solver-step"], "it fails with half the step too")
        return
    half = f"With a solver step of {step:g} s, half the model's,"
    blind = [(trial, again) for trial, again in pairs if trial.player not in (SCRIPTED, IDLE)]
    changed = [trial for trial, again in blind if _ends_otherwise(trial, again)]
    if changed and (len(changed) >= _CHANGED * len(blind) or any(t.broken for t in changed)):
        evidence = (
            f"{half} {len(changed)} of {len(blind)} episodes end otherwise under the same actions."
        )
        ledger.add("solver-step", evidence, changed[0].seed)
    for name in model.interface.measured:
        coarse, fine = (
            np.concatenate(
                [
                    [s.signals[name] for s in pair[side][: min(_EARLY, *map(len, pair))]]
                    for pair in ((t.steps, again) for t, again in pairs)
                ]
            )
            for side in (0, 1)
        )
        span = np.ptp(fine, axis=0)
        gap = np.max(
            np.sqrt(np.mean((coarse - fine) ** 2, axis=0)) / np.where(span > 0, span, np.inf)
        )
        if gap > _GAP:
            evidence = (
                f'{half} "{name}" differs by {gap:.1%} of its range in the first {_EARLY} steps.'
            )
            ledger.add("solver-step", evidence, survey.seed)


def _repeat(
    survey: Survey, factory: Factory, trials: list[Trial]
) -> list[tuple[Trial, list[Seen]]]:
    pairs, until = [], time.perf_counter() + _SECONDS * survey.effort
    subject = survey.subject
    with suppress(FlawError):
        subject.open(1, factory)
        for trial in trials:
            spare = trial.actions[-1:] * _slack(trial) * trial.terminated
            pairs.append((trial, list(subject.repeat(trial, 1, [*trial.actions, *spare][:_STEPS]))))
            if time.perf_counter() > until:
                break
    return pairs


def _slack(trial: Trial) -> int:
    """The steps by which the crossing of a limit may move."""
    return 2 + len(trial) // 10


def _ends_otherwise(trial: Trial, again: list[Seen]) -> bool:
    steps = len(again) - 1
    if trial.broken:
        return steps > len(trial)
    if again[-1].terminated:
        return steps < len(trial) - _slack(trial)
    return trial.terminated and steps >= len(trial) + _slack(trial)
