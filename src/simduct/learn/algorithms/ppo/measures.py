"""Sums up what an update measured, and explains an update that became non-finite."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from simduct.core.values import Array, Floats
from simduct.learn.algorithms.learner import NonFiniteError
from simduct.learn.algorithms.ppo.rollouts import Rollout

ACTOR_LOSS, CRITIC_LOSS, FORECAST_LOSS = "losses/actor", "losses/critic", "losses/forecast"
ENTROPY, GRADIENT_NORM = "learning/entropy", "learning/gradient"
DIVERGENCE, CLIPPED = "learning/divergence", "learning/clipped"

Measure: TypeAlias = tuple[str, Floats]
"""A TensorBoard tag, and a value for each gradient step."""

_MUST_BE_FINITE = {
    ACTOR_LOSS: "the actor's loss",
    CRITIC_LOSS: "the critic's loss",
    ENTROPY: "the entropy",
    GRADIENT_NORM: "the gradient's norm",
}


def combined(measures: Iterable[Measure]) -> dict[str, Floats]:
    """Join the measures of separate heads: losses add up, and norms add in quadrature."""
    by_tag = defaultdict[str, list[Floats]](list)
    for tag, values in measures:
        by_tag[tag].append(values)
    return {
        tag: np.linalg.norm(parts, axis=0) if tag == GRADIENT_NORM else np.sum(parts, axis=0)
        for tag, parts in by_tag.items()
    }


def require_finite(
    measured: dict[str, Floats], steps: int, rollout: Rollout, inputs: Array
) -> None:
    """Raise a `NonFiniteError` that says where the update after `steps` first became non-finite."""
    columns = {name: measured[tag] for tag, name in _MUST_BE_FINITE.items() if tag in measured}
    if np.isfinite(table := np.column_stack([*columns.values()])).all():
        return
    opening = f"Training became non-finite in the update after step {steps:,}"
    for name, values in (("observation", inputs), ("reward", rollout.rewards.ravel())):
        if len(places := np.argwhere(~np.isfinite(values))):
            element = f"element {places[0][1]} of " if values.ndim == 2 else ""
            raise NonFiniteError(
                f"{opening}: {element}the {name} is not finite, or too large to normalise. "
                "`simduct check` looks for the cause."
            )
    row, column = np.argwhere(~np.isfinite(table))[0]
    before = dict(zip(columns, table[max(row - 1, 0)], strict=True))
    seen = ", ".join(f"{name} {value:.3g}" for name, value in before.items())
    too_random = before.get(_MUST_BE_FINITE[ENTROPY], 0) > 10 * rollout.actions.shape[-1]
    raise NonFiniteError(
        f"{opening}: first {[*columns][column]}, in gradient step {row + 1}. The observations and "
        f"rewards were finite. {'Just before' if row else 'Then'}: {seen}. Lower the learning_rate"
        + (", or the entropy_weight." if too_random else ".")
    )
