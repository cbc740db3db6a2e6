"""The metrics of a response. Each array has a row for each sample, and a column for each trial.

An `error` is the signal minus its reference, from the sample at which the step is made.
"""

import math

import numpy as np

from simduct.core.values import Floats

STEADY_SHARE = 0.2  # The last part of a response, in which it must have settled.


def steady_from(samples: int) -> int:
    """Return the first sample of the last fifth of a response."""
    return samples - math.ceil(samples * STEADY_SHARE)


def overshoot(error: Floats, step: Floats) -> Floats:
    """Return how far a signal passes its reference in the direction of the reference's `step`.

    Where `step` is 0, it is the largest distance to either side.
    """
    beyond = np.where(step == 0, np.abs(error), error * np.sign(step))
    return np.asarray(beyond.max(axis=0).clip(min=0))


def settling_periods(error: Floats, band: Floats) -> Floats:
    """Return the first sample from which a signal stays within `band` of its reference.

    It is infinite unless the signal stays there for the last fifth, as an oscillation that happens
    to end inside the band has not settled.
    """
    outside = np.abs(error) > band
    settled = np.where(outside.any(axis=0), len(error) - outside[::-1].argmax(axis=0), 0)
    return np.where(settled > steady_from(len(error)), np.inf, settled)


def steady_error(error: Floats) -> Floats:
    """Return the magnitude of the mean error in the last fifth."""
    return np.asarray(np.abs(error[steady_from(len(error)) :].mean(axis=0)))


def ripple(error: Floats) -> Floats:
    """Return the swing from peak to peak in the last fifth."""
    return np.asarray(np.ptp(error[steady_from(len(error)) :], axis=0))


def peak(signal: Floats) -> Floats:
    return np.asarray(np.abs(signal).max(axis=0))


def effort(signal: Floats) -> Floats:
    """Return the root mean square."""
    return np.asarray(np.sqrt(np.square(signal).mean(axis=0)))
