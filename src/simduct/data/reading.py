"""Reads any local Minari dataset, as episodes or as the transitions that learners want."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simduct.core.errors import InputError
from simduct.core.values import Array, Flags, Floats
from simduct.data.episode import Episode, Form
from simduct.data.store import EPISODE_FILE, Dataset, Source, find_dataset
from simduct.engine.nesting import Space, name_of

MOST_BYTES = 4 * 10**9  # Of the transitions. Reading needs up to twice as much.

_FIELDS = "observations", "actions", "rewards", "terminations", "truncations"


@dataclass(frozen=True)
class Transitions:
    """Arrays over transitions, in the order of their episodes and steps.

    Observations and actions are batched as Gymnasium batches their spaces.

    Attributes:
        episodes: The number of each transition's episode.
        target: What `find_target` takes, if simduct recorded the dataset; of the last recording
            if there were several. It may name a Python file, and finding it runs that.
        model: The name of that target's model.
        wiring: The units and limits that its signals had.
        seen_until: For a ledger's decisions, when its events end, under their kind.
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
    seen_until: Mapping[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rewards)


@dataclass(frozen=True)
class Steps:
    """Some episodes end to end, with an array for each leaf of the spaces."""

    observations: list[Array]
    actions: list[Array]
    rewards: Floats
    next_observations: list[Array]
    terminated: Flags
    truncated: Flags
    episodes: NDArray[np.int64]

    @classmethod
    def of(cls, numbered: Mapping[int, Episode]) -> "Steps":
        episodes = numbered.values()
        seen = [*zip(*(each.observations for each in episodes), strict=True)]
        taken = zip(*(each.actions for each in episodes), strict=True)
        return cls(
            [np.concatenate([array[:-1] for array in leaf]) for leaf in seen],
            [np.concatenate(leaf) for leaf in taken],
            np.concatenate([each.rewards for each in episodes]),
            [np.concatenate([array[1:] for array in leaf]) for leaf in seen],
            np.concatenate([each.terminated for each in episodes]),
            np.concatenate([each.truncated for each in episodes]),
            np.repeat(np.array([*numbered], np.int64), [len(each) for each in episodes]),
        )

    def place(self, row: int) -> str:
        episode = self.episodes[row]
        return f"episode {episode}, step {row - np.searchsorted(self.episodes, episode)}"

    def non_finite(self, form: Form) -> Iterator[tuple[Flags, str]]:
        """For each array that has such values: their transitions, and the first in words."""
        seen, taken = form.observations.leaves, form.actions.leaves
        names = [*(leaf.name for leaf in (*seen, *taken)), "reward"]
        names += [f"next {leaf.name}" for leaf in seen]
        arrays = *self.observations, *self.actions, self.rewards, *self.next_observations
        for name, array in zip(names, arrays, strict=True):
            if array.dtype.kind == "f" and (bad := ~np.isfinite(array)).any():
                row, *element = first = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
                account = f"{name_of(name, element)} is {array[first]} in {self.place(row)}"
                yield bad.reshape(len(bad), -1).any(axis=1), account


def read_transitions(dataset_id: str) -> Transitions:
    """All of a local dataset. Nothing is downloaded, and nothing that it names is imported.

    Raises:
        InputError: If it is missing, empty, broken, not finite, or larger than `MOST_BYTES`.
    """
    dataset = find_dataset(dataset_id)
    form, audit = dataset.form, f"`simduct audit {dataset_id}` shows all that is wrong with it."
    _require_room(dataset, dataset.steps)
    episodes, count = {}, 0
    for number, episode in read_episodes(dataset):
        if isinstance(episode, str):
            raise InputError(f'Episode {number} of "{dataset_id}" is broken: {episode}. {audit}')
        episodes[number] = episode
        _require_room(dataset, count := count + len(episode))
    if not episodes:
        raise InputError(f'"{dataset_id}" has no episodes. Add some: simduct record --append')
    steps = Steps.of(episodes)
    for _, account in steps.non_finite(form):
        raise InputError(f'In "{dataset_id}", {account}, and nothing can learn from that. {audit}')
    source = [Source(), *dataset.sources.values()][-1]
    return Transitions(
        form.observations.join(steps.observations),
        form.actions.join(steps.actions),
        steps.rewards,
        form.observations.join(steps.next_observations),
        steps.terminated,
        steps.truncated,
        steps.episodes,
        form.observations.space,
        form.actions.space,
        source.target,
        source.model,
        source.wiring,
        source.settings.get("seen_until", {}),
    )


def read_episodes(dataset: Dataset) -> Iterator[tuple[int, Episode | str]]:
    """Each episode with its number; or, in its place, why it cannot be read."""
    episodes = None
    for number in range(dataset.episodes):
        found: Episode | str
        try:
            episodes = episodes or _decoded(dataset, range(number, dataset.episodes))
            found = next(episodes)
        except Exception as error:  # Each format has its own, and Minari asserts.
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            episodes, found = None, f"{kind}{error}".rstrip(". ")
        yield number, found


def _decoded(dataset: Dataset, numbers: range) -> Iterator[Episode]:
    from minari.dataset._storages import get_minari_storage
    from minari.dataset.minari_storage import is_image_space

    from simduct.data import arrow

    form, kind = dataset.form, dataset.metadata["data_format"]
    leaves = *form.observations.leaves, *form.actions.leaves
    jpeg = bool(dataset.metadata.get("jpeg_encoding", True))
    if kind == "arrow" and not (jpeg and any(is_image_space(leaf.space) for leaf in leaves)):
        return arrow.decode(form, (f"{dataset.folder}/{n}/{EPISODE_FILE}" for n in numbers))
    spaces = form.observations.space, form.actions.space
    storage = get_minari_storage(kind)(dataset.folder, *spaces, jpeg_encoding=jpeg)
    # HDF5 is one file. The others would open every episode at once, and fail if any is damaged.
    groups: Iterable[Iterable[int]] = [numbers] if kind == "hdf5" else ([n] for n in numbers)
    stored = (each for group in groups for each in storage.get_episodes(group))
    return (form.episode(*(each[name] for name in _FIELDS)) for each in stored)


def _require_room(dataset: Dataset, steps: int) -> None:
    form = dataset.form
    each = form.step_bytes + form.observations.bytes + 10  # With both flags and the episode.
    if steps * each > MOST_BYTES:
        raise InputError(
            f'"{dataset.name}" is too large to read at once: the limit is {MOST_BYTES / 1e9:g} GB, '
            f"or {MOST_BYTES // each:,} of its transitions. Record fewer episodes."
        )
