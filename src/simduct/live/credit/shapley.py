"""A model of an outcome from the decisions before it, whose Shapley values have a closed form.

A decision is absent when its action is the safe one. The model has a term for each decision: its
action's departure from the safe one, times a linear function of what it observed last. It has one
for each pair too: the product of their departures. A decision's Shapley value is then its own term,
and half of each of its pairs'.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array, Floats
from simduct.io import formats
from simduct.io.files import write_atomically
from simduct.live.deciding.logic import TaskLogic


class ShapleyTerms:
    """Computes the model's inputs: a decision's departure, a one, and its newest observed row."""

    def __init__(self, logic: TaskLogic) -> None:
        self._logic, controls = logic, logic.controls
        self.departures = sum(map(len, controls.levels)) or len(controls.names)
        self.width = self.departures + 1 + logic.observer.width
        self.names = [[*logic.task.actions], [*logic.task.observations], self.width]

    def __call__(self, observations: Array, commands: Floats) -> Array:
        observer, controls = self._logic.observer, self._logic.controls
        if controls.levels:
            parts = zip(commands, controls.levels, controls.safe, strict=True)
            moved = np.hstack(
                [1.0 * (c[:, None] == each) - (safe == each) for c, each, safe in parts]
            )
        else:
            moved = (2 * (commands - controls.safe) / (controls.high - controls.low)).T
        newest = observations.reshape(len(moved), observer.depth, observer.width)[:, -1]
        return np.hstack([moved, np.ones((len(moved), 1)), newest]).astype(np.float32)


@dataclass(frozen=True)
class ShapleyModel:
    """The model's weights. Decisions count from the newest; those beyond its length have no term.

    Attributes:
        own: Each decision's own weights, over (decision, departure, one and observation).
        pairs: The weight of each pair of decisions; symmetric, with a diagonal of zeros.
    """

    own: Floats
    pairs: Floats

    def values(self, rows: Array) -> Floats:
        """Return each decision's Shapley value, from rows of `ShapleyTerms`."""
        count, departures = min(len(rows), len(self.own)), self.own.shape[1]
        moved, seen = rows[:count, :departures].astype(np.float64), rows[:count, departures:]
        values = np.zeros(len(rows))
        values[:count] = np.einsum("da,dao,do->d", moved, self.own[:count], seen)
        values[:count] += (self.pairs[:count, :count] * (moved @ moved.T)).sum(axis=1) / 2
        return values

    def shares(self, rows: Array, reward: float) -> Floats:
        """Return shares that add up to `reward`. What the model leaves over is shared equally."""
        values = self.values(rows)
        return np.asarray(values + (reward - values.sum()) / len(values))

    def save(self, file: Path, terms: ShapleyTerms) -> None:
        write_atomically(file, formats.SHAPLEY.as_safetensors({"terms": terms.names}, vars(self)))

    @classmethod
    def load(cls, path: str | os.PathLike[str], terms: ShapleyTerms) -> "ShapleyModel":
        if not (file := Path(path).expanduser()).is_file():
            raise InputError(f"There is no file {file}. `simduct.live.fit_shapley` writes one.")
        with formats.reading(file, "Fit it again."):
            header, weights = formats.SHAPLEY.read_safetensors(file)
            if header["terms"] != terms.names:
                raise InputError(f"{file} was fitted to other actions or observations.")
            return cls(weights["own"], weights["pairs"])
