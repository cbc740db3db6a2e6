"""Renders a batch. It only ever reads the state, so no trajectory can depend on it."""

import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from simduct.core.values import TIME, Floats
from simduct.draw.renderer import Renderer
from simduct.draw.stage import HISTORY, Stage
from simduct.envs.batch.batch import Batch
from simduct.envs.options import not_ready
from simduct.kernel import rows
from simduct.kernel.binding import Binding

_MOST_BYTES = 64 << 20


class Footage:
    """Keeps the steps since the last frame, for trails and traces, of the first 64 instances."""

    def __init__(self, batch: Batch, mode: str) -> None:
        self._batch = batch
        self._renderer = Renderer(Stage.of(batch.setup.task, batch.setup.model), mode, batch.count)
        if scene := batch.setup.task.scene:
            scene.reads([*batch.binding.slots, TIME])
        size = self._first_block().nbytes
        self._unseen: deque[Floats] = deque(maxlen=max(min(HISTORY + 1, _MOST_BYTES // size), 1))
        self._seen: list[tuple[float, float] | None] = [None] * self._renderer.count

    def note(self) -> None:
        """After each reset and step."""
        self._unseen.append(self._first_block().copy())
        if self._renderer.mode == "human":
            self.frames()

    def frames(self) -> list[Any]:
        if not (self._unseen or self._seen[0]):
            raise not_ready(closed=False)
        table, binding = self._batch.table, self._batch.binding
        for index, picture in enumerate(self._renderer.pictures):
            if index < rows.LANES:
                columns = (block[:, index] for block in self._unseen)
            else:
                columns = (each.copy() for each in [table.get(index, slice(None))])
            for moment, alike in itertools.groupby(columns, _moment):
                if moment != self._seen[index]:  # Another instance's reset is no step of this one.
                    picture.add(int(moment[1]), _Signals(binding, next(alike)))
                self._seen[index] = moment
        self._unseen.clear()
        return self._renderer.frames()

    def close(self) -> None:
        self._renderer.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy begins at the present."""
        return Footage, (self._batch, self._renderer.mode), bool(self._unseen or self._seen[0])

    def __setstate__(self, begun: bool) -> None:
        self._unseen.extend([self._first_block().copy()] * begun)

    def _first_block(self) -> Floats:
        return self._batch.table.state[0, :, : self._batch.count]


class _Signals(Mapping[str, Any]):
    """One instance's, in the task's units. Only those that are read are converted."""

    def __init__(self, binding: Binding, column: Floats) -> None:
        self._binding, self._column = binding, column

    def __getitem__(self, name: str) -> Any:
        if name == TIME:
            return float(self._column[rows.STEP]) * self._binding.task.period
        slot = self._binding.slots[name]
        stored = (
            self._column[slot.rows].reshape(slot.shape) if slot.shape else self._column[slot.row]
        )
        return slot.to_task(stored)

    def __contains__(self, name: object) -> bool:
        return name == TIME or name in self._binding.slots

    def __iter__(self) -> Iterator[str]:
        return iter([*self._binding.slots, TIME])

    def __len__(self) -> int:
        return len(self._binding.slots) + 1


def _moment(column: Floats) -> tuple[float, float]:
    return column[rows.RESETS], column[rows.STEP]
