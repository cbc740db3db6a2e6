"""Finishes a distilled policy with the refinement that its teacher had.

A refined policy's weights nearly cancel, so a small error of imitation brings back its offset or
its oscillation. Following the return through the simulator removes them again.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from simduct.core.errors import SimductError, log
from simduct.core.preset import Preset
from simduct.learn.algorithms.settings import changed
from simduct.learn.evaluation.chatter import more_restless
from simduct.learn.evaluation.scoring import Evaluator, Score
from simduct.learn.export.effort import Effort
from simduct.learn.refinement.refiner import Refiner, Window, trips_among, worth_validating
from simduct.learn.requirements.judge import Judge, Verdict
from simduct.learn.requirements.points import starting_at
from simduct.learn.requirements.ranges import Point
from simduct.learn.seeds import refinement_seed, validation_seed
from simduct.policy.policy import Policy
from simduct.targets.simulated import SimulatedTarget
from simduct.targets.target import Target

_SEED = 0
_UPDATES = 300, 1000  # The least and the most. Between them, as many as the teacher had.


def refinement_settings(record: Mapping[str, Any]) -> Preset | None:
    """Return a run's settings if it kept its refined policy.

    Any other policy may be meant to do something else than raise the return, such as keep a budget.
    """
    if not (record.get("refinement") or {}).get("kept"):
        return None
    preset = changed(Preset(), record["settings"])
    assert isinstance(preset, Preset)
    return preset


def judge_for(target: Target) -> Judge | None:
    """Return a judge of the target's requirements, if it has some that are quick to test."""
    if isinstance(target, SimulatedTarget) and target.traits.cheap and target.problem.requirements:
        try:
            return Judge(target, _SEED)
        except SimductError as error:  # A surrogate, for one, may lack a signal that a case names.
            log.warning("simduct: the requirements cannot be tested on this model. %s", error)
    return None


def finish(
    student: Policy,
    teacher: Policy,
    target: Target,
    preset: Preset,
    effort: Effort,
    judge: Judge | None,
) -> Policy:
    """Return whichever of the student and its refinements does best in validation."""
    if not (isinstance(target, SimulatedTarget) and target.traits.cheap):
        return student
    episodes, seed = effort.validation_episodes, validation_seed(_SEED)
    with closing(Evaluator(target, episodes, seed, True, chatter=True)) as evaluator:

        def validated(policy: Policy) -> tuple[Policy, Score, Verdict | None]:
            return policy, evaluator.learned(policy).score, judge.learned(policy) if judge else None

        wanted, candidates = evaluator.learned(teacher).score, [validated(student)]
        *_, verdict = candidates[0]
        trips = trips_among(wanted.ends)
        failing = verdict.points if verdict else []
        candidates += map(validated, _refinements(student, target, preset, trips, failing))
    return max(candidates, key=lambda each: _rank(each[1], each[2], wanted))[0]


def _rank(score: Score, verdict: Verdict | None, teacher: Score) -> tuple[float, ...]:
    """Return a key that puts few faults first, then requirements, then calm, and then return."""
    is_calm = not more_restless(score.chatter, teacher.chatter)
    mean = -math.inf if score.mean_return is None else score.mean_return
    return -score.faults, -verdict.failed if verdict else 0, is_calm, mean


def _refinements(
    student: Policy,
    target: SimulatedTarget,
    preset: Preset,
    trips: Sequence[str],
    failing: Sequence[Point],
) -> Iterator[Policy]:
    """Yield the policy at several times near the end of its refinement."""
    window = Window.of(preset.discount)
    updates = int(np.clip(preset.refinement * preset.steps / math.prod(window), *_UPDATES))
    marks = worth_validating(updates)
    seed = refinement_seed(_SEED)
    with closing(starting_at(target, failing).make(window.instances, True)) as envs:
        try:
            refiner = Refiner(envs, student, preset, updates, seed, trips, is_precise=True)
            for update in range(1, updates + 1):
                refiner.update()
                if update in marks:
                    yield refiner.policy()
        except SimductError as error:  # The student is still a policy, and the report judges it.
            log.warning("simduct: the smaller network could not be refined. %s", error)
