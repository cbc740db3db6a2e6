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


class BatchRenderer:
    """Renders each instance of a batch.

    For the first 64 instances it keeps the steps since the last frame, for trails and traces.
    """

    def __init__(self, batch: Batch, mode: str) -> None:
        self._batch = batch
        self._renderer = Renderer(Stage.of(batch.setup.task, batch.setup.model), mode, batch.count)
        if scene := batch.setup.task.scene:
            scene.reads([*batch.binding.slots, TIME])
        size = self._first_block().nbytes
        self._undrawn: deque[Floats] = deque(maxlen=max(min(HISTORY + 1, _MOST_BYTES // size), 1))
        self._drawn: list[tuple[float, float] | None] = [None] * self._renderer.count

    def record(self) -> None:
        """Keep the present state for the next frame. Call this after each reset and step."""
        self._undrawn.append(self._first_block().copy())
        if self._renderer.mode == "human":
            self.frames()

    def frames(self) -> list[Any]:
        if not (self._undrawn or self._drawn[0]):
            raise not_ready(closed=False)
        table, binding = self._batch.table, self._batch.binding
        for index, picture in enumerate(self._renderer.pictures):
            if index < rows.LANES:
                columns = (block[:, index] for block in self._undrawn)
            else:
                columns = (each.copy() for each in [table.get(index, slice(None))])
            for position, alike in itertools.groupby(columns, _position):
                if position != self._drawn[index]:  # Not so after another instance's reset.
                    picture.add(int(position[1]), _Signals(binding, next(alike)))
                self._drawn[index] = position
        self._undrawn.clear()
        return self._renderer.frames()

    def close(self) -> None:
        self._renderer.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the renderer without its past steps, so that a copy starts at the present."""
        begun = bool(self._undrawn or self._drawn[0])
        return BatchRenderer, (self._batch, self._renderer.mode), begun

    def __setstate__(self, begun: bool) -> None:
        self._undrawn.extend([self._first_block().copy()] * begun)

    def _first_block(self) -> Floats:
        return self._batch.table.state[0, :, : self._batch.count]


class _Signals(Mapping[str, Any]):
    """One instance's signals in the task's units, each converted only when it is read."""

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


def _position(column: Floats) -> tuple[float, float]:
    return column[rows.RESETS], column[rows.STEP]
