"""The time from a command to a solved Pendulum, against Stable-Baselines3 with its zoo's settings.

Each side is a new process, so its imports count. Both save their policy as they go, and those are
judged afterwards, on the same episodes.
"""

import functools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from simduct.bench.timing import Figure
from simduct.bench.training import PENDULUM, SEEDS, listed
from simduct.core.errors import SimductError, require_extra
from simduct.envs.episodes import Play
from simduct.learn.evaluation.scoring import Evaluator
from simduct.learn.seeds import evaluation_seed
from simduct.policy import runs
from simduct.targets.finding import find_target

SOLVED = -200.0  # A mean return.

_EPISODES = 500
_GLANCE = 0.02  # Seconds between looks at the saved policy.
# The settings are those of hyperparams/ppo.yml in RL Baselines3 Zoo.
_ZOO = """
import os, sys, torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

torch.set_num_threads(1)
file, seed = sys.argv[1], int(sys.argv[2])
model = PPO(
    "MlpPolicy", make_vec_env("Pendulum-v1", 4, seed), n_steps=1024, gae_lambda=0.95, gamma=0.9,
    n_epochs=10, ent_coef=0.0, learning_rate=1e-3, clip_range=0.2, use_sde=True, sde_sample_freq=4,
    seed=seed, device="cpu",
)
while model.num_timesteps < 100_000:
    model.learn(1, reset_num_timesteps=False)
    model.policy.save(file + ".new")
    os.replace(file + ".new", file)
"""


def solved() -> Iterator[Figure]:
    """Compare the time to a solved Pendulum with that of Stable-Baselines3."""
    require_extra("stable_baselines3", "bench", "This benchmark")
    # The evaluator compiles the task, so that the timed runs find it in the cache.
    evaluator = Evaluator(find_target(PENDULUM), _EPISODES, evaluation_seed(0), False)
    ours, theirs = [], []
    with closing(evaluator), tempfile.TemporaryDirectory() as root:
        for seed in map(str, SEEDS):
            run, file = Path(root, seed), Path(root, f"{seed}.pt")
            command = "-m", "simduct", "train", PENDULUM, "--out", str(run), "--seed", seed
            ours.append(_timed(command, run / runs.BEST, runs.load_policy, evaluator))
            theirs.append(_timed(("-c", _ZOO, str(file), seed), file, _their_policy, evaluator))
    for work in ours[0]:
        own, other = ([each[work] for each in side] for side in (ours, theirs))
        ratio = statistics.median(other) / statistics.median(own)
        detail = f"{listed(own)} s against {listed(other)}"
        yield Figure(f"Pendulum, {work}, against the zoo's PPO", ratio, "x", 10, detail=detail)


def _timed(
    arguments: tuple[str, ...], file: Path, load: Callable[[Path], Play], evaluator: Evaluator
) -> Mapping[str, float]:
    began, saved = time.perf_counter(), dict[bytes, float]()
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *arguments], **quiet) as process:
        while process.returncode is None:
            time.sleep(_GLANCE)
            process.poll()
            if file.exists():
                saved.setdefault(file.read_bytes(), time.perf_counter() - began)
    whole = time.perf_counter() - began
    for content, seconds in saved.items() if not process.returncode else ():
        file.write_bytes(content)
        mean = evaluator.play(functools.partial(load, file)).score.mean_return
        if mean is not None and mean >= SOLVED:
            return {"until it is solved": seconds, "the whole command": whole}
    raise SimductError(f"Training ended with status {process.returncode}, and solved nothing.")


def _their_policy(file: Path) -> Play:
    from stable_baselines3.common.policies import ActorCriticPolicy

    policy = ActorCriticPolicy.load(str(file), "cpu")
    return lambda observations: policy.predict(observations, deterministic=True)[0]
