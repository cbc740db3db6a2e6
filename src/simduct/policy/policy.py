"""A trained policy, which needs nothing but NumPy to run."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from simduct.core.errors import InputError
from simduct.core.values import Array, Flags
from simduct.policy.normaliser import normalise
from simduct.spaces.coding import ActionDecoder, flatten
from simduct.spaces.nesting import Space

HEADS = 4
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
}


@dataclass(frozen=True)
class Form:
    """The properties of a policy's networks that their weights do not show.

    Attributes:
        activation: The function between layers: "tanh" or "relu".
        squashed: Whether the actor's output passes through tanh. It is clipped in any case.
        forecast: The name of the signal that the policy forecasts, if any.
    """

    activation: str = "tanh"
    squashed: bool = False
    forecast: str = ""

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"unknown activation {self.activation!r}")


PLAIN = Form()


class Policy:
    """A trained policy. Call it with an observation, or a batch, for the deterministic action.

    A policy that `has_memory` cannot be called so. `start` plays every policy.

    Attributes:
        seen_until: For a loaded policy of a live task, the time from which each kind of events is
            new to it and to all the policies and datasets that it descends from.
    """

    seen_until: Mapping[str, float]

    def __init__(
        self,
        weights: Mapping[str, Array],
        observation_space: Space,
        action_space: Space,
        form: Form = PLAIN,
    ) -> None:
        self.weights = weights
        self.form = form
        self.seen_until = {}
        self.observation_space = observation_space
        self.action_space = action_space
        self._decode = ActionDecoder(action_space)
        self._mean, self._deviation = weights["normaliser.mean"], weights["normaliser.deviation"]
        self._layers = layers_of(weights, "actor")
        inputs = (HEADS + 1) * self.attention or spaces.flatdim(observation_space)
        widths = itertools.pairwise([inputs, *self.hidden, self._decode.outputs])
        wanted = [(pair, pair[1:]) for pair in widths], {(spaces.flatdim(observation_space),)}
        shapes = [(weight.shape, bias.shape) for weight, bias in self._layers]
        if (shapes, {self._mean.shape, self._deviation.shape}) != wanted:
            raise ValueError("the weights do not fit the spaces")

    @property
    def hidden(self) -> tuple[int, ...]:
        """The widths of the actor's hidden layers."""
        return tuple(len(bias) for _, bias in self._layers[:-1])

    @property
    def attention(self) -> int:
        """The width of the attention's embedding, or 0 if there is no attention."""
        return len(self.weights.get("attention.embedding.bias", ()))

    @property
    def has_memory(self) -> bool:
        """Whether its action depends on the episode's earlier observations too."""
        return False

    def start(self) -> "Player":
        """Return a new player, for one instance or a batch whose episodes are about to start."""
        return Player(self)

    def with_weights(self, weights: Mapping[str, Array]) -> "Policy":
        """Return a policy that differs from this one in its weights alone."""
        return Policy(weights, self.observation_space, self.action_space, self.form)

    def __call__(self, observation: Any) -> Any:
        rows, batched = self.rows_of(observation)
        actions = self._decode(self._decode.best(actor_outputs(self, rows)))
        return actions if batched else actions[0]

    def forecast(self, observation: Any) -> Any:
        """Return the forecast of the signal that it was trained to predict, in the task's unit."""
        if not self.form.forecast:
            raise InputError("This policy forecasts nothing. Train it with --set forecast=SIGNAL.")
        rows, batched = self.rows_of(observation)
        mean, deviation = self.weights[f"moments.{self.form.forecast}"]
        values = mean + deviation * _head(self, "forecaster", rows)
        return values if batched else float(values[0])

    def rows_of(self, observation: Any) -> tuple[Array, bool]:
        """Return an observation or a batch as flat rows, and whether it was a batch."""
        batched = _is_batch(self.observation_space, observation)
        if not np.isfinite(rows := flatten(self.observation_space, observation)).all():
            raise InputError("The observation holds NaN or infinity, so no action follows from it.")
        return rows, batched


