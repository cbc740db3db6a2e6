"""The targets and the loss of the head that forecasts a signal, which trains the attention too."""

import numpy as np

from simduct.core.values import Array, Floats
from simduct.kernel.cpu.routines import Operation
from simduct.learn.networks.network import FORECASTER, Workspace


def signal_ahead(values: Array, valid: Array, steps: int) -> Array:
    """Return a signal's value `steps` steps on, counting the current; NaN past an invalid step."""
    found, known = np.full(values.shape, np.nan), max(len(values) - steps + 1, 0)
    breaks = np.cumsum(np.concatenate([np.zeros_like(valid[:1]), ~valid]), axis=0)
    found[:known] = np.where(breaks[steps:] == breaks[:known], values[steps - 1 :], np.nan)
    return found


def forecast_error(
    rows: Array, space: Workspace, targets: Array, weight: float, losses: Floats
) -> Operation:
    """Return the equivalent of `losses.squared_error` over the targets that are not NaN."""

    def operation(index: int) -> None:
        known = ~np.isnan(wanted := targets[rows[index]])
        errors = np.where(known, space.outputs[FORECASTER][:, 0] - wanted, 0.0)
        count = max(int(known.sum()), 1)
        losses[index] = errors @ errors / count
        space.gradients[FORECASTER][:, 0] = 2 * weight * errors / count

    return operation
