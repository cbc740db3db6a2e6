"""How fast Ant steps and trains, and how well it and the fleet learn."""

import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space

from simduct.bench.baselines import trained
from simduct.bench.timing import Figure, Work, race, stepping_batch, stepping_with
from simduct.bench.training import SEEDS, learning, listed
from simduct.core.errors import require_extra
from simduct.envs.make import make_vec
from simduct.envs.vector import VectorEnv
from simduct.learn.evaluation.scoring import evaluate
from simduct.learn.training.plan import RunPlan
from simduct.targets.finding import find_target
from simduct.tasks import ant

ANT, FLEET = "simduct/Ant-v0", "simduct/Fleet-v0"
BATCH = 32

_MILESTONES = {1_200_000: 2000, 2_000_000: 3500}  # Steps, and the return that is due by then.
_PLAYED = 50  # Steps after each reset.
_JUDGED = 32  # Episodes.


def ant_steps() -> Iterator[Figure]:
    """Compare the speed of Ant's steps with that of its peers."""
    require_extra("envpool", "bench", "This benchmark")
    import envpool

    for threads in (1, 2):
        work = f"Ant, {BATCH} instances on {threads} thread{'s' * (threads > 1)}, against"
        with closing(make_vec(ANT, None, BATCH, threads=threads)) as envs:
            with ThreadPoolExecutor(threads) as executor:
                yield race(f"{work} bare mj_step", *_same_episodes(envs, executor, threads), 0.8)
            with warnings.catch_warnings(action="ignore"):  # Gymnasium objects to its spaces.
                pool = envpool.make_gymnasium("Ant-v5", num_envs=BATCH, num_threads=threads, seed=0)
                pool.reset()
                peer = stepping_with(pool.step, batch_space(pool.action_space, BATCH), BATCH)
            yield race(f"{work} EnvPool", stepping_batch(envs), peer, 1.15)


def _same_episodes(
    envs: VectorEnv, executor: ThreadPoolExecutor, threads: int
) -> tuple[Work, Work]:
    """Return work for simduct and for bare MuJoCo, both from the same starts.

    The starts matter because a step's cost depends on what touches the floor.

    No bare thread waits for another between steps. An Ant that has toppled is put back.
    """
    import mujoco

    model = mujoco.MjModel.from_xml_path(str(ant.FILE))
    datas = [mujoco.MjData(model) for _ in range(BATCH)]
    actions = np.random.default_rng(0).uniform(-1, 1, (_PLAYED, BATCH, model.nu))
    envs.reset(seed=0)
    starts = envs.signals()

    def ours() -> int:
        envs.reset(seed=0)
        for each in actions:
            envs.step(each)
        return BATCH * _PLAYED

    def run(first: int) -> None:
        for k in range(first, BATCH, threads):
            mujoco.mj_resetData(model, data := datas[k])
            data.qpos, data.qvel = starts["coordinates"][k], starts["velocities"][k]
            for data.ctrl in actions[:, k]:
                mujoco.mj_step(model, data, 5)
                if ant.toppled(data.qpos):
                    mujoco.mj_resetData(model, data)

    def bare() -> int:
        list(executor.map(run, range(threads)))
        return BATCH * _PLAYED

    return ours, bare


def ant_ppo() -> Iterator[Figure]:
    """Compare the speed of training Ant with that of Stable-Baselines3."""
    require_extra("stable_baselines3", "bench", "This benchmark")
    from stable_baselines3 import PPO

    from simduct.policy.devices import one_thread

    peer = PPO("MlpPolicy", gymnasium.make("Ant-v5"), device="cpu")

    def theirs() -> int:
        with one_thread():  # More threads make it slower, with networks this small.
            peer.learn(peer.n_steps, reset_num_timesteps=False)
        return int(peer.n_steps)

    work = "PPO on Ant, against Stable-Baselines3's with its defaults"
    with learning(find_target(ANT)) as ours:
        figure = race(work, ours, theirs, 6.5)
    yield figure


def ant_preset() -> Iterator[Figure]:
    """Measure the return of Ant's preset on Gymnasium's Ant-v5, for the worst seed."""
    require_extra("tensorboard", "train", "This benchmark")
    returns = zip(*map(_ant_returns, SEEDS), strict=True)
    for (steps, due), each in zip(_MILESTONES.items(), returns, strict=True):
        work = f"Ant's preset after {steps:,} steps, on Gymnasium's Ant-v5"
        yield Figure(work, min(each), "", due, detail=listed(each))


def _ant_returns(seed: int) -> list[float]:
    from simduct.learn.training.session import open_session

    target, theirs, policies = find_target(ANT), find_target("Ant-v5"), []
    rollout = target.preset.num_envs * target.preset.rollout
    with open_session(RunPlan(target=target, settings=target.preset, seed=seed), False) as trainee:
        updates = trainee.learner.learn()
        for steps in _MILESTONES:
            next(progress for progress in updates if progress.steps + rollout > steps)
            policies.append(trainee.learner.policy())
    return [evaluate(theirs, each, _JUDGED, seed)["learned"].mean_return or 0 for each in policies]


def fleet() -> Iterator[Figure]:
    """Measure the share of Fleet's AGVs that arrive without a collision."""
    with tempfile.TemporaryDirectory() as root:
        records = trained(FLEET, Path(root), episodes=2000)
    shares = [100 * record["scores"]["learned"]["ends"]["arrived"] for record in records]
    work = "Fleet's AGVs that arrive without a collision, in unseen layouts"
    yield Figure(work, min(shares), "%", 90, detail=listed(shares))
