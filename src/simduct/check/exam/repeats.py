"""Checks that play an episode again: nothing but its seed and actions may decide it."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium

from simduct.check.exam.subject import Subject, Trial, first_difference
from simduct.check.exam.survey import RANDOM, Survey
from simduct.check.exam.witness import Seen
from simduct.core.model import runs_in_process
from simduct.envs.make import make_vec
from simduct.targets.simulated import SimulatedTarget
from simduct.workers.instances import Factory

CODES = ("seed", "reset-state", "shared-state")


def check_repeats(survey: Survey, factory: Factory) -> bool:
    """Whether an instance repeats its episodes. Each check needs the one before it to pass."""
    ledger, fresh = survey.ledger, survey.second
    if survey.facts.nondeterministic:
        ledger.skip(CODES, "it is registered as nondeterministic")
        return False
    with survey.guarded("repeating episodes", survey.seed, *CODES):
        # The same episodes in the same order, so that both have the same past.
        early = list(itertools.takewhile(lambda t: t.player == RANDOM and t.steps, survey.trials))
        if any(
            _parts(survey, "seed", "A new process", t, fresh.repeat(t))
            for t in survey.affordable(early)
        ):
            ledger.skip(CODES, "its seed does not reproduce")
            return False
        if _remembers(survey):
            ledger.skip(CODES, "it does not repeat its episodes")
            return False
        _check_company(survey, fresh, factory)
        return True
    return False


def _remembers(survey: Survey) -> bool:
    lasts = {trial.player: trial for trial in survey.of() if trial.seeded}
    for trial in survey.affordable([survey.trials[0], *lasts.values()]):
        if first_difference(trial, iter(again := list(survey.subject.repeat(trial)))):
            # Unless it is chance after all, which only this episode meets.
            with closing(survey.new_subject()) as one, closing(survey.new_subject()) as other:
                anew = Trial(trial.player, trial.seed, True, trial.actions, list(one.repeat(trial)))
                if _parts(survey, "seed", "A new process", anew, other.repeat(trial)):
                    return True
            return _parts(
                survey, "reset-state", "An instance with another past", trial, iter(again)
            )
    return False


def _check_company(survey: Survey, subject: Subject, factory: Factory) -> None:
    trial, target = survey.trials[0], survey.simulated
    other = Trial(RANDOM, survey.seed + 1)

    def interleaved() -> Iterator[Seen]:
        actions, neighbour = [*reversed(trial.actions)], iter(list[Seen]())
        for step, seen in enumerate(subject.repeat(trial)):
            yield seen
            if not step:
                subject.open(1, factory)
            if next(neighbour, None) is None:
                next(neighbour := subject.repeat(other, 1, actions))

    again = interleaved()
    if target and not runs_in_process(target.chosen):
        if not target.chosen.interface.shares_process:
            return  # Each simulator has a process of its own.
        subject.open(1, functools.partial(_Crowded, target))
        again = subject.repeat(trial, 1)
    _parts(survey, "shared-state", "An instance with a second one beside it", trial, again)


def _parts(survey: Survey, code: str, who: str, trial: Trial, again: Iterator[Seen]) -> bool:
    if found := first_difference(trial, again):
        step, how = found
        evidence = f"{who} got the same seed and actions. At {trial.moment(step)}, {how}."
        survey.ledger.add(code, evidence, trial.seed)
    return bool(found)


class _Crowded(gymnasium.Env[Any, Any]):
    """The first of two instances whose simulators share a worker."""

    def __init__(self, target: SimulatedTarget) -> None:
        self._envs = make_vec(target.problem, target.chosen, 2, workers=1, incidents=False)
        self.observation_space = self._envs.single_observation_space
        self.action_space = self._envs.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.action_space.seed(seed)
        return self._envs.reset(seed=seed)[0][0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions: Any = [action, self.action_space.sample()]
        observations, rewards, terminated, truncated, _ = self._envs.step(actions)
        return observations[0], rewards[0], terminated[0], truncated[0], {}

    def close(self) -> None:
        self._envs.close()
