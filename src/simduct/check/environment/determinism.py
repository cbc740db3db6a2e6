"""Checks that nothing but its seed and its actions decides an episode."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import gymnasium

from simduct.check.environment.context import RANDOM, CheckContext
from simduct.check.environment.probe_client import ProbedEpisode, first_difference
from simduct.check.environment.probe_env import StepRecord
from simduct.core.model import runs_in_process
from simduct.envs.make import make_vec
from simduct.targets.simulated import SimulatedTarget

_REPEATED_BY = {
    "seed": "A new process",
    "reset-state": "An instance with another past",
    "shared-state": "An instance with a second one beside it",
}
CODES = tuple(_REPEATED_BY)


def check_determinism(context: CheckContext) -> bool:
    """Report "seed", "reset-state" or "shared-state", and return whether episodes repeat.

    Each of the three checks runs only if the one before it has passed.
    """
    findings = context.findings
    if context.properties.nondeterministic:
        findings.skip(CODES, "it is registered as nondeterministic")
        return False
    with context.guarded("repeating episodes", *CODES):
        # The same episodes in the same order, so that both processes have the same past.
        early = itertools.takewhile(lambda t: t.player == RANDOM and t.steps, context.episodes)
        if any(
            _differs(context, "seed", episode, context.second.repeat(episode))
            for episode in context.affordable(list(early))
        ):
            findings.skip(CODES, "its seed does not reproduce")
            return False
        if _depends_on_past(context):
            findings.skip(CODES, "it does not repeat its episodes")
            return False
        _check_shared_state(context)
        return True
    return False


def _depends_on_past(context: CheckContext) -> bool:
    """Return whether an episode comes out differently on a used instance, and report why."""
    lasts = {episode.player: episode for episode in context.played() if episode.seeded}
    for episode in context.affordable([context.episodes[0], *lasts.values()]):
        if first_difference(episode, again := list(context.probe.repeat(episode))):
            # Two new processes show whether it is unseeded randomness that only this episode meets.
            with closing(context.new_probe()) as one, closing(context.new_probe()) as other:
                anew = dataclasses.replace(episode, steps=list(one.repeat(episode)))
                if _differs(context, "seed", anew, other.repeat(episode)):
                    return True
            return _differs(context, "reset-state", episode, again)
    return False


def _check_shared_state(context: CheckContext) -> None:
    """Report "shared-state" if a second instance in the same process changes an episode."""
    episode, target, probe = context.episodes[0], context.simulated, context.second
    other = ProbedEpisode(RANDOM, context.seed + 1)

    def interleaved() -> Iterator[StepRecord]:
        actions, neighbour = [*reversed(episode.actions)], iter(list[StepRecord]())
        for step, record in enumerate(probe.repeat(episode)):
            yield record
            if not step:
                probe.open(1, context.factory)
            if next(neighbour, None) is None:
                next(neighbour := probe.repeat(other, 1, actions))

    again = interleaved()
    if target and not runs_in_process(target.chosen):
        if not target.chosen.interface.shares_process:
            return  # Each simulator has a process of its own.
        probe.open(1, functools.partial(_SharedWorkerEnv, target))
        again = probe.repeat(episode, 1)
    _differs(context, "shared-state", episode, again)


def _differs(
    context: CheckContext, code: str, episode: ProbedEpisode, again: Iterable[StepRecord]
) -> bool:
    """Report `code` if the repeat `again` differs from the episode, and return whether it does."""
    if found := first_difference(episode, again):
        (step, how), who = found, _REPEATED_BY[code]
        evidence = f"{who} got the same seed and actions. At {episode.moment(step)}, {how}."
        context.findings.add(code, evidence, episode.seed)
    return bool(found)


class _SharedWorkerEnv(gymnasium.Env[Any, Any]):
    """An environment that shows the first of two instances whose simulators share a worker."""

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
