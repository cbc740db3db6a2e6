"""Measures a surrogate's error over whole rollouts of held-out recordings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simduct.core.model import Model
from simduct.core.values import Floats
from simduct.fit.recordings import Recordings, Stretch
from simduct.models.surrogate.dynamics import MEMORY

_DIVERGED = 10.0  # Ranges. A rollout that has diverged counts as this far off.
_TAIL = 0.01  # The share of values at either end among which outliers are sought.


@dataclass(frozen=True)
class OutputError:
    """The error of one output, as shares of the range that it covers in all recordings.

    Outliers, such as a logger's 9999, are no part of that range.
    """

    rms: float
    worst: float
    range: float
    unit: str | None


def roll_out(
    model: Model, recordings: Recordings, stretch: Stretch, remembered: Iterable[str]
) -> dict[str, Floats]:
    """Return the outputs that `model` gives from a stretch's start and its inputs alone.

    `remembered` are the outputs that its memory holds.
    """
    interface, signals, first = model.interface, stretch.signals, stretch.first
    known = [name for name in signals if first or name in interface.settable]
    start = {**interface.defaults, **{name: signals[name][first] for name in known}}
    if first and MEMORY in interface.signals:
        depth = interface.signals[MEMORY].shape[0]
        start[MEMORY] = stretch.history(remembered, recordings.inputs, depth)[0, 1:]
    simulator = model.open(recordings.period)
    with np.errstate(all="ignore"):
        rows = [simulator.reset(start, 0)]
        try:
            for step in range(first + 1, first + len(stretch) + 1):
                rows.append(simulator.advance({n: signals[n][step] for n in recordings.inputs}))
        except (ArithmeticError, ValueError):  # It has driven the equations out of their domain.
            lost = {name: np.full(s.shape, np.nan) for name, s in recordings.outputs.items()}
            rows += [lost] * (len(stretch) + 1 - len(rows))
    return {name: np.array([row[name] for row in rows]) for name in recordings.outputs}


def output_errors(
    everything: Recordings, held: Recordings, rollouts: Sequence[Mapping[str, Floats]]
) -> dict[str, OutputError]:
    """Return each output's error between the `held` recordings and their rollouts."""
    found = {}
    for name, signal in held.outputs.items():
        span = np.apply_along_axis(_range, 0, everything.values(name))
        gaps = np.concatenate([rollout[name] for rollout in rollouts]) - held.values(name)
        shares = np.abs(gaps) / np.where(span > 0, span, 1)
        shares = np.nan_to_num(shares, nan=_DIVERGED).clip(0, _DIVERGED)
        rms = float(np.sqrt(np.mean(shares**2, axis=0)).max())
        found[name] = OutputError(rms, float(shares.max()), float(span.max()), signal.unit)
    return found


def _range(values: Floats) -> float:
    """Return the range without outliers: values beyond a gap wider than the central 98%."""
    ordered = np.sort(values)
    bulk = np.ptp(np.quantile(ordered, [_TAIL, 1 - _TAIL], method="nearest")) or np.inf
    groups = np.split(ordered, np.flatnonzero(np.diff(ordered) > bulk) + 1)
    return float(np.ptp(max(groups, key=len)))
