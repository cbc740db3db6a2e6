"""Records episodes of a target into a dataset."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simduct.core.errors import InputError, require_count
from simduct.data import store
from simduct.data.noise import ActionNoise
from simduct.data.recorder import Recording, recorded_spaces
from simduct.data.store import LONGEST_EPISODE, Provenance
from simduct.data.writing import DatasetWriter, require_free
from simduct.envs.episodes import Play, Remembers
from simduct.envs.supervised import SupervisedEnv
from simduct.envs.vector import VectorEnv
from simduct.io.fingerprint import changed_parts, incomparable_parts
from simduct.learn.evaluation.scoring import LONGEST_ENDLESS_EPISODE, MOST_EPISODES
from simduct.learn.players import BUILT_IN, choose_player, seen_by_player
from simduct.learn.seeds import training_seed
from simduct.policy.seen import SEEN_UNTIL, latest
from simduct.targets.changes import require_unedited
from simduct.targets.target import Target


@dataclass(frozen=True)
class Recorded:
    """A summary of what `record` added, and the dataset's totals after that.

    Attributes:
        endings: How many episodes were "terminated", "truncated", "cut" or "faulted".
        longest: The steps after which an episode was cut.
    """

    dataset: str
    folder: str
    episodes: int
    steps: int
    mean_return: float
    endings: dict[str, int]
    longest: int
    fingerprint: dict[str, str]
    total_episodes: int
    total_steps: int


def recorded(
    target: Target,
    envs: VectorEnv | SupervisedEnv,
    dataset_id: str,
    *,
    policy: str = "training",
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    append: bool = False,
    keep: int | None = None,
) -> Recording:
    """Wrap `envs`, which `target` has made, so that its episodes are written to a dataset.

    `policy` says in words who plays, and `DatasetWriter` describes the other options. Closing the
    result closes `envs` too.
    """
    options: dict[str, Any] = {"overwrite": overwrite, "append": append, "keep": keep}
    return Recording(envs, _writer(target, envs, dataset_id, policy, settings or {}, **options))


def record(
    target: Target,
    dataset_id: str,
    episodes: int,
    policy: str,
    *,
    seed: int = 0,
    noise: float = 0.0,
    max_steps: int | None = None,
    num_envs: int | None = None,
    overwrite: bool = False,
    append: bool = False,
    watch: Callable[[int], None] = lambda _: None,
) -> Recorded:
    """Add exactly `episodes` episodes to a dataset, each from a seed that it does not hold yet.

    `policy` is what `choose_player` takes. `watch` is called with the episodes done so far.
    """
    episodes = require_count("The number of episodes", episodes, MOST_EPISODES)
    if max_steps is not None:
        require_count("--max-steps", max_steps, LONGEST_EPISODE)
    first_seed = training_seed(seed)
    store.data_folder(dataset_id)  # Refuse a bad ID before any simulator is opened.
    if not append:
        require_free(dataset_id, overwrite=overwrite)
    elif not target.allow_changed_task:
        _require_same_model(dataset_id, target)
    if num_envs is None:
        num_envs = target.recording_width(episodes, max_steps or _longest(target.horizon()))
    with closing(target.make(require_count("--num-envs", num_envs, 2**16))) as envs:
        player = choose_player(target, policy, envs, 0)
        if noise:
            target.require_exploration("--noise", "Leave it out", envs)
        action_noise = ActionNoise(envs.single_action_space, envs.num_envs, noise)
        longest = max_steps or _longest(target.horizon(envs))
        run = Path(policy).expanduser()
        name = policy if policy in BUILT_IN else str(run.resolve())
        options: dict[str, Any] = {"overwrite": overwrite, "append": append}
        settings: dict[str, Any] = {"seed": seed, "noise": noise}
        own = {} if target.follows_topic else target.seen_until()
        if seen := latest(own, *seen_by_player(policy)):
            settings[SEEN_UNTIL] = seen
        if overwrite:  # A simulator that cannot even start should not cost the earlier dataset.
            envs.reset(seed=first_seed)
        with _writer(target, envs, dataset_id, name, settings, **options) as writer:
            # Keyed by what is there too, so that an appended recording draws other actions.
            draws = np.random.SeedSequence([seed, writer.episodes]).generate_state(2).tolist()
            envs.action_space.seed(draws[0])
            action_noise.seed(draws[1])
            recording = Recording(envs, writer, most=episodes, longest=longest)
            steps = writer.steps
            for _ in _play(recording, player, action_noise, _unused_seeds(writer, first_seed)):
                watch(recording.endings.total())
    return Recorded(
        dataset=dataset_id,
        folder=str(writer.folder.parent),
        episodes=recording.endings.total(),
        steps=writer.steps - steps,
        mean_return=recording.total_reward / episodes,
        endings={k: recording.endings[k] for k in ("terminated", "truncated", "cut", "faulted")},
        longest=recording.longest,
        fingerprint=dict(writer.source.fingerprint),
        total_episodes=writer.episodes,
        total_steps=writer.steps,
    )


def _require_same_model(dataset_id: str, target: Target) -> None:
    """Raise if the model was edited since the dataset was recorded. Another --model is allowed."""
    try:
        sources = store.find_dataset(dataset_id).sources.values()
    except InputError:  # The writer begins it, repairs it, or says what is wrong with it.
        return
    default = next(iter(target.model_names), None)
    alike = [each for each in sources if (each.model or default) == (target.model or default)]
    then, now = alike[-1].fingerprint if alike else None, target.fingerprints()
    if (changed := changed_parts(then, now)) == ["model"]:
        raise InputError(
            f'The model of {target.name} has changed since "{dataset_id}" was recorded, so it '
            "would mix two different plants. Choose another ID, or add --allow-changed-task."
        )
    if not changed:  # The writer refuses another task, whatever is allowed.
        require_unedited(incomparable_parts(then, now), f'"{dataset_id}"', target)


def _play(
    recording: Recording, player: Play, noise: ActionNoise, seeds: Iterator[int]
) -> Iterator[None]:
    """Step until every episode that was begun has ended, and no more are wanted."""
    first = [next(seeds) for _ in range(recording.num_envs)]
    observations, _ = recording.reset(seed=first)
    while recording.busy.any():
        observations, *_ = recording.step(noise(player(observations)))
        if len(free := np.flatnonzero(~recording.busy)[: recording.wanted]):
            mask = np.zeros(recording.num_envs, np.bool_)
            mask[free] = True
            chosen = [next(seeds) if restarts else None for restarts in mask.tolist()]
            observations, _ = recording.reset(seed=chosen, options={"reset_mask": mask})
            if isinstance(player, Remembers):
                player.forget(mask)
        yield


def _unused_seeds(writer: DatasetWriter, first: int) -> Iterator[int]:
    used = {store.episode_details(writer.folder, n).get("seed") for n in range(writer.episodes)}
    return (seed for seed in itertools.count(first) if seed not in used)


def _longest(horizon: int | None) -> int:
    return min(horizon or LONGEST_ENDLESS_EPISODE, LONGEST_EPISODE)


def _writer(
    target: Target,
    envs: VectorEnv | SupervisedEnv,
    dataset_id: str,
    policy: str,
    settings: Mapping[str, Any],
    **options: Any,
) -> DatasetWriter:
    wiring = target.local_wiring()
    source = Provenance(target.name, target.model, target.fingerprints(), policy, settings, wiring)
    spec = target.spec_as_json()
    return DatasetWriter(dataset_id, *recorded_spaces(envs), source, env_spec=spec, **options)
