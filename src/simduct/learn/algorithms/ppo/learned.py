"""All that PPO learns, and its conversion to and from stored policies and checkpoints."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from simduct.core.errors import InputError
from simduct.core.preset import Preset
from simduct.core.values import Array
from simduct.learn.algorithms.learner import State
from simduct.learn.algorithms.ppo.budgets import Multipliers
from simduct.learn.algorithms.ppo.rollouts import Rollout
from simduct.learn.networks.actor import Normaliser
from simduct.learn.networks.initial import initial_weights
from simduct.learn.networks.network import Network, Parameter
from simduct.learn.networks.opening import open_networks
from simduct.policy.normaliser import Moments
from simduct.policy.policy import PLAIN, Form, Policy
from simduct.spaces.coding import choices, flat_size
from simduct.spaces.nesting import Space

_FROZEN_COUNT = 10**9  # A normaliser that counts this many samples no longer moves.
_CHANGED = "What the policy sees or commands has changed since the checkpoint, so it cannot go on"
_REMEDY = "Undo the change, or start a new run."


class Learned:
    """PPO's networks with their optimisers, its normalisers, multipliers and random generator.

    `columns` selects the elements of the flat observation that the networks get; by default all.
    """

    def __init__(
        self,
        observations: Space,
        actions: Space,
        preset: Preset,
        seed: int,
        device: str = "cpu",
        columns: Array | None = None,
    ) -> None:
        self.preset, self._device, self._spaces = preset, device, (observations, actions)
        self.choices = choices(actions)
        self._size = flat_size(observations)
        self.columns = np.arange(self._size) if columns is None else columns
        self.random = np.random.default_rng(seed)
        weights = initial_weights(preset, observations, len(self.columns), actions, self.random)
        self._names = list(weights)
        self._open({name: Parameter.untrained(array) for name, array in weights.items()}, PLAIN)
        self.multipliers = Multipliers(preset.budgets)
        self.observation_moments, self.return_moments = Moments(len(self.columns)), Moments(1)
        self.signal_moments = {name: Moments(1) for name in preset.signals}

    def network_of(self, head: str) -> Network:
        return next(network for network in self.networks if head in network.heads)

    def normaliser(self) -> Normaliser:
        moments = self.observation_moments
        return Normaliser(self.columns, moments.mean, moments.deviation)

    def observe(self, observations: Array) -> None:
        """Update the normaliser with flat observations, which may have any leading axes."""
        self.observation_moments.update(observations.reshape(-1, self._size)[:, self.columns])

    def observe_signals(self, rollout: Rollout) -> dict[str, Array]:
        """Update the moments of the rollout's signals, and return them with means where unknown."""
        signals = {}
        for column, (name, moments) in enumerate(self.signal_moments.items()):
            assert rollout.signals is not None
            values = rollout.signals[..., column]
            moments.update(values[rollout.valid & np.isfinite(values)][:, None])
            signals[name] = np.where(np.isfinite(values), values, moments.mean)
        return signals

    def policy(self) -> Policy:
        """Return a copy of the policy and critics. Observations left out get weights of zero."""
        stored = {name: each.value for name, each in self._parameters().items()}
        stored |= {
            "normaliser.mean": self.observation_moments.mean,
            "normaliser.deviation": self.observation_moments.deviation,
            "normaliser.return_deviation": self.return_moments.deviation,
        }
        for name, moments in self.signal_moments.items():
            stored[f"moments.{name}"] = np.concatenate([moments.mean, moments.deviation])
        for name, value in zip(self.preset.budgets, self.multipliers.integral, strict=True):
            stored[f"multiplier.{name}"] = np.array([value])
        for name in filter(self._lacks_columns, stored):
            shape = (*stored[name].shape[:-1], self._size)
            whole = np.full(shape, name.endswith("deviation"), stored[name].dtype)
            whole[..., self.columns], stored[name] = stored[name], whole
        form = dataclasses.replace(self._form, forecast=self.preset.forecast)
        return Policy(stored, *self._spaces, form)

    def adopt(self, policy: Policy) -> None:
        """Initialise the networks, normalisers and multipliers from a trained policy.

        The normalisers are frozen, or the first few observations would change what every weight
        means.
        """
        weights = {
            name: array[..., self.columns] if self._lacks_columns(name) else array
            for name, array in policy.weights.items()
        }
        own = self._parameters()
        given = {name: Parameter.untrained(weights[name]) for name in own if name in weights}
        self._require_shapes(given, "The policy to start from is damaged", "Use another.")
        self._open(own | given, policy.form)
        frozen = [
            (self.observation_moments, weights["normaliser.mean"], weights["normaliser.deviation"])
        ]
        if (deviation := weights.get("normaliser.return_deviation")) is not None:
            frozen.append((self.return_moments, np.zeros(1), deviation))
        for name, moments in self.signal_moments.items():
            if (pair := weights.get(f"moments.{name}")) is not None:
                frozen.append((moments, pair[:1], pair[1:]))
        for moments, mean, deviation in frozen:
            moments.count = _FROZEN_COUNT
            moments.mean, moments.variance = mean.astype(float), deviation.astype(float) ** 2
        integrals = [weights.get(f"multiplier.{name}", [0.0])[0] for name in self.preset.budgets]
        self.multipliers.integral = np.array(integrals)

    def state(self) -> State:
        """Return the part of a checkpoint, which either back end can resume."""
        values, means, squares, steps = map(list, zip(*self._parameters().values(), strict=True))
        return {
            "network": dict(zip(self._names, values, strict=True)),
            "form": dataclasses.astuple(self._form),
            "optimiser": {"means": means, "squares": squares, "steps": steps},
            "generator": {"numpy": self.random.bit_generator.state},
            "moments": [*map(vars, self._moments())],
            "multipliers": [self.multipliers.integral, self.multipliers.excess],
        }

    def restore(self, state: State) -> None:
        adam = (state["optimiser"][part] for part in ("means", "squares", "steps"))
        parameters = {
            name: Parameter(value, mean, square, int(steps))
            for (name, value), mean, square, steps in zip(
                state["network"].items(), *adam, strict=True
            )
        }
        if parameters.keys() != set(self._names):
            raise InputError(f"{_CHANGED}: it has the networks {sorted(parameters)}. {_REMEDY}")
        self._require_shapes(parameters, _CHANGED, _REMEDY)
        self._open(parameters, Form(*state["form"]))
        if "numpy" in state["generator"]:  # A checkpoint of version 1 has PyTorch's generator.
            self.random.bit_generator.state = state["generator"]["numpy"]
        for moments, saved in zip(self._moments(), state["moments"], strict=True):
            moments.count = saved["count"]
            moments.mean, moments.variance = (
                saved[n].reshape(len(moments.mean)) for n in ("mean", "variance")
            )
        self.multipliers.integral, self.multipliers.excess = state["multipliers"]

    def _require_shapes(self, given: Mapping[str, Parameter], problem: str, remedy: str) -> None:
        """Raise unless `given` fits the spaces and settings. Compiled code would not notice."""
        own = self._parameters()
        for name, parameter in given.items():
            for shape in {array.shape for array in parameter[:3]} - {own[name].value.shape}:
                raise InputError(
                    f'{problem}: "{name}" has the shape {shape}, and not {own[name].value.shape}. '
                    + remedy
                )

    def _open(self, parameters: Mapping[str, Parameter], form: Form) -> None:
        self.networks, self._form = open_networks(parameters, form, self._device), form

    def _parameters(self) -> dict[str, Parameter]:
        found = {name: each for net in self.networks for name, each in net.parameters().items()}
        return {name: found[name] for name in self._names}

    def _moments(self) -> list[Moments]:
        return [self.observation_moments, self.return_moments, *self.signal_moments.values()]

    def _lacks_columns(self, name: str) -> bool:
        """Return whether our array of this name covers fewer observations than a policy's does."""
        observed = name.endswith(".0.weight") or name in ("normaliser.mean", "normaliser.deviation")
        return observed and len(self.columns) < self._size
