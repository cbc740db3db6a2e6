"""PPO's networks, and how a rollout improves them (Schulman et al., 2017), whoever played it."""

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
from simduct.learn.algorithms.ppo.rollouts import Rollout, advantages, ahead
from simduct.policy.normaliser import LIMIT, Moments, normalise
from simduct.policy.policy import Form, Policy
from simduct.spaces.coding import ActionDecoder, flat_size, flatten
from simduct.spaces.nesting import Space

_SETTLED = 10**9  # Samples.
_STALEST = 2.0  # The most that an action counts for, where earlier weights chose it.
_MEASURES = ("losses/actor", "losses/critic", "learning/entropy", "learning/gradient")


class Examples(NamedTuple):
    """A row for each transition. `targets` has a column for each critic; a forecast may be NaN."""

    observations: Tensor
    actions: Tensor
    log_probabilities: Tensor
    scores: Tensor
    targets: Tensor
    forecasts: Tensor


class Agent:
    """`seen` are the columns of the flat observation that its networks get; by default all."""

    def __init__(
        self,
        observations: Space,
        actions: Space,
        preset: Preset,
        seed: int,
        device: torch.device,
        seen: Array | None = None,
    ) -> None:
        self.preset, self.device, self._spaces = preset, device, (observations, actions)
        self.decode, self._seen = ActionDecoder(actions), seen
        inputs = flat_size(observations) if seen is None else len(seen)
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
        """A batch as the networks get it. The normaliser learns from it."""
        rows, moments = flatten(self._spaces[0], observations), self.observation_moments
        moments.update(rows := rows if self._seen is None else rows[:, self._seen])
        return normalise(rows, moments.mean, moments.deviation)

    @torch.no_grad()
    def act(self, seen: Array, calm: Tensor | None = None) -> Array:
        return self.network.sample(self._read(seen), self.generator, calm).cpu().numpy()

    @torch.no_grad()
    def log_probabilities(self, seen: Array, actions: Array) -> Array:
        return self.network.judge(self._read(seen), self._tensor(actions))[0].cpu().numpy()

    def update(
        self, rollout: Rollout, rate: float, steps: int, *, critics_only: bool = False
    ) -> dict[str, float]:
        """Take the preset's gradient steps on the rollout's valid transitions, and measure them."""
        preset, history, errors = self.preset, [], []
        examples = self._examples(rollout)
        count = len(examples.scores)
        for _ in range(preset.epochs):
            order = torch.randperm(count, generator=self.generator, device=self.device)
            pieces = math.ceil(count / preset.minibatch)
            for columns in zip(*(c[order].tensor_split(pieces) for c in examples), strict=True):
                features = self.network.read((minibatch := Examples(*columns)).observations)
                actor, critic, entropy, ratios = self._losses(features, minibatch)
                loss = preset.value_weight * critic
                if not critics_only:
                    loss = loss + actor - preset.entropy_weight * entropy
                if preset.forecast:
                    errors.append(self._forecast_error(features, minibatch.forecasts))
                    loss = loss + preset.forecast_weight * errors[-1]
                size = self.optimiser.descend(loss, rate, preset.max_grad_norm)
                history += [actor.detach(), critic.detach(), entropy.detach(), size]
        measured = torch.stack(history).reshape(-1, len(_MEASURES)).cpu().numpy()
        if not np.isfinite(measured).all():
            raise NonFiniteError(diagnose(steps, rollout, measured))
        moved = ratios.detach().cpu().numpy().clip(1e-30)
        held = zip(preset.budgets, self.multipliers.values.tolist(), strict=True)
        return dict(zip(_MEASURES, measured.mean(axis=0).tolist(), strict=True)) | {
            "learning/divergence": float(np.mean(moved - 1 - np.log(moved))),
            "learning/clipped": float(np.mean(np.abs(moved - 1) > preset.clip)),
            "learning/rate": rate,
            **({"losses/forecast": torch.stack(errors).mean().item()} if errors else {}),
            **{f"multipliers/{name}": value for name, value in held},
        }

    @torch.no_grad()
    def _examples(self, rollout: Rollout) -> Examples:
        preset, valid, features = self.preset, rollout.valid, self._read(rollout.observations)
        # Rewards are scaled so that returns are near unit size; shifting would change the task.
        earned = [np.clip(rollout.rewards / self.return_moments.deviation, -LIMIT, LIMIT)]
        signals = self._signals(rollout)
        earned += [self._excess(name, signals[name]) for name in preset.budgets]
        scores, targets = [], []
        for rewards, each in zip(earned, self.network.values(features), strict=True):
            values, own = each.cpu().numpy(), dataclasses.replace(rollout, rewards=rewards)
            gains = advantages(own, values, preset.discount, preset.gae_lambda)[valid]
            scores.append(gains)
            targets.append(values[:-1][valid] + gains)
        # Only the sum is standardised. Apart, a cost would look as steep at every level, so that no
        # multiplier had a best policy, and the two would circle each other for ever.
        gains = np.array([1, *-self.multipliers.values], np.float32) @ np.array(scores)
        score = self._tensor((gains - gains.mean()) / (gains.std() + 1e-8))
        actions = self._tensor(rollout.actions[valid])
        now, _ = self.network.judge(features[:-1][self._tensor(valid)], actions)
        if rollout.behaviour is not None:  # The clip stays about the present weights.
            score *= (now - self._tensor(rollout.behaviour[valid])).exp().clamp(max=_STALEST)
        forecasts = np.zeros(len(actions), np.float32)
        if name := preset.forecast:
            moments, later = self._signal_moments[name], preset.forecast_steps
            future = ahead(signals[name], valid, later)[valid]
            forecasts = normalise(future, moments.mean, moments.deviation)
        seen, wanted = rollout.observations[:-1][valid], np.stack(targets, 1)
        return Examples(
            self._tensor(seen), actions, now, score, self._tensor(wanted), self._tensor(forecasts)
        )

    def _signals(self, rollout: Rollout) -> dict[str, Array]:
        """One that is not yet known is taken to be at its mean."""
        signals = {}
        for column, (name, moments) in enumerate(self._signal_moments.items()):
            assert rollout.signals is not None
            values = rollout.signals[..., column]
            moments.update(values[rollout.valid & np.isfinite(values)][:, None])
            signals[name] = np.where(np.isfinite(values), values, moments.mean)
        return signals

    def _excess(self, name: str, costs: Array) -> Array:
        """Over the budget, so that ending an episode saves nothing by itself."""
        moments, budget = self._signal_moments[name], self.preset.budgets[name]
        size = np.hypot(moments.deviation, moments.mean - budget)
        return np.asarray((costs - budget) / size * math.sqrt(max(1 - self.preset.discount, 1e-3)))

    def _losses(self, features: Tensor, examples: Examples) -> tuple[Tensor, ...]:
        """The actor's and the critics', the entropy, and how much likelier each action now is."""
        log_probabilities, entropy = self.network.judge(features, examples.actions)
        ratios = (log_probabilities - examples.log_probabilities).exp()
        clipped = ratios.clamp(1 - self.preset.clip, 1 + self.preset.clip)
        gain = torch.minimum(ratios * examples.scores, clipped * examples.scores).mean()
        error, *others = map(
            torch.nn.functional.mse_loss, self.network.values(features), examples.targets.T
        )
        return -gain, sum(others, error), entropy, ratios

    def _forecast_error(self, features: Tensor, wanted: Tensor) -> Tensor:
        known = ~wanted.isnan()
        errors = (self.network.forecast(features) - wanted.nan_to_num()) * known
        return errors.square().sum() / known.sum().clamp(min=1)

    def policy(self) -> Policy:
        """With the critics. What it does not see has a weight of zero."""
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
        for name in filter(_is_by_column, stored) if self._seen is not None else ():
            shape = (*stored[name].shape[:-1], spaces.flatdim(self._spaces[0]))
            whole = np.full(shape, name.endswith("deviation"), stored[name].dtype)
            whole[..., self._seen], stored[name] = stored[name], whole
        form = dataclasses.replace(self.network.form, forecast=self.preset.forecast)
        return Policy(stored, *self._spaces, form)

    def adopt(self, policy: Policy) -> None:
        """Start from what a policy has.

        The normalisers count as settled, or the first few observations would change what every
        weight means.
        """
        weights = {
            name: array[..., self._seen]
            if self._seen is not None and _is_by_column(name)
            else array
            for name, array in policy.weights.items()
        }
        given = weights.keys() & self.network.state_dict().keys()
        self.network.load_state_dict({n: torch.tensor(weights[n]) for n in given}, strict=False)
        self.network.form = policy.form
        settled = [
            (self.observation_moments, weights["normaliser.mean"], weights["normaliser.deviation"])
        ]
        if "normaliser.return_deviation" in weights:
            settled.append(
                (self.return_moments, np.zeros(1), weights["normaliser.return_deviation"])
            )
        for name, moments in self._signal_moments.items():
            if (pair := weights.get(f"moments.{name}")) is not None:
                settled.append((moments, pair[:1], pair[1:]))
        for moments, mean, deviation in settled:
            moments.count, moments.mean, moments.variance = _SETTLED, mean, deviation**2
        held = [weights.get(f"multiplier.{name}", [0.0])[0] for name in self.preset.budgets]
        self.multipliers.integral = np.array(held)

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

    def _read(self, seen: Array) -> Tensor:
        return self.network.read(self._tensor(seen))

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


def _is_by_column(name: str) -> bool:
    return name.endswith(".0.weight") or name in ("normaliser.mean", "normaliser.deviation")


def diagnose(steps: int, rollout: Rollout, measured: Array) -> str:
    """Where an update went wrong. `measured` has a row of `_MEASURES` for each gradient step."""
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
