"""One training run, from a target to a saved and evaluated policy."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from simduct.core.errors import InputError, require_count, suggest
from simduct.core.files import prepare_folder
from simduct.core.preset import Preset
from simduct.core.version import versions
from simduct.engine.team import Team, for_learning
from simduct.learn import runs
from simduct.learn.coding import Array, space_to_json
from simduct.learn.evaluation import MOST_EPISODES, Envs, evaluate, require_fit
from simduct.learn.policy import Policy
from simduct.learn.ppo import PPO, Progress
from simduct.learn.scripted import ScriptedPolicy
from simduct.learn.seeds import training_seed
from simduct.learn.stagger import Staggered
from simduct.learn.targets import Target

_CURVE_POINTS = 200


def train(
    target: Target,
    preset: Preset,
    folder: Path,
    *,
    seed: int,
    episodes: int,
    origin: Path | None = None,
    device: str = "cpu",
    overwrite: bool = False,
    watch: Callable[[Progress], None] = lambda _: None,
) -> dict[str, Any]:
    """Train, save the run in `folder`, evaluate it on `episodes`, and return the run's record.

    `origin` is a run whose networks it starts from.
    """
    earlier = runs.load_policy(origin) if origin else None
    if earlier and earlier.hidden != preset.hidden:
        raise InputError(f"{origin} has hidden={list(earlier.hidden)}, which cannot be changed.")
    require_count("The number of episodes", episodes, MOST_EPISODES)
    if target.problem and target.problem.scripted:
        ScriptedPolicy(target.problem.task, target.problem.scripted)  # Refuse it now, not after.
    incidents = folder / runs.INCIDENTS
    with closing(target.make(preset.num_envs, incidents)) as worlds, one_thread():
        envs = (ppo := learner(target, preset, worlds, seed, device, earlier)).envs
        record: dict[str, Any] = {
            "target": target.name,
            "model": target.model,
            "algorithm": "ppo",
            "from": origin and str(origin.resolve()),
            "seed": seed,
            "device": device,
            "settings": asdict(preset),
            "supervision": dict(target.supervision),
            "versions": versions("torch"),
            "observation_space": space_to_json(envs.single_observation_space),
            "action_space": space_to_json(envs.single_action_space),
        }
        prepare_folder(folder / runs.RECORD, "run", overwrite=overwrite)
        began, curve = time.perf_counter(), {}
        for progress in ppo.learn():
            if progress.mean_return is not None:
                point = progress.steps * _CURVE_POINTS // preset.steps
                curve[point] = [progress.steps, progress.mean_return]
            watch(progress)
        seconds = time.perf_counter() - began
        faults = worlds.faults.total()  # With those of resets, which PPO never sees.

    record |= {"steps": ppo.steps, "seconds": seconds, "faults": faults}
    record |= {"outside": ppo.outside / ppo.steps}
    record |= {"curve": list(curve.values()), "scores": {}}
    runs.save_run(folder, record, ppo.weights())  # So that a failed evaluation loses nothing.
    scores = evaluate(target, runs.load_policy(folder), episodes, seed, incidents)
    record["scores"] = {name: asdict(score) for name, score in scores.items()}
    runs.save_run(folder, record, ppo.weights())
    return record


def learner(
    target: Target,
    preset: Preset,
    worlds: Envs,
    seed: int,
    device: str = "cpu",
    earlier: Policy | None = None,
) -> PPO:
    """For a batch that `target` has made."""
    horizon, seen = target.horizon(worlds), _seen_columns(target, preset)
    envs = for_learning(Staggered(worlds, horizon) if horizon else worlds)
    if earlier:
        require_fit(earlier, envs, target.name)
    weights = earlier.weights if earlier else None
    return PPO(envs, preset, training_seed(seed), _device(device), weights, seen)


def _seen_columns(target: Target, preset: Preset) -> Array | None:
    if not preset.unseen:
        return None
    observations = (Team(target.task).tasks[0] if target.task.agents else target.task).observations
    for name in set(preset.unseen) - set(observations):
        raise InputError(f'unseen: there is no observation "{name}". {suggest(name, observations)}')
    if set(preset.unseen) == set(observations):
        raise InputError("unseen names every observation, which leaves the policy nothing.")
    return np.flatnonzero(
        [n not in preset.unseen for n, s in observations.items() for _ in range(s.size)]
    )


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums then come out the same on any number of cores, and small networks lose nothing."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # It depends on the device.
        reason = str(error).splitlines()[0][:200].rstrip(".")
        raise InputError(
            f'The device "{name}" cannot be used: {reason}. Try --device cpu.'
        ) from None
    return device
