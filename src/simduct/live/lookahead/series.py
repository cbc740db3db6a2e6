"""Statistical tests of whether some series know the future of another.

Each takes a `target` over time, and `signals` over (time, signal), all finite. Data without a leak
is often predictable, by a daily cycle or by returning to its mean. So both tests use only the
residuals: the part of the target that its own past does not explain.
"""

from typing import NamedTuple

import numpy as np

from simduct.core.values import Floats

HORIZONS = 1, 3, 7, 17, 37, 101, 307, 719  # Steps. No usual period of bars divides them.
FEWEST = 60  # The fewest steps, or stretches of one horizon, that are tested.

_ORDER = 8  # The order of the autoregressive filter.
_COPY = 0.9  # The least correlation of a copy.
_STRONG = 0.5  # The least correlation of a prediction that is too good.
_SIGMAS = 5.5  # The standard errors by which that correlation must differ from chance.
_WALK = 0.05  # The most of a random walk's next change that its past explains.
_CYCLES = 86_400, 43_200, 28_800, 604_800, 302_400  # s: harmonics of the day and the week.


class LeadingSignal(NamedTuple):
    """A finding that the signal in `column` correlates with the target `steps` later."""

    column: int
    steps: int
    correlation: float


def shifted_copy(target: Floats, signals: Floats) -> LeadingSignal | None:
    """Find a signal that is the target's value or change of some steps later.

    One filter, which leaves only the target's residuals, is applied to both. A series that repeats
    itself matches the past as well as the future, and does not count.
    """
    changes = np.diff(target)
    past = np.lib.stride_tricks.sliding_window_view(changes - changes.mean(), _ORDER + 1)
    weights = np.append(-np.linalg.lstsq(past[:, :-1], past[:, -1])[0], 1)
    residuals = past @ weights
    if not residuals.std() > 1e-4 * changes.std() or np.count_nonzero(changes) < FEWEST / 2:
        return None
    count, reach = len(residuals), len(residuals) // 12
    for series in (np.diff(signals, axis=0), signals[1:]):
        filtered = np.lib.stride_tricks.sliding_window_view(series, _ORDER + 1, axis=0) @ weights
        spectra = np.fft.rfft(_standardised(filtered), 2 * count, axis=0).conj()
        spectra *= np.fft.rfft(_standardised(residuals), 2 * count)[:, None]
        by_shift = np.abs(np.fft.irfft(spectra, axis=0)) / count
        future, behind = by_shift[1 : reach + 1], by_shift[-np.arange(count // 2)].max(axis=0)
        for column in np.flatnonzero((future.max(axis=0) > _COPY) & (behind < _STRONG)).tolist():
            steps = int(future[:, column].argmax()) + 1
            return LeadingSignal(column, steps, float(future[steps - 1, column]))
    return None


def foreseen_change(
    target: Floats, signals: Floats, times: Floats, shortest: float
) -> LeadingSignal | None:
    """Find a signal that predicts a target which otherwise moves at random, as a price does.

    Args:
        shortest: The fewest steps over which a change is judged.
    """
    target, signals = _relative(target), _relative(signals)
    angles = 2 * np.pi * times[:, None] / _CYCLES
    calendar = np.column_stack([np.ones(len(times)), np.sin(angles), np.cos(angles)])
    best: LeadingSignal | None = None
    for steps in HORIZONS:
        rows = np.arange(0, len(target) - steps, steps)
        if len(rows) < FEWEST:
            break
        backs = np.unique([1, 2, 3, steps // 2 + 1, steps, 2 * steps])
        earlier = target[rows, None] - target[np.maximum(rows[:, None] - backs, 0)]
        known = np.column_stack([calendar[rows], _standardised(np.c_[target[rows], earlier])])
        change = target[rows + steps] - target[rows]
        residual = _unexplained(change, known)
        free = len(rows) - known.shape[1]
        explained = 1 - residual.var() / max(_unexplained(change, calendar[rows]).var(), 1e-300)
        if steps == 1 and explained > _WALK + 16 / free:
            return None
        if steps < shortest or not residual.std() > 1e-3 * change.std():
            continue
        candidates = _unexplained(_standardised(signals[rows]), known)
        candidates[:, candidates.std(axis=0) < 1e-6] = 0
        # Ranks must agree, so that a few crashes do not decide the result.
        strengths = np.minimum(
            _correlations(candidates, residual), _correlations(_ranks(candidates), _ranks(residual))
        )
        column = int(strengths.argmax())
        strength = float(strengths[column])
        if strength > max(_STRONG, np.tanh(_SIGMAS / free**0.5), best.correlation if best else 0):
            best = LeadingSignal(column, steps, strength)
    return best


def _relative(values: Floats) -> Floats:
    """Take logarithms of what is always positive, as a price moves in proportion to itself."""
    return np.log(values, out=values.copy(), where=(values > 0).all(axis=0))


def _standardised(values: Floats) -> Floats:
    spread = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(spread > 0, spread, 1))


def _unexplained(values: Floats, known: Floats) -> Floats:
    return np.asarray(values - known @ np.linalg.lstsq(known, values, rcond=1e-9)[0])


def _ranks(values: Floats) -> Floats:
    return values.argsort(axis=0).argsort(axis=0).astype(np.float64)


def _correlations(columns: Floats, values: Floats) -> Floats:
    return np.asarray(np.abs(_standardised(values) @ _standardised(columns)) / len(values))
