"""Searches the tolerances for the point at which each limit is strained most.

It is an evolution strategy for all limits at once: each round plays one batch of points around the
worst so far, with smaller steps than the round before. Metrics have jumps and plateaus, so there is
no gradient to follow. It may miss a failure that is confined to a tiny region.
"""

from collections.abc import Callable, Sequence

import numpy as np

from simduct.core.values import Floats
from simduct.learn.requirements.ranges import Range, values_at
from simduct.learn.requirements.trials import Trial

POPULATION = 256  # Points in a round.

_STEPS = 0.25, 0.15, 0.08, 0.04, 0.02, 0.01  # Of each range: one standard deviation a round.
_PARENTS = 4  # For each limit.
_CLEARLY = 1e-3  # Of a limit. A point that is worse by less is no news, unless it fails.


def worse_trials(
    ranges: Sequence[Range],
    known: Sequence[Trial],
    known_ratios: Floats,
    play: Callable[[Sequence[Trial]], Floats],
    random: np.random.Generator,
) -> list[Trial]:
    """Return for each limit the worst trial that is found, if it is worse than all `known` ones.

    `play` returns the ratio of each value to its limit, with a row for each trial. A new trial
    keeps its parent's seed, so that a difference between them is not one of noise.
    """
    low, high = np.array([[each.low, each.high] for each in ranges]).T
    trials, ratios = list(known), known_ratios

    def add(shares: Floats, seeds: Sequence[int]) -> Floats:
        rows = zip(values_at(ranges, shares).tolist(), seeds, strict=True)
        trials.extend(new := [Trial("search", tuple(values), seed) for values, seed in rows])
        return np.vstack([ratios, play(new)])

    ratios = add(random.random((POPULATION, len(ranges))), [known[0].seed] * POPULATION)
    for step in _STEPS:
        worst = np.argsort(-ratios, axis=0, kind="stable")[:_PARENTS]
        parents = [trials[k] for k in np.resize(worst, max(POPULATION, worst.size))]
        shares = (np.array([each.values for each in parents]) - low) / (high - low)
        # Moving only some of the parameters lets a point slide along an edge of the tolerances.
        moves = random.normal(0, step, shares.shape)
        draws = random.random(shares.shape)
        moves[(draws > 0.5) & (draws > draws.min(axis=1, keepdims=True))] = 0
        ratios = add(shares + moves, [each.seed for each in parents])
    now, before = ratios.max(axis=0), known_ratios.max(axis=0)
    worse = (now > before + _CLEARLY) | ((now > 1) & (before <= 1))
    return [trials[k] for k in dict.fromkeys(ratios.argmax(axis=0)[worse].tolist())]
