"""Datasets as stock Minari writes and reads them."""

import warnings

import minari
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from minari.data_collector import EpisodeBuffer

NAME = "trial/walks-v0"
PLAIN = spaces.Box(-9, 9, (2,)), spaces.Box(-1, 1, (1,))
NESTED = (
    spaces.Dict(
        [
            ("picture", spaces.Box(0, 255, (32, 32, 3), np.uint8)),
            ("parts", spaces.Tuple([spaces.Discrete(5, start=-2), spaces.MultiBinary([2, 3])])),
            ("level", spaces.Box(0, 1, (), np.float64)),
            ("word", spaces.Text(5)),
        ]
    ),
    spaces.Tuple([spaces.MultiDiscrete([3, 4]), spaces.Box(-2, 2, (2, 2))]),
)


def batch(space, values):
    return concatenate(space, values, create_empty_array(space, len(values)))


def random_episode(both, steps, seed):
    """The arguments of `DatasetWriter.write`."""
    seen, taken = both
    seen.seed(seed), taken.seed(seed)
    last = np.arange(steps) == steps - 1
    return {
        "observations": batch(seen, [seen.sample() for _ in range(steps + 1)]),
        "actions": batch(taken, [taken.sample() for _ in range(steps)]),
        "rewards": np.random.default_rng(seed).random(steps),
        "terminated": last & (seed % 3 != 0),
        "truncated": last & (seed % 3 != 1),
    }


def create(both, episodes, name=NAME, **options):
    buffers = [
        EpisodeBuffer(
            observations=_texts_as_lists(each["observations"]),
            actions=each["actions"],
            rewards=each["rewards"],
            terminations=each["terminated"],
            truncations=each["truncated"],
        )
        for each in episodes
    ]
    with warnings.catch_warnings(action="ignore"):  # Of the missing author, and the like.
        return minari.create_dataset_from_buffers(
            name, buffers, observation_space=both[0], action_space=both[1], **options
        )


def load(name=NAME):
    """Each episode, with its metadata."""
    dataset = minari.load_dataset(name)
    episodes = list(dataset) if len(dataset) else []
    assert dataset.total_steps == sum(map(len, episodes))
    details = dataset.storage.get_episode_metadata(range(len(dataset)))
    return list(zip(episodes, details, strict=True))


def fields(episode):
    """A stock episode, in the form of `random_episode`."""
    return {
        "observations": episode.observations,
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminated": episode.terminations,
        "truncated": episode.truncations,
    }


def _texts_as_lists(value):
    if isinstance(value, dict):
        return {key: _texts_as_lists(each) for key, each in value.items()}
    return list(value) if isinstance(value, tuple) and isinstance(value[0], str) else value
