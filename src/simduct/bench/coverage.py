"""How often the interval of a live task's score holds a return that is known."""

import functools
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

import simduct as sd
from simduct import live
from simduct.bench.timing import Figure
from simduct.core.values import Floats
from simduct.learn.evaluation.intervals import interval_of_mean
from simduct.learn.evaluation.scoring import Evaluator
from simduct.learn.seeds import evaluation_seed
from simduct.live.scenario import LiveTarget

HORIZON = 50
MEAN = 0.1  # Of a step's reward.
TRIALS = 400

Noise = Callable[[np.random.Generator, int], Floats]
"""A function that draws noise of mean 0 for so many steps: one number a step, or one a key."""


def _independent(random: np.random.Generator, count: int) -> Floats:
    return random.normal(size=count)


def _lasting(memory: int, random: np.random.Generator, count: int) -> Floats:
    """Return autoregressive noise whose correlation falls to 1/e in `memory` steps."""
    weights = np.exp(-np.arange(10 * memory) / memory)
    return np.convolve(random.normal(size=count + len(weights) - 1), weights, "valid")


def _shared(random: np.random.Generator, count: int) -> Floats:
    return random.normal(size=(count, 1)) + random.normal(size=(count, 20))


class Case(NamedTuple):
    """The noise on a reward of known mean, and the held-out period's length in episodes."""

    noise: Noise
    episodes: int


CASES = {
    "independent rewards": Case(_independent, 20),
    "luck that lasts a fifth of an episode": Case(functools.partial(_lasting, HORIZON // 5), 20),
    "luck that lasts an episode": Case(functools.partial(_lasting, HORIZON), 20),
    "heavy tails": Case(lambda random, count: random.standard_t(2.5, count), 20),
    "rare large gains": Case(lambda random, count: random.lognormal(0, 2, count) - np.e**2, 20),
    "20 keys with a common shock": Case(_shared, 10),
    "a period of four episodes": Case(_independent, 4),
    "four episodes, and luck that lasts one": Case(functools.partial(_lasting, HORIZON), 4),
}


class Coverage(NamedTuple):
    """The shares of trials in which an interval held the true mean return."""

    by_blocks: float
    by_episodes: float


def _task(case: Case, seed: int) -> live.Task:
    def generate(_: int) -> dict[str, dict[str, Any]]:
        count = case.episodes * HORIZON + 1
        gains = MEAN + case.noise(np.random.default_rng(seed), count).reshape(count, -1)
        times, keys = np.indices(gains.shape).reshape(2, -1)
        return {"events": {"time": times, "key": keys, "gain": gains.ravel()}}

    return live.Task(
        streams={"events": live.Stream(["gain"], key="key")},
        observations={"gain": sd.Signal("", -10, 10)},
        actions={"stake": sd.Signal("", levels=[0, 1], safe=0)},
        paper=live.Paper(lambda stake, gain: {"won": stake * gain}, {"won": 0}),
        outcomes={"won": live.Outcome(lambda won: won)},
        wait=1,
        horizon=HORIZON,
        scripted=lambda gain: np.ones_like(gain),
        generate=generate,
    )


def coverage_of(case: Case, trials: int = TRIALS, episodes: int = 1000) -> Coverage:
    """Score a policy that always stakes 1, as `simduct eval` does, on new events in each trial."""
    held = []
    for seed in range(trials):
        target = LiveTarget("coverage", _task(case, seed), held_out_from=0)
        with closing(Evaluator(target, episodes, evaluation_seed(seed), False)) as evaluator:
            played = evaluator.play(target.scripted_policy)
        intervals = played.score.interval, interval_of_mean(played.returns)
        held.append([bool(each and each[0] <= MEAN * HORIZON <= each[1]) for each in intervals])
    return Coverage(*np.mean(held, axis=0).tolist())


def coverage() -> Iterator[Figure]:
    """Measure how often a live score's 95% interval holds the true return, in each case."""
    for name, case in CASES.items():
        found = coverage_of(case)
        work = f"A live score's 95% interval holds the truth, with {name}"
        detail = f"{found.by_episodes:.1%} if episodes are taken as independent"
        yield Figure(work, 100 * found.by_blocks, "%", 90, detail=detail)
