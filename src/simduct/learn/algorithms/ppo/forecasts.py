"""The targets and the loss of the head that forecasts a signal, which trains the attention too."""

from collections.abc import Mapping

import numpy as np

from simduct.core.preset import Preset
from simduct.core.values import Array
from simduct.learn.algorithms.ppo.losses import Loss
from simduct.learn.algorithms.ppo.measures import FORECAST_LOSS
from simduct.learn.algorithms.ppo.rollouts import Rollout, Samples
from simduct.learn.networks.network import FORECASTER, Workspace
from simduct.policy.normaliser import Moments, normalise


def signal_ahead(values: Array, valid: Array, steps: int) -> Array:
    """Return a signal's value `steps` steps on, counting the current; NaN past an invalid step."""
    found, known = np.full(values.shape, np.nan), max(len(values) - steps + 1, 0)
    breaks = np.cumsum(np.concatenate([np.zeros_like(valid[:1]), ~valid]), axis=0)
    found[:known] = np.where(breaks[steps:] == breaks[:known], values[steps - 1 :], np.nan)
    return found


def forecast_targets(
    preset: Preset, signals: Mapping[str, Array], moments: Mapping[str, Moments], rollout: Rollout
) -> Array:
    """Return the normalised future of the forecast signal for each sample; NaN if unknown."""
    future = signal_ahead(signals[preset.forecast], rollout.valid, preset.forecast_steps)
    own = moments[preset.forecast]
    return normalise(future.ravel(), own.mean, own.deviation)


def forecast_loss(preset: Preset, rows: Array, workspace: Workspace, samples: Samples) -> Loss:
    """Return the weighted mean squared error of the forecasts whose targets are known."""
    losses = np.zeros(len(rows))

    def error(index: int) -> None:
        known = ~np.isnan(wanted := samples.targets[FORECASTER][rows[index]])
        errors = np.where(known, workspace.outputs[FORECASTER][:, 0] - wanted, 0.0)
        count = max(int(known.sum()), 1)
        losses[index] = errors @ errors / count
        workspace.gradients[FORECASTER][:, 0] = 2 * preset.forecast_weight * errors / count

    return Loss([error], [(FORECAST_LOSS, losses)])
