"""PPO's networks and their update from a rollout (Schulman et al., 2017)."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from simduct.core.errors import InputError
from simduct.core.preset import Preset
from simduct.core.values import Array
from simduct.learn.algorithms.learner import NonFiniteError, State
from simduct.learn.algorithms.ppo.adam import Adam
from simduct.learn.algorithms.ppo.budgets import Multipliers
from simduct.learn.algorithms.ppo.network import ActorCritic, Attention
from simduct.learn.algorithms.ppo.rollouts import Rollout, estimate_advantages, signal_ahead
from simduct.policy.normaliser import LIMIT, Moments, normalise
from simduct.policy.policy import Form, Policy
from simduct.spaces.coding import ActionDecoder, flat_size, flatten
from simduct.spaces.nesting import Space

_FROZEN_COUNT = 10**9  # A normaliser that counts this many samples no longer moves.
_MAX_IMPORTANCE_WEIGHT = 2.0  # For an action that an earlier version of the policy chose.
_MEASURES = ("losses/actor", "losses/critic", "learning/entropy", "learning/gradient")


class Samples(NamedTuple):
    """The valid transitions of a rollout, one in each row, as the losses need them.

    Attributes:
        log_probabilities: Those of the actions before the update.
        returns: The targets of the value losses, with a column for each critic.
        forecasts: The targets of the forecast, which are NaN where the future is unknown.
    """

    observations: Tensor
    actions: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    returns: Tensor
    forecasts: Tensor


class Agent:
    """PPO's actor, critics, optimiser and normalisers. It needs no environment.

    `columns` selects the elements of the flat observation that the networks get; by default all.
    """

    def __init__(
        self,
        observations: Space,
        actions: Space,
        preset: Preset,
        seed: int,
        device: torch.device,
        columns: Array | None = None,
    ) -> None:
        self.preset, self.device, self._spaces = preset, device, (observations, actions)
        self.decode, self._columns = ActionDecoder(actions), columns
        inputs = flat_size(observations) if columns is None else len(columns)
        random = torch.Generator().manual_seed(seed)
        self.network = ActorCritic(
            Attention(*_window(observations), preset.attention, random)
            if preset.attention
            else inputs,
            preset.hidden,
            self.decode.outputs,
            self.decode.choices,
            preset.log_std,
            random,
            [*preset.budgets],
            bool(preset.forecast),
        ).to(device)
        self.generator = torch.Generator(device).manual_seed(seed + 1)
        self.optimiser = Adam(self.network.parameters())
        self.multipliers = Multipliers(preset.budgets)
        self.observation_moments, self.return_moments = Moments(inputs), Moments(1)
        self._signal_moments = {name: Moments(1) for name in preset.signals}

    def see(self, observations: object) -> Array:
        """Return a batch of observations flat and normalised, after updating the normaliser."""
        rows, moments = flatten(self._spaces[0], observations), self.observation_moments
        moments.update(rows := rows if self._columns is None else rows[:, self._columns])
        return normalise(rows, moments.mean, moments.deviation)

    @torch.no_grad()
    def act(self, observations: Array, deterministic: Tensor | None = None) -> Array:
        """Sample an action for each normalised observation; without noise where `deterministic`."""
        features = self._features(observations)
        return self.network.sample(features, self.generator, deterministic).cpu().numpy()

    @torch.no_grad()
    def log_probabilities(self, observations: Array, actions: Array) -> Array:
        """Return the log-probability of each action under the current policy."""
        features = self._features(observations)
        found, _ = self.network.log_probability_and_entropy(features, self._tensor(actions))
        return found.cpu().numpy()

    def update(
        self, rollout: Rollout, rate: float, steps: int, *, critics_only: bool = False
    ) -> dict[str, float]:
        """Train on the rollout's valid transitions, and return measurements by TensorBoard tag.

        `rate` is the learning rate. `steps` only says in a `NonFiniteError` how far training came.
        """
        preset, history, forecast_losses = self.preset, [], []
        samples = self._samples(rollout)
        count = len(samples.advantages)
        for _ in range(preset.epochs):
            order = torch.randperm(count, generator=self.generator, device=self.device)
            minibatches = math.ceil(count / preset.minibatch)
            for columns in zip(*(c[order].tensor_split(minibatches) for c in samples), strict=True):
                features = self.network.features((minibatch := Samples(*columns)).observations)
                policy_loss, value_loss, entropy, ratios = self._losses(features, minibatch)
                loss = preset.value_weight * value_loss
                if not critics_only:
                    loss = loss + policy_loss - preset.entropy_weight * entropy
                if preset.forecast:
                    forecast_losses.append(self._forecast_error(features, minibatch.forecasts))
                    loss = loss + preset.forecast_weight * forecast_losses[-1]
                gradient_norm = self.optimiser.step(loss, rate, preset.max_grad_norm)
                losses = policy_loss.detach(), value_loss.detach()
                history += [*losses, entropy.detach(), gradient_norm]
        measured = torch.stack(history).reshape(-1, len(_MEASURES)).cpu().numpy()
        if not np.isfinite(measured).all():
            raise NonFiniteError(_explain_non_finite(steps, rollout, measured))
        last_ratios = ratios.detach().cpu().numpy().clip(1e-30)
        kl_divergence = np.mean(last_ratios - 1 - np.log(last_ratios))  # Schulman's estimator.
        measures = dict(zip(_MEASURES, measured.mean(axis=0).tolist(), strict=True)) | {
            "learning/divergence": float(kl_divergence),
            "learning/clipped": float(np.mean(np.abs(last_ratios - 1) > preset.clip)),
            "learning/rate": rate,
        }
        if forecast_losses:
            measures["losses/forecast"] = torch.stack(forecast_losses).mean().item()
        multipliers = zip(preset.budgets, self.multipliers.values.tolist(), strict=True)
        return measures | {f"multipliers/{name}": value for name, value in multipliers}

    @torch.no_grad()
    def _samples(self, rollout: Rollout) -> Samples:
        """Compute the advantage, return and log-probability of each valid transition."""
        preset, valid, features = self.preset, rollout.valid, self._features(rollout.observations)
        # Rewards are scaled so that returns are near unit size; shifting would change the task.
        streams = [np.clip(rollout.rewards / self.return_moments.deviation, -LIMIT, LIMIT)]
        signals = self._signals(rollout)
        streams += [self._excess_cost(name, signals[name]) for name in preset.budgets]
        by_critic, returns = [], []
        for rewards, predicted in zip(streams, self.network.values(features), strict=True):
            values, stream = predicted.cpu().numpy(), dataclasses.replace(rollout, rewards=rewards)
            estimates = estimate_advantages(stream, values, preset.discount, preset.gae_lambda)
            by_critic.append(estimates[valid])
            returns.append(values[:-1][valid] + by_critic[-1])
        # Only the sum is standardised. Standardised on its own, a cost would weigh the same at
        # every level, so no multiplier would have a best policy, and both would oscillate for ever.
        total = np.array([1, *-self.multipliers.values], np.float32) @ np.array(by_critic)
        advantages = self._tensor((total - total.mean()) / (total.std() + 1e-8))
        actions = self._tensor(rollout.actions[valid])
        features = features[:-1][self._tensor(valid)]
        log_probabilities, _ = self.network.log_probability_and_entropy(features, actions)
        if rollout.behaviour is not None:  # The ratio is still clipped about the current policy.
            importance = (log_probabilities - self._tensor(rollout.behaviour[valid])).exp()
            advantages *= importance.clamp(max=_MAX_IMPORTANCE_WEIGHT)
        forecasts = np.zeros(len(actions), np.float32)
        if name := preset.forecast:
            moments, steps = self._signal_moments[name], preset.forecast_steps
            future = signal_ahead(signals[name], valid, steps)[valid]
            forecasts = normalise(future, moments.mean, moments.deviation)
        observations = self._tensor(rollout.observations[:-1][valid])
        targets = self._tensor(np.stack(returns, 1)), self._tensor(forecasts)
        return Samples(observations, actions, log_probabilities, advantages, *targets)

    def _signals(self, rollout: Rollout) -> dict[str, Array]:
        """Update and return the budgeted and forecast signals, with their means where unknown."""
        signals = {}
        for column, (name, moments) in enumerate(self._signal_moments.items()):
            assert rollout.signals is not None
            values = rollout.signals[..., column]
            moments.update(values[rollout.valid & np.isfinite(values)][:, None])
            signals[name] = np.where(np.isfinite(values), values, moments.mean)
        return signals

    def _excess_cost(self, name: str, costs: Array) -> Array:
        """Return the scaled cost above the budget, so that ending an episode saves nothing."""
        moments, budget = self._signal_moments[name], self.preset.budgets[name]
        size = np.hypot(moments.deviation, moments.mean - budget)
        return np.asarray((costs - budget) / size * math.sqrt(max(1 - self.preset.discount, 1e-3)))

    def _losses(self, features: Tensor, samples: Samples) -> tuple[Tensor, ...]:
        """Return the clipped policy loss, the critics' loss, the entropy and the policy ratios."""
        log_probabilities, entropy = self.network.log_probability_and_entropy(
            features, samples.actions
        )
        ratios = (log_probabilities - samples.log_probabilities).exp()
        clipped = ratios.clamp(1 - self.preset.clip, 1 + self.preset.clip)
        objective = torch.minimum(ratios * samples.advantages, clipped * samples.advantages).mean()
        value_loss, *cost_value_losses = map(
            torch.nn.functional.mse_loss, self.network.values(features), samples.returns.T
        )
        return -objective, sum(cost_value_losses, value_loss), entropy, ratios

    def _forecast_error(self, features: Tensor, wanted: Tensor) -> Tensor:
        known = ~wanted.isnan()
        errors = (self.network.forecast(features) - wanted.nan_to_num()) * known
        return errors.square().sum() / known.sum().clamp(min=1)

    def policy(self) -> Policy:
        """Return a copy of the policy and critics. Observations left out get weights of zero."""
        stored = {name: t.cpu().numpy().copy() for name, t in self.network.state_dict().items()}
        stored |= {
            "normaliser.mean": self.observation_moments.mean,
            "normaliser.deviation": self.observation_moments.deviation,
            "normaliser.return_deviation": self.return_moments.deviation,
        }
        for name, moments in self._signal_moments.items():
            stored[f"moments.{name}"] = np.concatenate([moments.mean, moments.deviation])
        for name, value in zip(self.preset.budgets, self.multipliers.integral, strict=True):
            stored[f"multiplier.{name}"] = np.array([value])
        for name in filter(_has_observation_axis, stored) if self._columns is not None else ():
            shape = (*stored[name].shape[:-1], spaces.flatdim(self._spaces[0]))
            whole = np.full(shape, name.endswith("deviation"), stored[name].dtype)
            whole[..., self._columns], stored[name] = stored[name], whole
        form = dataclasses.replace(self.network.form, forecast=self.preset.forecast)
        return Policy(stored, *self._spaces, form)

    def adopt(self, policy: Policy) -> None:
        """Initialise the networks, normalisers and multipliers from a trained policy.

        The normalisers are frozen, or the first few observations would change what every weight
        means.
        """
        weights = {
            name: array[..., self._columns]
            if self._columns is not None and _has_observation_axis(name)
            else array
            for name, array in policy.weights.items()
        }
        given = weights.keys() & self.network.state_dict().keys()
        self.network.load_state_dict({n: torch.tensor(weights[n]) for n in given}, strict=False)
        self.network.form = policy.form
        frozen = [
            (self.observation_moments, weights["normaliser.mean"], weights["normaliser.deviation"])
        ]
        if (deviation := weights.get("normaliser.return_deviation")) is not None:
            frozen.append((self.return_moments, np.zeros(1), deviation))
        for name, moments in self._signal_moments.items():
            if (pair := weights.get(f"moments.{name}")) is not None:
                frozen.append((moments, pair[:1], pair[1:]))
        for moments, mean, deviation in frozen:
            moments.count, moments.mean, moments.variance = _FROZEN_COUNT, mean, deviation**2
        integrals = [weights.get(f"multiplier.{name}", [0.0])[0] for name in self.preset.budgets]
        self.multipliers.integral = np.array(integrals)

    def state(self) -> State:
        return {
            "network": self.network.state_dict(),
            "form": dataclasses.astuple(self.network.form),
            "optimiser": self.optimiser.state(),
            "generator": {self.device.type: self.generator.get_state()},
            "moments": [*map(vars, self._moments())],
            "multipliers": [self.multipliers.integral, self.multipliers.excess],
        }

    def restore(self, state: State) -> None:
        self.network.load_state_dict(state["network"])
        self.network.form = Form(*state["form"])
        self.optimiser.restore(state["optimiser"])
        if self.device.type in state["generator"]:  # Each kind of device has its own algorithm.
            self.generator.set_state(state["generator"][self.device.type])
        for moments, saved in zip(self._moments(), state["moments"], strict=True):
            vars(moments).update(saved)
        self.multipliers.integral, self.multipliers.excess = state["multipliers"]

    def _moments(self) -> list[Moments]:
        return [self.observation_moments, self.return_moments, *self._signal_moments.values()]

    def _features(self, observations: Array) -> Tensor:
        return self.network.features(self._tensor(observations))

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _window(space: Space) -> tuple[int, int]:
    match space:
        case spaces.Box(shape=(rows, columns)):
            return rows, columns
    raise InputError(
        f"attention reads a window of rows, and the observation is {space}. Give a live task "
        "window=N, or wrap an environment in Gymnasium's FrameStackObservation."
    )


