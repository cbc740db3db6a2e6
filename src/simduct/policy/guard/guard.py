"""A filter between a policy and a plant, which keeps actions to what a dataset supports."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.core.errors import InputError, require_count, require_extra
from simduct.core.values import Array, as_array
from simduct.policy.guard.support import Support
from simduct.spaces.coding import choices, space_to_json
from simduct.spaces.nesting import Space

THRESHOLD = 0.25

_FEWEST_TRANSITIONS = 100
_MOST_INPUTS = 2000


class Guard:
    """Moves a risky action toward the one that is usual in a dataset, and counts how often.

    Call it with an observation and an action, or a batch of both, as the environment has them.
    An action is risky if it is like those that terminated an episode there, or if the data has
    next to none like it. A continuous one is moved only until its risk is `threshold`, and a
    discrete one is replaced. It is left alone if the usual action is no safer, or if the data has
    no observation near.

    Args:
        dataset_id: A local Minari dataset. Fitting to it needs PyTorch, and up to a minute.
        threshold: The risk, between 0 and 1, above which it acts.
        avoid_ends: Turn this off where terminating is the goal, as arriving is.
        seed: The same seed and dataset give the same guard.

    Attributes:
        seen: How many actions it has been given.
        changed: How many of those it changed.
        unfamiliar: How many it left alone because their observation was far from all data.
    """

    threshold: float
    seen: int = 0
    changed: int = 0
    unfamiliar: int = 0
    observation_space: Space
    action_space: Space
    support: Support

    def __init__(
        self,
        dataset_id: str,
        *,
        threshold: float = THRESHOLD,
        avoid_ends: bool = True,
        seed: int = 0,
    ) -> None:
        if not (isinstance(threshold, float | np.floating) and 0 < float(threshold) < 1):
            raise InputError(f"A guard's threshold must lie between 0 and 1, not {threshold!r}.")
        seed = require_count("The seed", seed, 2**64 - 1, least=0)
        require_extra("torch", "offline", "Fitting a guard")
        from simduct.data.reading import read_transitions

        data = read_transitions(dataset_id)
        self.dataset_id, self.threshold, self.avoid_ends = dataset_id, float(threshold), avoid_ends
        self.observation_space, self.action_space = data.observation_space, data.action_space
        ends = data.terminated & bool(avoid_ends)
        self._require_usable(int(np.sum(~ends)))
        from simduct.policy.guard.fitting import fit_support

        self.support = fit_support(data, ends, seed)

    def __call__(self, observations: Any, actions: Any) -> Any:
        """Return the actions to take instead. Unchanged ones keep their exact values."""
        support, limit = self.support, log_odds_of(self.threshold)
        batched, proposed, usual = self._batch(observations, actions)
        situations = support.situations(observations)
        familiar = support.familiar(situations)
        proposed_odds = support.log_odds(situations, proposed)[:, 0]
        usual_odds = support.log_odds(situations, usual)[:, 0]
        risky = familiar & (proposed_odds > np.maximum(limit, usual_odds))
        taken = proposed.copy()
        if risky.any():
            taken[risky] = support.retreat(situations[risky], proposed[risky], usual[risky], limit)
        self.seen += len(proposed)
        self.changed += int((taken != proposed).any(axis=tuple(range(1, proposed.ndim))).sum())
        self.unfamiliar += int(np.sum(~familiar))
        return taken if batched else taken[0]

    def risk(self, observations: Any, actions: Any) -> Any:
        """Return each action's risk from 0 to 1; NaN where the observation is far from all data."""
        batched, proposed, _ = self._batch(observations, actions)
        situations = self.support.situations(observations)
        risks = (1 + np.tanh(self.support.log_odds(situations, proposed)[:, 0] / 2)) / 2
        risks[~self.support.familiar(situations)] = np.nan
        return risks if batched else float(risks[0])

    def _batch(self, observations: Any, actions: Any) -> tuple[bool, Array, Array]:
        """Return whether the input is a batch, and as batches the given and the usual actions."""
        space, usual = self.action_space, np.asarray(self.support.usual(observations))
        proposed = as_array(actions)
        if proposed.dtype.kind not in "biuf" or proposed.shape != usual.shape:
            raise InputError(
                f"For these observations the guard takes actions of the shape {usual.shape}, "
                f"not {actions!r:.200}."
            )
        rows = proposed.reshape(-1, *(space.shape or ()))
        if not _allowed(space, rows):
            raise InputError(f"The guard takes finite actions from {space}, not {actions!r:.200}.")
        dtype = proposed.dtype if proposed.dtype.kind == "f" == usual.dtype.kind else usual.dtype
        return usual.shape != space.shape, rows.astype(dtype), usual.reshape(rows.shape)

    def _require_usable(self, transitions: int) -> None:
        problem = f'No guard can be fitted to "{self.dataset_id}"'
        try:
            space_to_json(self.observation_space), choices(self.action_space)
        except InputError:
            raise InputError(
                f"{problem}, which has the spaces {self.observation_space} and "
                f"{self.action_space}. It takes those that `simduct train` does."
            ) from None
        inputs = spaces.flatdim(self.observation_space) + spaces.flatdim(self.action_space)
        if inputs > _MOST_INPUTS:
            raise InputError(
                f"{problem}: an observation and an action have {inputs:,} numbers, and the limit "
                f"is {_MOST_INPUTS:,}. Record fewer signals."
            )
        if transitions < _FEWEST_TRANSITIONS:
            raise InputError(
                f"{problem}: it needs {_FEWEST_TRANSITIONS} transitions to keep to, and there are "
                f"{transitions}. Add some with `simduct record --append`."
            )


def log_odds_of(risk: float) -> float:
    return math.log(risk / (1 - risk))


def require_same_spaces(guard: Guard, observations: Space, actions: Space, whose: str) -> None:
    """Raise unless the guard's dataset has these spaces, which are those of `whose`."""
    for kind, other in (("observation", observations), ("action", actions)):
        if (own := getattr(guard, f"{kind}_space")) != other:
            raise InputError(
                f'The {kind} space of "{guard.dataset_id}" is {own}, but that of {whose} is '
                f"{other}. Record the dataset on the task that is to be guarded."
            )


def _allowed(space: Space, actions: Array) -> bool:
    if not np.isfinite(actions).all():
        return False
    if isinstance(space, spaces.Box):
        return True
    counts = choices(space)
    offsets = (actions.astype(np.float64) - getattr(space, "start", 0)).reshape(-1, len(counts))
    return bool(np.all((offsets == np.rint(offsets)) & (offsets >= 0) & (offsets < counts)))
