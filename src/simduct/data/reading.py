"""Reads any local Minari dataset, as episodes or as the transitions that learners want."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simduct.core.errors import InputError
from simduct.core.values import Array, Flags, Floats
from simduct.data.episode import StoredEpisode
from simduct.data.layout import LeafLayout
from simduct.data.store import Dataset, Provenance, find_dataset
from simduct.spaces.nesting import Space, name_of

MOST_BYTES = 4 * 10**9  # The limit on the transitions' memory. Reading needs up to twice as much.

_KEEPS_ORDER = 0, 6  # The first version of Minari that writes the parts of an episode in order.
_OUR_ENTRY = re.compile(r'"entry_point": "simduct\.')


@dataclass(frozen=True)
class Transitions:
    """A dataset's transitions as arrays, in the order of their episodes and steps.

    Observations and actions are batched as Gymnasium batches their spaces.

    Attributes:
        episodes: The number of each transition's episode.
        target: What `find_target` takes, if simduct recorded the dataset; of the last recording
            if there were several. It may name a Python file, and finding it runs that.
        model: The name of that target's model.
        wiring: The units and limits that its signals had.
    """

    observations: Any
    actions: Any
    rewards: Floats
    next_observations: Any
    terminated: Flags
    truncated: Flags
    episodes: NDArray[np.int64]
    observation_space: Space
    action_space: Space
    target: str | None
    model: str | None
    wiring: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, dataset: Dataset, numbered: Mapping[int, StoredEpisode]) -> "Transitions":
        """Concatenate some of a dataset's episodes, which are given by their numbers."""
        episodes = numbered.values()
        seen, taken = dataset.layouts.observations, dataset.layouts.actions
        observed = [*zip(*(each.observations for each in episodes), strict=True)]
        actions = zip(*(each.actions for each in episodes), strict=True)
        source = [Provenance(), *dataset.sources.values()][-1]
        return cls(
            seen.join([np.concatenate([array[:-1] for array in leaf]) for leaf in observed]),
            taken.join([np.concatenate(leaf) for leaf in actions]),
            np.concatenate([each.rewards for each in episodes]),
            seen.join([np.concatenate([array[1:] for array in leaf]) for leaf in observed]),
            np.concatenate([each.terminated for each in episodes]),
            np.concatenate([each.truncated for each in episodes]),
            np.repeat(np.array([*numbered], np.int64), [len(each) for each in episodes]),
            seen.space,
            taken.space,
            source.target,
            source.model,
            source.wiring,
        )

    def __len__(self) -> int:
        return len(self.rewards)

    def non_finite(self) -> Iterator[tuple[Flags, str]]:
        """Yield a mask of the non-finite transitions of each array, with the first in words."""
        arrays = {
            **_continuous("observation", self.observation_space, self.observations),
            **_continuous("action", self.action_space, self.actions),
            "reward": self.rewards,
            **_continuous("next observation", self.observation_space, self.next_observations),
        }
        for name, array in arrays.items():
            if (bad := ~np.isfinite(array)).any():
                row, *element = first = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
                value = f"{name_of(name, element)} is {array[first]}"
                rows = bad.reshape(len(bad), -1).any(axis=1)
                yield rows, f"{value} in {place_of(self.episodes, row)}"


def _continuous(root: str, space: Space, values: Any) -> dict[str, Array]:
    """Return the arrays of floats within a batch of values, by name."""
    return {
        leaf.name: leaf.pick(values) for leaf in LeafLayout(root, space).leaves if leaf.continuous
    }


def place_of(episodes: Array, row: int) -> str:
    """Name a transition, given each transition's episode, as in "episode 3, step 0"."""
    return f"episode {episodes[row]}, step {row - np.searchsorted(episodes, episodes[row])}"


def read_transitions(dataset_id: str) -> Transitions:
    """Read all of a local dataset. Nothing is downloaded, and nothing that it names is imported.

    Raises:
        InputError: If it is missing, empty, broken, not finite, or larger than `MOST_BYTES`.
    """
    dataset = find_dataset(dataset_id)
    audit = f"`simduct audit {dataset_id}` shows all that is wrong with it."
    _require_room(dataset, dataset.steps)
    episodes, count, screened = {}, 0, _may_hold_faults(dataset)
    for number, episode in read_episodes(dataset):
        if isinstance(episode, str):
            raise InputError(f'Episode {number} of "{dataset_id}" is broken: {episode}. {audit}')
        if len(episode := _without_fault(episode) if screened else episode):
            episodes[number] = episode
        _require_room(dataset, count := count + len(episode))
    if not episodes:
        raise InputError(f'"{dataset_id}" has no episodes. Add some: simduct record --append')
    transitions = Transitions.of(dataset, episodes)
    for _, account in transitions.non_finite():
        raise InputError(f'In "{dataset_id}", {account}, and nothing can learn from that. {audit}')
    return transitions


def read_episodes(dataset: Dataset) -> Iterator[tuple[int, StoredEpisode | str]]:
    """Yield each episode with its number or, in its place, the reason why it cannot be read."""
    episodes = None
    for number in range(dataset.episodes):
        found: StoredEpisode | str
        try:
            episodes = episodes or _decoded(dataset, range(number, dataset.episodes))
            found = next(episodes)
        except Exception as error:  # Each format's library raises its own types.
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            episodes, found = None, f"{kind}{error}".rstrip(". ")
        yield number, found


def _decoded(dataset: Dataset, numbers: range) -> Iterator[StoredEpisode]:
    from simduct.data import arrow, hdf5

    if (kind := dataset.metadata["data_format"]) == "hdf5":
        return hdf5.decode(dataset.layouts, dataset.folder, numbers)
    version = re.findall(r"\d+", str(dataset.metadata.get("minari_version")))
    files = (f"{dataset.folder}/{number}/part-0.{kind}" for number in numbers)
    return arrow.decode(dataset.layouts, files, ordered=tuple(map(int, version)) >= _KEEPS_ORDER)


def _may_hold_faults(dataset: Dataset) -> bool:
    """Return whether Minari's collector, which keeps faulted steps, recorded a simduct task."""
    return not dataset.sources and bool(_OUR_ENTRY.search(str(dataset.metadata.get("env_spec"))))


def _without_fault(episode: StoredEpisode) -> StoredEpisode:
    """Drop a last step that looks like a fault: truncated, reward 0, observation unchanged."""
    if episode.terminated[-1] or not episode.truncated[-1] or episode.rewards[-1]:
        return episode
    if not all(np.array_equal(leaf[-2], leaf[-1]) for leaf in episode.observations):
        return episode
    return StoredEpisode(
        [leaf[:-1] for leaf in episode.observations],
        [leaf[:-1] for leaf in episode.actions],
        episode.rewards[:-1],
        episode.terminated[:-1],
        episode.truncated[1:],  # The step before it becomes the truncated one.
    )


def _require_room(dataset: Dataset, steps: int) -> None:
    layouts = dataset.layouts
    each = layouts.step_bytes + layouts.observations.bytes + 10  # With both flags and the episode.
    if steps * each > MOST_BYTES:
        raise InputError(
            f'"{dataset.name}" is too large to read at once: the limit is {MOST_BYTES / 1e9:g} GB, '
            f"or {MOST_BYTES // each:,} of its transitions. Record fewer episodes."
        )
