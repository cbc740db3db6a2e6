"""Off-policy estimates of a policy's reward from logged discrete actions (Dudik et al., 2011)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simduct.core.errors import InputError
from simduct.core.values import Array, Floats, as_floats
from simduct.learn.evaluation.intervals import (
    FEWEST_BLOCKS,
    around,
    block_sums,
    interval_of_blocks,
    wider,
)

MOST_CONTEXT = 256  # Columns.

_FOLDS = 5
_PENALTIES = 10.0 ** np.arange(0, 8)


class Estimate(NamedTuple):
    """A mean reward and its 95% interval, which is infinite if there are too few times for one."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimates:
    """Several estimates of a new policy's mean reward, beside that of the logging policy.

    Attributes:
        logged: What the logging policy itself earned.
        ips: Inverse propensity scoring: each reward, weighted by how much likelier the new policy
            makes its action.
        snips: Self-normalised IPS, which is divided by the weights' mean.
        doubly_robust: A fitted model's prediction, corrected by its weighted errors.
        effective: The effective sample size, in decisions of the new policy's own.
    """

    logged: Estimate
    ips: Estimate
    snips: Estimate
    doubly_robust: Estimate
    effective: float


def estimate(
    actions: ArrayLike,
    propensities: ArrayLike,
    rewards: ArrayLike,
    chances: ArrayLike,
    contexts: ArrayLike | None = None,
    times: ArrayLike | None = None,
) -> Estimates:
    """Estimate a new policy's mean reward from a log in which each reward is due to one decision.

    The logging policy must give some chance to every action that the new one takes.

    Args:
        actions: The logged actions, numbered from 0.
        propensities: The probability that the logging policy gave each of them.
        rewards: The reward of each.
        chances: The new policy's probability of every action: a row for each decision, or one row.
        contexts: A row of up to 256 numbers for each decision, for the model of the reward.
        times: When each decision was made, as a number. By default, one after another as they are
            given. Rewards are correlated over time, so the intervals are over blocks of it.
    """
    rewards, propensities = as_floats("rewards", rewards), as_floats("propensities", propensities)
    taken, chances = as_floats("actions", actions), as_floats("chances", chances)
    count = rewards.size
    known = np.zeros((count, 0)) if contexts is None else as_floats("contexts", contexts)
    if count < 2 or {rewards.shape, propensities.shape, taken.shape} != {(count,)}:
        raise InputError("actions, propensities and rewards need one length, of 2 or more.")
    moments = np.arange(count, dtype=np.float64) if times is None else as_floats("times", times)
    if moments.shape != (count,):
        raise InputError(f"times must be {count:,} numbers, one for each decision.")
    if not ((propensities > 0) & (propensities <= 1)).all():
        raise InputError("Each of the propensities must be above 0, and 1 at most.")
    if not chances.ndim or chances.shape[:-1] not in ((), (count,)):
        raise InputError(f"chances must be one row or {count:,}, not of the shape {chances.shape}.")
    if (chances < 0).any() or not np.allclose(chances.sum(axis=-1), 1, atol=1e-3):
        raise InputError("chances are probabilities, so each row must add up to 1.")
    if not np.isin(taken, np.arange(chances.shape[-1])).all():
        raise InputError(f"actions must be whole numbers from 0 to {chances.shape[-1] - 1}.")
    if known.ndim != 2 or len(known) != count or known.shape[1] > MOST_CONTEXT:
        raise InputError(f"contexts must be {count:,} rows of up to {MOST_CONTEXT} numbers.")
    chances, chosen = np.broadcast_to(chances, (count, chances.shape[-1])), taken.astype(np.intp)
    weights = chances[np.arange(count), chosen] / propensities
    if not weights.any():
        raise InputError("The new policy takes none of the logged actions, so they tell nothing.")
    normalised = weights @ rewards / weights.sum()
    linearised = normalised + weights * (rewards - normalised) / weights.mean()  # The delta method.
    return Estimates(
        _mean(rewards, moments),
        _mean(weights * rewards, moments),
        _mean(linearised, moments),
        _mean(doubly_robust(chosen, propensities, rewards, chances, known), moments),
        float(weights.sum() ** 2 / (weights @ weights)),
    )


def doubly_robust(
    actions: Array, propensities: Floats, rewards: Floats, chances: Array, contexts: Array
) -> Floats:
    """Return each decision's doubly robust term. `chances` may be a difference of two policies'.

    The model is a ridge regression for all actions, plus one for each. No reward is predicted by a
    model that was fitted to it, as that would hide the model's errors.
    """
    count, deviations = len(rewards), contexts.std(axis=0)
    varied = deviations > 1e-9 * np.abs(contexts).max(axis=0)
    scaled = (contexts[:, varied] - contexts[:, varied].mean(axis=0)) / deviations[varied]
    inputs, folds = np.c_[np.ones(count), scaled], np.arange(count) * _FOLDS // count
    parts = [folds == fold for fold in range(_FOLDS)]
    means = np.array([rewards[~part].mean() if not part.all() else 0.0 for part in parts])
    common = _ridges(inputs, rewards - means[folds], folds, [np.arange(count)])[0]
    common[:, 0] += means
    left = rewards - np.einsum("nd,nd->n", inputs, common[folds])
    groups = np.split(np.argsort(actions), np.cumsum(np.bincount(actions, None, chances.shape[1])))
    models = common + _ridges(inputs, left, folds, groups[:-1])
    terms = np.empty(count)
    for fold, part in enumerate(parts):
        predicted, own = inputs[part] @ models[:, fold].T, (np.arange(part.sum()), actions[part])
        errors = (rewards[part] - predicted[own]) / propensities[part]
        terms[part] = (chances[part] * predicted).sum(axis=1) + chances[part][own] * errors
    return terms


def _ridges(inputs: Floats, wanted: Floats, folds: Array, groups: list[Array]) -> Floats:
    """Return ridge weights over (group, left-out fold, input), at the best-scoring penalty."""
    weights = np.zeros((len(_PENALTIES), len(groups), _FOLDS, inputs.shape[1]))
    errors = np.zeros(len(_PENALTIES))
    for group, rows in enumerate(groups):
        parts = [rows[folds[rows] == fold] for fold in range(_FOLDS)]
        grams = np.array([inputs[part].T @ inputs[part] for part in parts])
        moments = np.array([wanted[part] @ inputs[part] for part in parts])
        for fold, part in enumerate(parts):
            sizes, axes = np.linalg.eigh(grams.sum(axis=0) - grams[fold])
            along = (moments.sum(axis=0) - moments[fold]) @ axes
            weights[:, group, fold] = fitted = along / (sizes + _PENALTIES[:, None]) @ axes.T
            errors += ((fitted @ inputs[part].T - wanted[part]) ** 2).sum(axis=1)
    return np.asarray(weights[errors.argmin()])


def _mean(terms: Floats, times: Floats) -> Estimate:
    """Return the mean, with the wider of two intervals: over blocks of time, or single terms."""
    mean, count = float(terms.mean()), len(terms)
    if len(deviations := block_sums(times, terms - mean) / count) < FEWEST_BLOCKS:
        return Estimate(mean, -math.inf, math.inf)
    independent = around(mean, float(terms.var(ddof=1)) / count, count - 1)
    by_blocks = interval_of_blocks(deviations + mean / len(deviations))
    return Estimate(mean, *wider(independent, by_blocks))
