"""What a guard does for noisy policies on MotorSpeed, and what it costs good ones.

Two policies are trained. For each seed, one of them (the maker) plays part of the guard's dataset,
and the other (the stranger) plays none of it. Recorded episodes have training seeds, and scored
ones have evaluation seeds, so that no episode is in both.
"""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simduct.bench.scratch import scratch_folder, train_into
from simduct.bench.timing import Figure
from simduct.bench.training import SEEDS, listed
from simduct.core.errors import require_extra
from simduct.envs.episodes import Play
from simduct.learn.evaluation.scoring import Evaluator, Score
from simduct.learn.recording import record
from simduct.learn.seeds import evaluation_seed
from simduct.policy.guard.guard import Guard
from simduct.policy.runs import load_policy
from simduct.targets.finding import find_target
from simduct.targets.target import Target

MOTOR = "simduct/MotorSpeed-v0"
EPISODES = 500

SCRIPTED, MAKER, STRANGER = "scripted", "maker", "stranger"
DATA = (
    (MAKER, 0.3, 500),
    (MAKER, 0.6, 2000),
    (SCRIPTED, 0.03, 500),
    (SCRIPTED, 0.1, 1000),
    (MAKER, 0.1, 200),  # Noisy play may trip before it gets far.
    (SCRIPTED, 0.01, 200),
)
"""Who plays, with how much noise, and for how many episodes."""

_NOISY = {SCRIPTED: 0.1, STRANGER: 0.3}
_NAMES = {
    SCRIPTED: "the scripted controller",
    MAKER: "a trained policy that made data",
    STRANGER: "a trained policy that made no data",
}


@dataclass(frozen=True)
class GuardScores:
    """A policy's scores without the guard and with it, on the same episodes and noise."""

    bare: Score
    guarded: Score
    changed: float


def guard() -> Iterator[Figure]:
    """Measure the trips that a guard prevents, and the share of good actions that it changes."""
    for module in ("torch", "minari"):
        require_extra(module, "bench", "This benchmark")
    target = find_target(MOTOR)
    with scratch_folder() as root:
        runs = [train_into(root / str(seed), target, seed) for seed in (0, 1)]
        trials = [trial(target, runs[seed % 2], runs[1 - seed % 2], seed) for seed in SEEDS]
    yield from figures(trials)


def trial(
    target: Target, maker: Path, stranger: Path, seed: int
) -> dict[tuple[str, float], GuardScores]:
    """Record a dataset, fit a guard to it, and return the scores by player and noise."""
    dataset, names = f"motor/seed{seed}-v0", {SCRIPTED: SCRIPTED, MAKER: str(maker)}
    for number, (player, noise, episodes) in enumerate(DATA):
        record(target, dataset, episodes, names[player], seed=seed, noise=noise, append=number > 0)
    fitted = Guard(dataset, seed=seed)
    players: dict[str, Callable[[], Play]] = {
        SCRIPTED: target.scripted_policy,
        MAKER: lambda: load_policy(maker),
        STRANGER: lambda: load_policy(stranger),
    }
    with closing(Evaluator(target, EPISODES, evaluation_seed(seed), False)) as evaluator:
        return {
            (player, noise): _outcome(evaluator, players[player], noise, fitted, seed)
            for player, noise in [*_NOISY.items(), *((player, 0.0) for player in players)]
        }


def _outcome(
    evaluator: Evaluator, new_policy: Callable[[], Play], noise: float, fitted: Guard, seed: int
) -> GuardScores:
    def player(guarded: bool) -> Play:
        policy, random = new_policy(), np.random.default_rng(seed)

        def play(observations: np.ndarray) -> np.ndarray:
            actions = policy(observations)
            actions = (actions + noise * random.standard_normal(actions.shape)).astype(np.float32)
            return fitted(observations, actions) if guarded else actions  # type: ignore[no-any-return]

        return play

    fitted.seen = fitted.changed = 0
    bare, guarded = evaluator.play(lambda: player(False)), evaluator.play(lambda: player(True))
    return GuardScores(bare.score, guarded.score, fitted.changed / fitted.seen)


def figures(trials: Sequence[dict[tuple[str, float], GuardScores]]) -> Iterator[Figure]:
    """Yield a figure for each player and noise. Each is that of the worst seed."""
    for player, noise in trials[0]:
        outcomes = [each[player, noise] for each in trials]
        sides = [each.bare for each in outcomes], [each.guarded for each in outcomes]
        trips = [np.array([score.ends["overcurrent"] for score in side]) for side in sides]
        returns = [statistics.mean(score.mean_return or 0.0 for score in side) for side in sides]
        detail = (
            f"trips {trips[0].mean():.1%} to {trips[1].mean():.1%} of episodes; "
            f"return {returns[0]:.0f} to {returns[1]:.0f}"
        )
        if noise:
            cuts = 100 * np.nan_to_num(1 - trips[1] / trips[0])
            work = f"Trips that a guard spares {_NAMES[player]}, with noise of {noise}"
            yield Figure(work, float(cuts.min()), "%", 80, detail=f"{listed(cuts)}; {detail}")
        else:
            shares = [100 * each.changed for each in outcomes]
            work = f"Actions that it changes of {_NAMES[player]}"
            yield Figure(work, max(shares), "%", 5, True, f"{listed(shares)}; {detail}")