def _has_observation_axis(name: str) -> bool:
    return name.endswith(".0.weight") or name in ("normaliser.mean", "normaliser.deviation")


def _explain_non_finite(steps: int, rollout: Rollout, measured: Array) -> str:
    """Say where an update first became non-finite. `measured` has `_MEASURES` for each step."""
    opening = f"Training became non-finite in the update after step {steps:,}"
    for name, values in (("observation", rollout.observations), ("reward", rollout.rewards)):
        if len(places := np.argwhere(~np.isfinite(values))):
            element = f"element {places[0][2]} of " if values.ndim == 3 else ""
            return (
                f"{opening}: {element}the {name} is not finite, or too large to normalise. "
                "`simduct check` looks for the cause."
            )
    row, column = np.argwhere(~np.isfinite(measured))[0]
    names = "the actor's loss", "the critic's loss", "the entropy", "the gradient's norm"
    values = measured[max(row - 1, 0)]
    seen = ", ".join(f"{name} {value:.3g}" for name, value in zip(names, values, strict=True))
    return (
        f"{opening}: first {names[column]}, in gradient step {row + 1}. The observations and "
        f"rewards were finite. {'Just before' if row else 'Then'}: {seen}. Lower the learning_rate"
        + (", or the entropy_weight." if values[2] > 10 * rollout.actions.shape[-1] else ".")
    )
