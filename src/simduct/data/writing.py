"""Writes a Minari dataset that is whole at every moment.

Minari's Arrow format has a folder for each episode, and reads as many of them as `metadata.json`
counts. So episodes are written first, and then counted by replacing that one file. Whatever a kill
leaves beyond the count is never read. Its HDF5 format is one file, which a kill can ruin.
"""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from numpy.typing import ArrayLike

from simduct.core import formats
from simduct.core.errors import FaultError, InputError, log, require_count
from simduct.core.files import write_atomically
from simduct.core.locks import locked
from simduct.core.version import versions
from simduct.data import store
from simduct.data.episode import Episode, Form
from simduct.data.store import EPISODE_FILE, LONGEST_EPISODE, METADATA, Dataset, Source
from simduct.engine.nesting import Space

_MINARI_VERSION = "0.5.4"  # Whose format this is.


class _Totals(NamedTuple):
    episodes: int = 0
    steps: int = 0
    bytes: int = 0


class DatasetWriter:
    """Adds episodes to a new dataset, or to one that simduct wrote. It is the only one to do so.

    Args:
        env_spec: Gymnasium's, as JSON, for `recover_environment`.
        overwrite: Replace a dataset that exists.
        append: Add to a dataset that exists, and has the same spaces and task.
        keep: Append, after dropping all but this many episodes.
    """

    def __init__(
        self,
        dataset_id: str,
        observation_space: Space,
        action_space: Space,
        source: Source | None = None,
        *,
        env_spec: str | None = None,
        overwrite: bool = False,
        append: bool = False,
        keep: int | None = None,
    ) -> None:
        self.name, self.folder = dataset_id, store.data_folder(dataset_id)
        self._metadata = _new_metadata(dataset_id, observation_space, action_space, env_spec)
        stored = (self._metadata[f"{kind}_space"] for kind in ("observation", "action"))
        self.form = Form(*map(store.stored_space, stored))
        self.source = source = source or Source()
        self._sources: dict[int, Source] = {}
        self._totals = _Totals()
        if overwrite and (append or keep is not None):
            raise InputError("A dataset can be overwritten or appended to, but not both.")
        with contextlib.ExitStack() as held, self._explained(InputError):
            held.enter_context(self._locked())
            if keep or (not overwrite and has_episodes(dataset_id)):
                if not append and keep is None:
                    raise InputError(
                        f'The dataset "{dataset_id}" exists already. Choose another ID, or add '
                        "--append or --overwrite."
                    )
                self._adopt(store.find_dataset(dataset_id), keep)
            if [*self._sources.values()][-1:] != [source]:
                self._sources[self.episodes] = source
            self._begin()
            self._held = held.pop_all()
        self._closed = False

    @property
    def episodes(self) -> int:
        return self._totals.episodes

    @property
    def steps(self) -> int:
        return self._totals.steps

    def write(
        self,
        observations: Any,
        actions: Any,
        rewards: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        **details: Any,
    ) -> None:
        """Add and commit a whole episode, from values that are batched over its steps.

        It has one more observation than steps. `details`, such as `seed`, are its metadata.
        """
        try:
            episode = self.form.episode(observations, actions, rewards, terminated, truncated)
            if problem := episode.misplaced_end():
                raise InputError(f"{problem.capitalize()}. Set a flag on its last step alone.")
            require_count("Its number of steps", len(episode), LONGEST_EPISODE)
            json.dumps(details)
        except (TypeError, ValueError) as error:
            raise InputError(f'An episode cannot be added to "{self.name}". {error}') from None
        self.add([episode], [details])

    def add(self, episodes: Sequence[Episode], details: Sequence[Mapping[str, Any]]) -> None:
        """Write and commit episodes that are known to be sound, each with its metadata."""
        from simduct.data.arrow import encode

        if self._closed:
            raise InputError(f'The writer of "{self.name}" has been closed.')
        number, steps, size = self._totals
        contents = encode(self.form, episodes)
        with self._explained(FaultError):
            for episode, content, own in zip(episodes, contents, details, strict=True):
                known = {"id": number, "total_steps": len(episode)}
                (folder := self.folder / str(number)).mkdir(exist_ok=True)
                (folder / EPISODE_FILE).write_bytes(content)
                (folder / METADATA).write_bytes(json.dumps({**own, **known}).encode())
                number, steps, size = number + 1, steps + len(episode), size + len(content)
            self._save(self.folder, totals := _Totals(number, steps, size))
        self._totals = totals

    def close(self) -> None:
        """Let another writer have the dataset. There is nothing left to write."""
        self._closed = True
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _locked(self) -> contextlib.AbstractContextManager[object]:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        return locked(self.folder.with_name(".lock"), f'the dataset "{self.name}"')

    def _adopt(self, dataset: Dataset, keep: int | None) -> None:
        """Go on where `dataset` ends, or after its first `keep` episodes."""
        _require_match(dataset, self.form, self.source)
        if keep is not None:
            _require_droppable(dataset, keep, self.source)
        keep = dataset.episodes if keep is None else keep
        dropped = range(keep, dataset.episodes)
        steps = dataset.steps - sum(
            store.episode_details(self.folder, number)["total_steps"] for number in dropped
        )
        files = (self.folder / f"{number}/{EPISODE_FILE}" for number in range(keep))
        size = sum(file.stat().st_size for file in files if file.exists())
        self._totals = _Totals(keep, steps, size)
        self._sources = {first: each for first, each in dataset.sources.items() if first < keep}
        self._metadata = dict(dataset.metadata)

    def _begin(self) -> None:
        """Commit the first count, and only then remove what lies beyond it."""
        for namespace in self.folder.parents[1 : self.name.count("/") + 1]:
            if not (marker := namespace / "namespace_metadata.json").exists():
                write_atomically(marker, b"{}")
        if not self.folder.exists():
            (draft := self.folder.with_name(".draft")).mkdir(exist_ok=True)
            self._save(draft, self._totals)
            draft.rename(self.folder)
        self._save(self.folder, self._totals)
        for path in list(self.folder.iterdir()):
            if path.name == METADATA or (path.name.isdecimal() and int(path.name) < self.episodes):
                continue
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def _save(self, folder: Path, totals: _Totals) -> None:
        sources = [{"first_episode": n, **vars(source)} for n, source in self._sources.items()]
        policies = dict.fromkeys(each.policy for each in self._sources.values() if each.policy)
        self._metadata |= {
            "total_episodes": totals.episodes,
            "total_steps": totals.steps,
            "dataset_size": round(totals.bytes / 1e6, 1),
            "algorithm_name": ", ".join(policies),
            "simduct": {**self._metadata["simduct"], "sources": sources},
        }
        # Waiting for the disk would cost more than the step, and a kill needs no such wait.
        write_atomically(folder / METADATA, json.dumps(self._metadata).encode(), synced=False)

    @contextlib.contextmanager
    def _explained(self, kind: type[InputError | FaultError]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise kind(
                f"{error.filename or self.folder} cannot be written: {error.strerror}. "
                "Mend that, or set MINARI_DATASETS_PATH to another folder."
            ) from None


def has_episodes(name: str) -> bool:
    """One that was begun by a command that then failed need not stand in the way of the next."""
    return store.data_folder(name).exists() and store.find_dataset(name).episodes > 0


def _new_metadata(
    name: str, observation_space: Space, action_space: Space, env_spec: str | None
) -> dict[str, Any]:
    from minari.serialization import serialize_space

    Form(observation_space, action_space)  # It names a space that cannot be stored.
    return {
        "dataset_id": name,
        "minari_version": _MINARI_VERSION,
        "data_format": "arrow",
        "jpeg_encoding": False,
        "observation_space": serialize_space(observation_space),
        "action_space": serialize_space(action_space),
        **({"env_spec": env_spec} if env_spec else {}),
        "simduct": formats.DATASET.stamp | {"versions": versions()},
    }


def _require_match(dataset: Dataset, form: Form, source: Source) -> None:
    """A task may run on several models, but rewards of different tasks must not be mixed."""
    refusal = f'Nothing can be added to "{dataset.name}"'
    if not dataset.sources:
        raise InputError(
            f"{refusal}, as simduct did not write it. Record to another ID, and join the two with "
            "`minari combine`."
        )
    for kind in ("observations", "actions"):
        old, new = getattr(dataset.form, kind).space, getattr(form, kind).space
        if old != new:
            raise InputError(f"{refusal}: its {kind} are {old}, not {new}. Choose another ID.")
    last = [*dataset.sources.values()][-1]
    if {**last.fingerprint, "model": None} != {**source.fingerprint, "model": None}:
        raise InputError(
            f"{refusal}: it was made with another task or environment, or another version of it "
            f"({last.target}). Choose another ID, or --overwrite."
        )
    if last.fingerprint != source.fingerprint:
        log.warning('simduct: "%s" will hold episodes of more than one model.', dataset.name)


def _require_droppable(dataset: Dataset, keep: int, source: Source) -> None:
    if require_count("keep", keep, store.MOST_EPISODES, least=0) > dataset.episodes:
        raise InputError(
            f'"{dataset.name}" should have {keep:,} episodes or more, but has {dataset.episodes:,}.'
            " It has been replaced since; record to another ID."
        )
    firsts = [*dataset.sources, dataset.episodes]
    for (first, other), end in zip(dataset.sources.items(), firsts[1:], strict=True):
        theirs = (other.policy, other.settings) != (source.policy, source.settings)
        if theirs and max(first, keep) < end:
            raise InputError(
                f'Going on after episode {keep:,} of "{dataset.name}" would drop what another '
                f"policy ({other.policy}) has added since. Record to another ID."
            )
