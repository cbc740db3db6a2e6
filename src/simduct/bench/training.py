"""How fast PPO runs, and how well each preset learns."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from simduct.bench.timing import Figure, Work, race
from simduct.core.errors import require_extra
from simduct.core.preset import Preset
from simduct.learn.training.plan import RunPlan
from simduct.targets.finding import find_target
from simduct.targets.target import Target

PENDULUM = "simduct/Pendulum-v0"
SEEDS = (0, 1, 2)

# The sizes in the Pendulum example of RLtools, a C++ library that compiles both task and learner.
_RLTOOLS = Preset(num_envs=4, rollout=1024, minibatch=256, epochs=2, hidden=(64, 64))


def ppo() -> Iterator[Figure]:
    """Compare PPO's steps per second with Stable-Baselines3's, at two sets of sizes."""
    require_extra("stable_baselines3", "bench", "This benchmark")
    target = find_target(PENDULUM)
    for sizes, preset, least in (
        ("its preset", target.preset, 15),
        ("RLtools' sizes", _RLTOOLS, 60),
    ):
        work = f"PPO on Pendulum with {sizes}, against Stable-Baselines3 on Gymnasium's"
        with learning(target, preset) as ours:
            figure = race(work, ours, _stable_baselines(preset), least)
        yield figure


@contextmanager
def learning(target: Target, preset: Preset | None = None) -> Iterator[Work]:
    """Yield work that does one rollout and its update, by default with the target's preset."""
    from simduct.learn.training.session import open_session

    plan = RunPlan(
        target=target, settings=dataclasses.replace(preset or target.preset, steps=10**9)
    )
    with open_session(plan, False) as trainee:
        totals = itertools.chain([0], (progress.steps for progress in trainee.learner.learn()))
        taken = (after - before for before, after in itertools.pairwise(totals))
        yield lambda: next(taken)


def _stable_baselines(preset: Preset) -> Work:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    from simduct.policy.devices import one_thread

    envs = make_vec_env("Pendulum-v1", preset.num_envs, 0, env_kwargs={"render_mode": None})
    learner = PPO(
        "MlpPolicy",
        VecNormalize(envs, gamma=preset.discount),
        learning_rate=preset.learning_rate,
        n_steps=preset.rollout,
        batch_size=preset.minibatch,
        n_epochs=preset.epochs,
        gamma=preset.discount,
        policy_kwargs={"net_arch": list(preset.hidden), "log_std_init": preset.log_std},
        device="cpu",
    )
    steps = preset.num_envs * preset.rollout

    def work() -> int:
        with one_thread():  # More threads make it slower, with networks this small.
            learner.learn(steps, reset_num_timesteps=False)
        return steps

    return work


def share_of(scores: dict[str, Any]) -> float:
    """Return how far the learned policy has come from random play (0) to the scripted one (1)."""
    means = [scores[player]["mean_return"] for player in ("learned", "random", "scripted")]
    learned, random, scripted = means
    if None in means or scripted <= random:
        return 0.0
    return float((learned - random) / (scripted - random))


def listed(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.1f}" for value in values)
