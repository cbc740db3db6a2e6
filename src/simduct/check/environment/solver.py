"""Checks that the solver's step is short enough for halving it to change nothing."""

import functools
from contextlib import suppress

import numpy as np

from simduct.check.environment.context import IDLE, SCRIPTED, CheckContext
from simduct.check.environment.contract import FlawError
from simduct.check.environment.probe_client import ProbedEpisode
from simduct.check.environment.probe_env import StepRecord
from simduct.core.model import Fusable, Refinable
from simduct.envs.make import make
from simduct.workers.instances import Factory

_EARLY = 50  # Steps. Later, an unstable or chaotic plant would part from itself whatever the step.
_GAP = 0.02  # The allowed RMS difference, as a share of a signal's range.
_CHANGED = 0.2  # The share of episodes that must end differently for a finding.
_SECONDS = 4.0
_EACH, _STEPS = 4, 250  # The episodes of each way to play, and the most steps of one.


def check_solver(context: CheckContext) -> None:
    """Report "solver-step" if halving the step changes the early signals or how episodes end."""
    target, findings = context.simulated, context.findings
    if not (
        target
        and isinstance(target.chosen, Refinable)
        and (halved := target.chosen.halved(target.task.period))
    ):
        findings.skip(["solver-step"], "it has no solver step that simduct can change")
        return
    model, step = halved
    # Plain Python finishes a few episodes sooner than a second compilation would.
    factory = functools.partial(
        make, target.problem, model, compile=not isinstance(model, Fusable), incidents=False
    )
    by_player = [
        [t for t in context.episodes if t.player == p and t.seeded and t.steps][:_EACH]
        for p in dict.fromkeys(t.player for t in context.episodes)
    ]
    episodes = [each[k] for k in range(_EACH) for each in by_player if k < len(each)]
    pairs = _repeat(context, factory, episodes)
    if not pairs:
        findings.skip(["solver-step"], "it fails with half the step too")
        return
    half = f"With a solver step of {step:g} s, half the model's,"
    open_loop = [pair for pair in pairs if pair[0].player not in (SCRIPTED, IDLE)]
    changed = [episode for episode, again in open_loop if _ends_otherwise(episode, again)]
    if changed and (len(changed) >= _CHANGED * len(open_loop) or any(t.broken for t in changed)):
        evidence = (
            f"{half} {len(changed)} of {len(open_loop)} episodes end otherwise "
            "under the same actions."
        )
        findings.add("solver-step", evidence, changed[0].seed)
    early = [both for t, again in pairs for both in zip(t.steps[:_EARLY], again, strict=False)]
    for name in model.interface.measured:
        coarse, fine = (np.array([both[side].signals[name] for both in early]) for side in (0, 1))
        rms, span = np.sqrt(np.mean((coarse - fine) ** 2, axis=0)), np.ptp(fine, axis=0)
        if (gap := np.max(rms / np.where(span > 0, span, np.inf))) > _GAP:
            evidence = (
                f'{half} "{name}" differs by {gap:.1%} of its range in the first {_EARLY} steps.'
            )
            findings.add("solver-step", evidence)


def _repeat(
    context: CheckContext, factory: Factory, episodes: list[ProbedEpisode]
) -> list[tuple[ProbedEpisode, list[StepRecord]]]:
    """Play the episodes on the finer model, and pair each with its repeat, until time runs out."""
    pairs, expired = [], context.timer(_SECONDS)
    with suppress(FlawError):
        context.probe.open(1, factory)
        for episode in episodes:
            spare = episode.actions[-1:] * _slack(episode) * episode.terminated
            actions = [*episode.actions, *spare][:_STEPS]
            pairs.append((episode, list(context.probe.repeat(episode, 1, actions))))
            if expired():
                break
    return pairs


def _slack(episode: ProbedEpisode) -> int:
    """Return by how many steps an episode's termination may move without counting as a change."""
    return 2 + len(episode) // 10


def _ends_otherwise(episode: ProbedEpisode, again: list[StepRecord]) -> bool:
    steps = len(again) - 1
    if episode.broken:
        return steps > len(episode)
    if again[-1].terminated:
        return steps < len(episode) - _slack(episode)
    return episode.terminated and steps >= len(episode) + _slack(episode)
