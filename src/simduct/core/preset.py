"""The settings of a training run."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from simduct.core.errors import InputError, require_count

LONGEST_ROLLOUT = 1 << 20
MOST_REFINEMENT = 100.0

_COUNTS = {
    "steps": 10**12,
    "num_envs": 1 << 20,
    "rollout": LONGEST_ROLLOUT,
    "minibatch": 1 << 24,
    "epochs": 1000,
    "buffer": 10**8,
    "warmup": 10**8,
    "updates": 10_000,
    "target_every": 10**8,
    "forecast_steps": 10_000,
}
_RANGES = {
    "learning_rate": (1e-12, 1.0),
    "discount": (0.0, 1.0),
    "gae_lambda": (0.0, 1.0),
    "clip": (1e-6, 10.0),
    "entropy_weight": (0.0, 10.0),
    "value_weight": (0.0, 100.0),
    "forecast_weight": (0.0, 100.0),
    "max_grad_norm": (1e-6, math.inf),
    "refinement": (0.0, MOST_REFINEMENT),
    "smoothness": (0.0, 1000.0),
    "log_std": (-10.0, 3.0),
    "target_rate": (1e-6, 1.0),
    "noise": (0.0, 10.0),
    "exploring": (1e-6, 1.0),
    "epsilon": (0.0, 1.0),
    "expectile": (0.5, 0.99),
    "greed": (0.0, 1000.0),
    "conservatism": (0.0, 1000.0),
}
_LARGEST_ROLLOUT = 1 << 26
_MOST_BUDGETS = 16


@dataclass(frozen=True, kw_only=True)
class Preset:
    """How PPO trains on a task.

    Args:
        steps: The transitions to learn from. The last rollout is completed.
        num_envs: The instances that run side by side. Each agent in one gives transitions.
        rollout: The steps that each instance takes between updates.
        minibatch: The transitions in one gradient step, at most.
        epochs: The passes over each rollout.
        learning_rate: Adam's rate at the start.
        anneal: Whether the rate falls linearly to zero.
        discount: What a reward one step later is worth.
        gae_lambda: Trades the advantages' bias (0) against their variance (1).
        clip: How far an action's probability ratio may move in one update.
        entropy_weight: The bonus for keeping actions random.
        value_weight: The weight of the critics' loss. It matters mainly with attention.
        max_grad_norm: A network's gradient is scaled down to this norm, if it is longer.
        hidden: The widths of the tanh layers, of the actor and of the critic.
        log_std: The logarithm of a continuous action's initial noise, on [-1, 1].
        refinement: The transitions of the last stage, as a multiple of `steps`. That stage improves
            the policy without noise, on a compiled model.
        smoothness: What that stage charges for moving a command across its range, in standard
            deviations of a step's reward.
        unseen: The task's observations that the networks do not get.
        attention: If not 0, they read a window of observations through attention of this width.
        forecast: With attention, a signal that a further head learns to forecast.
        forecast_steps: How far ahead.
        forecast_weight: That head's share of the loss.
        budgets: For signals that are costs, the most that each one's mean over the steps may be.
        credit: Whether a live task's rewards go back to the decisions that earned them.
    """

    steps: int = 1_000_000
    num_envs: int = 64
    rollout: int = 64
    minibatch: int = 512
    epochs: int = 5
    learning_rate: float = 1e-3
    anneal: bool = True
    discount: float = 0.99
    gae_lambda: float = 0.95
    clip: float = 0.2
    entropy_weight: float = 0.0
    value_weight: float = 0.5
    max_grad_norm: float = 0.5
    hidden: tuple[int, ...] = (64, 64)
    log_std: float = -0.5
    refinement: float = 1.0
    smoothness: float = 0.8
    unseen: tuple[str, ...] = ()
    attention: int = 0
    forecast: str = ""
    forecast_steps: int = 1
    forecast_weight: float = 0.5
    budgets: Mapping[str, float] = dataclasses.field(default_factory=dict)
    credit: bool = True

    def __post_init__(self) -> None:
        check_settings(self)
        require_count("num_envs * rollout", self.num_envs * self.rollout, _LARGEST_ROLLOUT)
        if self.forecast and not self.attention:
            raise InputError("A forecast is a head of the attention network. Set attention=16.")
        if self.forecast and 2 * self.forecast_steps > self.rollout:
            raise InputError("forecast_steps must be at most half of the rollout. Raise that.")
        if self.budgets and self.num_envs < 2:
            raise InputError("With a budget, some instances measure the cost. Set num_envs=4.")

    @property
    def signals(self) -> list[str]:
        """The signals that training reads besides the reward, with the costs first."""
        return [*dict.fromkeys([*self.budgets, *filter(None, [self.forecast])])]


def check_settings(settings: Any) -> None:
    """Check the fields of a learner's frozen settings, and convert them to their types.

    A setting's name has the same meaning and limits in every learner.
    """
    for field in dataclasses.fields(settings):
        checked = _checked(field.name, getattr(settings, field.name), field.default)
        object.__setattr__(settings, field.name, checked)


def _checked(name: str, value: Any, default: object) -> Any:
    if name in _COUNTS:
        return require_count(name, value, _COUNTS[name])
    if name in _RANGES:
        low, high = _RANGES[name]
        if not (isinstance(value, numbers.Real) and low <= float(value) <= high):
            raise InputError(f"{name} must be from {low:g} to {high:g}, not {value!r}.")
        return float(value)
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return value
    if name == "attention":
        return require_count(name, value, 1024, least=0)
    if name == "forecast":
        if not (isinstance(value, str) and (value.isidentifier() or not value)):
            raise InputError(f"forecast must be the name of a signal, not {value!r}.")
        return value
    if name == "budgets":
        return _budgets(value)
    if name == "hidden":
        if not isinstance(value, tuple | list) or len(value) > 16:
            raise InputError(f"hidden must list up to 16 widths, as [64, 64], not {value!r}.")
        return tuple(require_count("A width in hidden", width, 8192) for width in value)
    assert name == "unseen", f"The setting {name} has no limits."
    if not isinstance(value, tuple | list):
        raise InputError(f'unseen must list names, as ["contacts"], not {value!r}.')
    return tuple(map(str, value))


def _budgets(given: object) -> dict[str, float]:
    if not isinstance(given, Mapping) or len(given) > _MOST_BUDGETS:
        raise InputError(
            f'budgets must map up to {_MOST_BUDGETS} names to numbers, as {{"heat": 20}}; '
            f"not {given!r:.200}."
        )
    for name, budget in given.items():
        if not (str(name).isidentifier() and isinstance(budget, numbers.Real)) or not (
            0 < float(budget) < math.inf
        ):
            raise InputError(
                f"A budget is a signal's name and a number above 0, not {name!r} and {budget!r}."
            )
    return {name: float(budget) for name, budget in sorted(given.items())}
