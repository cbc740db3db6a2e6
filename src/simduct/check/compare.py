"""Runs one task on two models, and measures how far they agree."""

import itertools
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from simduct.check.clock import clock_rate
from simduct.core.errors import FaultError, InputError, quietly, require_count
from simduct.core.model import Fusable
from simduct.core.values import Floats
from simduct.envs.episodes import Episode, Play, first_episodes
from simduct.envs.vector import VectorEnv
from simduct.kernel.binding import Binding
from simduct.learn.evaluation.scoring import LONGEST_ENDLESS_EPISODE
from simduct.learn.excitation import Excitation
from simduct.learn.players import choose_guide, choose_player
from simduct.learn.seeds import evaluation_seed
from simduct.targets.simulated import SimulatedTarget

MOST_EPISODES = 1000

_WIDE = 4096  # Instances, at which a compiled model is timed.
_TIMED = 0.5  # s
_LATE = 0.1  # The share of an episode by which its end may come later on the other model.
_LEAST_LATE = 2  # Steps.


@dataclass(frozen=True)
class Gap:
    """One signal's difference, as shares of the range that the first model covered.

    Attributes:
        parted: The episodes in which it passed the tolerance.
        parts_at: The median time at which it did so in those, in seconds.
    """

    rms: float
    worst: float
    range: float
    unit: str | None
    parted: int
    parts_at: float | None


@dataclass(frozen=True)
class Parting:
    """The earliest step at which a signal passed the tolerance, and its two values there."""

    signal: str
    seed: int
    step: int
    time: float
    values: tuple[float, float]


@dataclass(frozen=True)
class Endings:
    """An episode that ended in another way on the second model, or at a much different step."""

    seed: int
    kinds: tuple[str, str]
    lengths: tuple[int, int]


@dataclass(frozen=True)
class Side:
    """How one model did. `outside` is the share of steps outside its region.

    It has no `steps_per_second` if it faults too often to be timed, or follows the wall clock.
    """

    model: str
    mean_return: float | None
    mean_length: float
    faults: int
    outside: float
    steps_per_second: float | None
    instances: int


@dataclass(frozen=True)
class Comparison:
    """`return_gap` is the second's mean return less the first's, over the same episodes.

    They agree if they fault in the same episodes, and neither a signal's RMS gap nor the share
    of episodes in `endings` passes the tolerance.
    """

    agree: bool
    gaps: dict[str, Gap]
    parting: Parting | None
    endings: list[Endings]
    return_gap: float | None
    clock_rate: float | None
    sides: tuple[Side, Side]


Pair = tuple[Episode, Episode]


def compare(
    first: SimulatedTarget,
    second: SimulatedTarget,
    policy: str | None,
    episodes: int,
    seed: int,
    tolerance: float,
) -> tuple[Comparison, list[Pair]]:
    """Both play `policy`. Without one, the second gets the actions that the first was given."""
    episodes = require_count("The number of episodes", episodes, MOST_EPISODES)
    targets, first_seed, task = (first, second), evaluation_seed(seed), first.task
    one, other = (Binding(task, target.chosen) for target in targets)
    names = [name for name in one.interface.measured if name in other.interface.outputs]
    names = [name for name in names if one.slots[name].shape == other.slots[name].shape]
    if not names:
        raise InputError("The two models have no output in common.")
    if first.traits.peers and first.model == second.model:
        raise InputError("A peer on a wire serves one environment, so it cannot meet itself.")
    for target in targets if policy in (None, "", "random") else ():
        target.require_exploration("comparing it", 'Give --policy a run or "scripted"')
    with ExitStack() as stack:
        count = min(episodes, first.traits.widest, second.traits.widest)
        batches = [stack.enter_context(closing(t.make(count, details=True))) for t in targets]
        seeds = range(first_seed, first_seed + episodes, count)
        pairs = [pair for s in seeds for pair in _play(first, batches, policy, s)][:episodes]
        sides = [
            _side(target, envs, played)
            for target, envs, played in zip(targets, batches, zip(*pairs, strict=True), strict=True)
        ]

    gaps, partings = {}, []
    for name in names:
        span = np.ptp(np.concatenate([played.signals[name] for played, _ in pairs]), axis=0)
        shares = [_shares(pair, name, span) for pair in pairs]
        steps = {
            k: int(np.argmax(s > tolerance)) for k, s in enumerate(shares) if s.max() > tolerance
        }
        everything = np.concatenate(shares)
        rms, when = float(np.sqrt(np.mean(everything**2))), [*steps.values()]
        at = float(np.median(when)) * task.period if when else None
        gaps[name] = Gap(
            rms, float(everything.max()), float(span.max()), one.slots[name].unit, len(steps), at
        )
        for k, step in steps.items():
            a, b = (np.ravel(played.signals[name][step]) for played in pairs[k])
            element = np.abs(a - b).argmax()
            values = float(a[element]), float(b[element])
            partings.append(Parting(name, first_seed + k, step, step * task.period, values))

    endings = [
        Endings(first_seed + k, (a.ending, b.ending), (len(a), len(b)))
        for k, (a, b) in enumerate(pairs)
        if not _end_alike(a, b)
    ]
    close = max(len(endings) / episodes, *(gap.rms for gap in gaps.values())) <= tolerance
    sound = [(a, b) for a, b in pairs if not (a.faulted or b.faulted)]
    # With the same actions, those of the first run out where its episode ends.
    returns = [b.rewards[: len(b) if policy else len(a)].sum() - a.rewards.sum() for a, b in sound]
    played = [episode for episode, _ in pairs]
    comparison = Comparison(
        agree=close and all(a.faulted == b.faulted for a, b in pairs),
        gaps=gaps,
        parting=min(partings, key=lambda parting: parting.step, default=None),
        endings=endings,
        return_gap=float(np.mean(returns)) if sound else None,
        clock_rate=clock_rate(first, second, played, names, first_seed)
        if partings or endings
        else None,
        sides=(sides[0], sides[1]),
    )
    return comparison, pairs


