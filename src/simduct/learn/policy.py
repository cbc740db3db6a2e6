"""A trained policy, which needs nothing but NumPy to run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.core.errors import InputError
from simduct.learn.coding import ActionDecoder, Array, Space, flatten
from simduct.learn.normaliser import normalise

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
}


@dataclass(frozen=True)
class Form:
    """What a network's weights do not say of it.

    Attributes:
        activation: What lies between its layers.
        squashed: Whether the actor's output passes through tanh. It is clipped in any case.
    """

    activation: str = "tanh"
    squashed: bool = False

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"unknown activation {self.activation!r}")


PLAIN = Form()


class Policy:
    """Maps an observation, or a batch of them, to the deterministic action."""

    def __init__(
        self,
        weights: Mapping[str, Array],
        observation_space: Space,
        action_space: Space,
        form: Form = PLAIN,
    ) -> None:
        self.weights = weights
        self.form = form
        self.observation_space = observation_space
        self.action_space = action_space
        self._decode = ActionDecoder(action_space)
        self._mean, self._deviation = weights["normaliser.mean"], weights["normaliser.deviation"]
        self._layers = _layers(weights, "actor")
        sizes = spaces.flatdim(observation_space), self._decode.outputs
        if not self._layers or sizes != (len(self._layers[0][0]), len(self._layers[-1][1])):
            raise ValueError("the weights do not fit the spaces")

    @property
    def hidden(self) -> tuple[int, ...]:
        return tuple(len(bias) for _, bias in self._layers[:-1])

    def __call__(self, observation: Any) -> Any:
        batched = _is_batch(self.observation_space, observation)
        rows = flatten(self.observation_space, observation)
        if np.isnan(rows).any():
            raise InputError("The observation holds NaN, so no action can follow from it.")
        values = _run(self._layers, self.form, normalise(rows, self._mean, self._deviation))
        if self.form.squashed:
            values = np.tanh(values)
        if self._decode.choices:
            scores = np.split(values, np.cumsum(self._decode.choices)[:-1], axis=1)
            values = np.column_stack([each.argmax(axis=1) for each in scores])
        actions = self._decode(values)
        return actions if batched else actions[0]


def state_values(policy: Policy, rows: Array) -> Array:
    """The discounted return that the critic expects after each of these flat observations."""
    weights = policy.weights
    seen = normalise(rows, weights["normaliser.mean"], weights["normaliser.deviation"])
    scale = weights["normaliser.return_deviation"]
    return np.asarray(_run(_layers(weights, "critic"), policy.form, seen)[:, 0] * scale)


def _layers(weights: Mapping[str, Array], network: str) -> list[tuple[Array, Array]]:
    depth = sum(name.startswith(f"{network}.") for name in weights) // 2
    return [
        (weights[f"{network}.{n}.weight"].T.copy(), weights[f"{network}.{n}.bias"])
        for n in range(depth)
    ]


def _run(layers: list[tuple[Array, Array]], form: Form, values: Array) -> Array:
    activate = ACTIVATIONS[form.activation]
    for depth, (weight, bias) in enumerate(layers):
        values = (activate(values) if depth else values) @ weight + bias
    return values


def _is_batch(space: Space, observation: Any) -> bool:
    """Whether `observation` has a leading axis. Raises if it fits neither way."""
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
