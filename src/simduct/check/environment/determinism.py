"""Checks that nothing but its seed and its actions decides an episode."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium

from simduct.check.environment.context import RANDOM, CheckContext
from simduct.check.environment.probe_client import ProbeClient, ProbedEpisode, first_difference
from simduct.check.environment.probe_env import StepRecord
from simduct.core.model import runs_in_process
from simduct.envs.make import make_vec
from simduct.targets.simulated import SimulatedTarget
from simduct.workers.instances import Factory

CODES = ("seed", "reset-state", "shared-state")


def check_determinism(context: CheckContext, factory: Factory) -> bool:
    """Report "seed", "reset-state" or "shared-state", and return whether episodes repeat.

    Each of the three checks runs only if the one before it has passed.
    """
    findings, second_probe = context.findings, context.second
    if context.properties.nondeterministic:
        findings.skip(CODES, "it is registered as nondeterministic")
        return False
    with context.guarded("repeating episodes", context.seed, *CODES):
        # The same episodes in the same order, so that both have the same past.
        early = list(
            itertools.takewhile(lambda t: t.player == RANDOM and t.steps, context.episodes)
        )
        if any(
            _report_difference(context, "seed", "A new process", t, second_probe.repeat(t))
            for t in context.affordable(early)
        ):
            findings.skip(CODES, "its seed does not reproduce")
            return False
        if _depends_on_past(context):
            findings.skip(CODES, "it does not repeat its episodes")
            return False
        _check_shared_state(context, second_probe, factory)
        return True
    return False


def _depends_on_past(context: CheckContext) -> bool:
    """Return whether an episode comes out differently on a used instance, and report why."""
    lasts = {episode.player: episode for episode in context.played() if episode.seeded}
    for episode in context.affordable([context.episodes[0], *lasts.values()]):
        if first_difference(episode, iter(again := list(context.probe.repeat(episode)))):
            # Two new processes show whether it is unseeded randomness that only this episode meets.
            with closing(context.new_probe()) as one, closing(context.new_probe()) as other:
                anew = ProbedEpisode(
                    episode.player, episode.seed, True, episode.actions, list(one.repeat(episode))
                )
                if _report_difference(
                    context, "seed", "A new process", anew, other.repeat(episode)
                ):
                    return True
            return _report_difference(
                context, "reset-state", "An instance with another past", episode, iter(again)
            )
    return False


def _check_shared_state(context: CheckContext, probe: ProbeClient, factory: Factory) -> None:
    """Report "shared-state" if a second instance in the same process changes an episode."""
    episode, target = context.episodes[0], context.simulated
    other = ProbedEpisode(RANDOM, context.seed + 1)

    def interleaved() -> Iterator[StepRecord]:
        actions, neighbour = [*reversed(episode.actions)], iter(list[StepRecord]())
        for step, record in enumerate(probe.repeat(episode)):
            yield record
            if not step:
                probe.open(1, factory)
            if next(neighbour, None) is None:
                next(neighbour := probe.repeat(other, 1, actions))

    again = interleaved()
    if target and not runs_in_process(target.chosen):
        if not target.chosen.interface.shares_process:
            return  # Each simulator has a process of its own.
        probe.open(1, functools.partial(_SharedWorkerEnv, target))
        again = probe.repeat(episode, 1)
    _report_difference(
        context, "shared-state", "An instance with a second one beside it", episode, again
    )


def _report_difference(
    context: CheckContext, code: str, who: str, episode: ProbedEpisode, again: Iterator[StepRecord]
) -> bool:
    """Report `code` if the repeat `again` differs from the episode, and return whether it does."""
    if found := first_difference(episode, again):
        step, how = found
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
