"""How fast PPO runs, and how well each preset learns."""

import dataclasses
import statistics
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from simduct.bench.timing import Figure, Work, race
from simduct.core.errors import require_extra
from simduct.core.preset import Preset
from simduct.engine.naming import PROBLEMS
from simduct.learn.evaluation import evaluate, share_of_scripted
from simduct.learn.runs import load_policy
from simduct.learn.targets import Target, find_target

PENDULUM = "simduct/Pendulum-v0"
SEEDS = (0, 1, 2)
EPISODES = 1000

_JUDGED_APART = ("simduct/Ant-v0", "simduct/Fleet-v0")


def ppo() -> Iterator[Figure]:
    require_extra("stable_baselines3", "bench", "This benchmark")
    target, work = (
        find_target(PENDULUM),
        "PPO on Pendulum, against Stable-Baselines3 on Gymnasium's",
    )
    from simduct.learn.train import one_thread

    with one_thread():
        figure = race(work, learning(target), _stable_baselines(target.preset), 2)
    yield figure


def learning(target: Target) -> Work:
    """A rollout and its update, with the target's preset."""
    from simduct.learn.train import learner, one_thread

    preset = dataclasses.replace(target.preset, steps=10**9)
    updates = (ppo := learner(target, preset, target.make(preset.num_envs), 0)).learn()

    def work() -> int:
        before = ppo.steps
        with one_thread():
            return next(updates).steps - before

    return work


def _stable_baselines(preset: Preset) -> Work:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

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
        learner.learn(steps, reset_num_timesteps=False)
        return steps

    return work


def presets() -> Iterator[Figure]:
    """Each figure is that of the worst seed."""
    require_extra("torch", "train", "This benchmark")
    from simduct.learn.train import train

    for name in (name for name in PROBLEMS if name not in _JUDGED_APART):
        target = find_target(name)
        with tempfile.TemporaryDirectory() as root:
            folders = {seed: Path(root, str(seed)) for seed in SEEDS}
            records = [
                train(target, target.preset, folder, seed=seed, episodes=EPISODES)
                for seed, folder in folders.items()
            ]
            policies = [load_policy(folder) for folder in folders.values()]
        shares = [100 * share_of(record["scores"]) for record in records]
        seconds = statistics.mean(record["seconds"] for record in records)
        detail = f"{listed(shares)}; {seconds:.0f} s a run"
        yield Figure(
            f"{name}'s preset, from random to scripted", min(shares), "%", 90, detail=detail
        )
        if name == PENDULUM:
            theirs = find_target("Pendulum-v1")
            scores = [evaluate(theirs, policy, EPISODES, 0)["learned"] for policy in policies]
            means = [score.mean_return for score in scores if score.mean_return is not None]
            work = "The same policies' return on Gymnasium's Pendulum-v1"
            yield Figure(work, min(means), "", -190, detail=listed(means))


def share_of(scores: dict[str, Any]) -> float:
    means = (scores[player]["mean_return"] for player in ("learned", "random", "scripted"))
    return share_of_scripted(*means) or 0.0


def listed(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.1f}" for value in values)