def _play(
    target: SimulatedTarget, batches: Sequence[VectorEnv], policy: str | None, seed: int
) -> list[Pair]:
    longest = target.task.horizon or LONGEST_ENDLESS_EPISODE

    def run(envs: VectorEnv, player: Play) -> list[Episode]:
        return first_episodes(envs, player, seed, longest)

    if policy:
        ones, others = (run(envs, choose_player(target, policy, envs, seed)) for envs in batches)
        return list(zip(ones, others, strict=True))
    excitation = Excitation(batches[0], choose_guide(target, None, batches[0]), seed)
    ones = run(batches[0], excitation)
    steps, spare = itertools.count(), batches[0].action_space.sample()

    def action(index: int, step: int) -> Any:
        """Past an end condition the last is held, as the second may be just about to meet it."""
        one = ones[index]
        if step < len(one) or one.ending == "terminated":
            return one.actions[min(step, len(one) - 1)]
        return spare[index]

    def repeat(_: Any) -> Any:
        step = next(steps)
        return [action(index, step) for index in range(len(ones))]

    more = [_leeway(e) if e.ending == "terminated" else e.faulted for e in ones]
    others = first_episodes(batches[1], repeat, seed, np.add([*map(len, ones)], more))
    return list(zip(ones, others, strict=True))


def _leeway(episode: Episode) -> int:
    return max(round(_LATE * len(episode)), _LEAST_LATE)


def _end_alike(one: Episode, other: Episode) -> bool:
    same = one.ending == other.ending or (one.faulted and other.faulted)
    return same and abs(len(one) - len(other)) <= _leeway(one)


def _shares(pair: Pair, name: str, span: Floats) -> Floats:
    """The largest gap of any element, at each step that both took."""
    count = min(map(len, pair)) + 1
    one, other = (episode.signals[name][:count] for episode in pair)
    size = np.where(span > 0, span, np.maximum(np.abs(one[0]), 1e-12))
    return np.asarray((np.abs(one - other) / size).reshape(count, -1).max(axis=1))


def _side(target: SimulatedTarget, envs: VectorEnv, played: Sequence[Episode]) -> Side:
    returns = [episode.rewards.sum() for episode in played if not episode.faulted]
    steps = sum(map(len, played))
    # Timing repeats actions without feedback, and a real machine's rate is only its period.
    rate, timed = None, not target.traits.wall_clock
    with ExitStack() as stack, quietly(), suppress(FaultError):
        if isinstance(target.chosen, Fusable):
            envs = stack.enter_context(closing(target.make(_WIDE, False)))
        rate = _rate(envs, max(played, key=len)) if returns and timed else None
    return Side(
        model=target.model or "",
        mean_return=float(np.mean(returns)) if returns else None,
        mean_length=steps / len(played),
        faults=len(played) - len(returns),
        outside=sum(int(episode.outside.sum()) for episode in played) / max(steps, 1),
        steps_per_second=rate,
        instances=envs.num_envs,
    )


def _rate(envs: VectorEnv, episode: Episode) -> float:
    """Steps a second with the actions of `episode`, and without the cost of keeping signals."""
    envs.reset(seed=0)
    actions = episode.actions if len(episode) else envs.action_space.sample()
    batches = [np.repeat(action[None], envs.num_envs, axis=0) for action in actions[:64]]
    steps, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < _TIMED:
        envs.step(batches[steps % len(batches)])
        steps += 1
    return steps * envs.num_envs / seconds