class Player:
    """Plays a policy through its episodes. Call it once in each step, for the action."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def __call__(self, observation: Any) -> Any:
        return self.policy(observation)

    def reset(self, mask: ArrayLike | None = None) -> None:
        """Clear the policy's memory, if it has one, before the first observation of an episode.

        `mask` marks the instances of a batch whose episodes start; by default all do.
        """

    def forget(self, restarted: Flags) -> None:
        """Do what `reset` does, under the name by which simduct's own loops call it."""
        self.reset(restarted)


def actor_outputs(policy: Policy, rows: Array) -> Array:
    """Return the mean actions on [-1, 1], or the score of every choice, for flat observations."""
    values = run_layers(policy._layers, policy.form.activation, _features(policy, rows))
    return np.tanh(values) if policy.form.squashed else values


def state_values(policy: Policy, rows: Array) -> Array:
    """Return the discounted return that the critic expects after each flat observation."""
    return np.asarray(_head(policy, "critic", rows) * policy.weights["normaliser.return_deviation"])


def layers_of(weights: Mapping[str, Array], network: str) -> list[tuple[Array, Array]]:
    """Return the weight and bias of each layer of the named network, for `x @ weight + bias`."""
    depth = sum(name.startswith(f"{network}.") for name in weights) // 2
    return [
        (weights[f"{network}.{n}.weight"].T.copy(), weights[f"{network}.{n}.bias"])
        for n in range(depth)
    ]


def _head(policy: Policy, name: str, rows: Array) -> Array:
    layers = layers_of(policy.weights, name)
    return run_layers(layers, policy.form.activation, _features(policy, rows))[:, 0]


def _features(policy: Policy, rows: Array) -> Array:
    """Normalise flat observations, and apply attention as `TorchNetwork.features` does, if any."""
    seen, width = normalise(rows, policy._mean, policy._deviation), policy.attention
    if not width:
        return seen

    def linear(name: str, values: Array) -> Array:
        weight, bias = (policy.weights[f"attention.{name}.{part}"] for part in ("weight", "bias"))
        return np.asarray(values.reshape(-1, weight.shape[1]) @ weight.T + bias)

    places = policy.weights["attention.places"]
    embedded = np.tanh(linear("embedding", seen).reshape(-1, *places.shape) + places)
    queries = linear("query", newest := embedded[:, -1]).reshape(-1, HEADS, width) / width**0.5
    scores = queries @ embedded.swapaxes(1, 2)
    shares = np.exp(scores - scores.max(axis=2, keepdims=True))
    read = shares / shares.sum(axis=2, keepdims=True) @ embedded
    return np.hstack([newest, read.reshape(-1, HEADS * width)])


def run_layers(layers: list[tuple[Array, Array]], activation: str, values: Array) -> Array:
    """Apply dense layers to rows of values, with the activation between each two."""
    activate = ACTIVATIONS[activation]
    for depth, (weight, bias) in enumerate(layers):
        values = (activate(values) if depth else values) @ weight + bias
    return values


def _is_batch(space: Space, observation: Any) -> bool:
    """Return whether `observation` has a leading batch axis. Raise if it fits neither way."""
    try:
        if isinstance(space, spaces.Dict):
            (batched,) = {_is_batch(part, observation[key]) for key, part in space.items()}
            return batched
        if isinstance(space, spaces.Tuple):
            (batched,) = {_is_batch(*pair) for pair in zip(space, observation, strict=True)}
            return batched
        array = np.asarray(observation)
        if array.dtype.kind in "biuf" and space.shape in (array.shape, array.shape[1:]):
            return array.shape != space.shape
    except (LookupError, TypeError, ValueError):
        pass
    found = f"the shape {observation.shape}" if hasattr(observation, "shape") else repr(observation)
    raise InputError(f"The policy takes observations from {space}, or a batch; not {found:.200}.")
