"""Proximal policy optimisation (Schulman et al., 2017), for large batches that may fault.

The environments reset in the step after an episode's end. That puts the true final observation
right after the last transition, where its value is needed. The step that resets is no transition,
and neither is one that faulted: both are marked invalid, and nothing is learned from them.
"""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from simduct.core.errors import InputError
from simduct.core.preset import Preset
from simduct.engine.faults import faulted, outside_region
from simduct.engine.team import EachAgent
from simduct.learn.coding import ActionDecoder, Array, flatten
from simduct.learn.learner import NonFiniteError, Progress, State
from simduct.learn.network import ActorCritic
from simduct.learn.normaliser import LIMIT, Moments, normalise
from simduct.learn.policy import Form, Policy

_SETTLED = 10**9  # Samples.
_MEASURES = ("losses/actor", "losses/critic", "learning/entropy", "learning/gradient")
_BY_COLUMN = {
    "actor.0.weight": 0,
    "critic.0.weight": 0,
    "normaliser.mean": 0,
    "normaliser.deviation": 1,
}


@dataclass(frozen=True)
class Rollout:
    """Arrays over (step, instance). `observations` has one more step: the one after the last."""

    observations: Array
    actions: Array
    rewards: Array
    terminated: Array
    valid: Array


class PPO:
    """`seen` are the columns of the flat observation that its networks get; by default all."""

    def __init__(
        self,
        envs: VectorEnv[Any, Any, Any],
        preset: Preset,
        seed: int,
        device: torch.device,
        seen: Array | None = None,
    ) -> None:
        if envs.metadata.get("autoreset_mode") is not AutoresetMode.NEXT_STEP:
            raise InputError("PPO needs environments whose autoreset mode is NEXT_STEP.")
        self.envs, self.preset, self.device = envs, preset, device
        self.decode = ActionDecoder(envs.single_action_space)
        self._width = spaces.flatdim(envs.single_observation_space)
        self._seen = slice(None) if seen is None else seen
        inputs = self._width if seen is None else len(seen)
        random = torch.Generator().manual_seed(seed)
        self.network = ActorCritic(
            inputs, preset.hidden, self.decode.outputs, self.decode.choices, preset.log_std, random
        ).to(device)
        self.generator = torch.Generator(device).manual_seed(seed + 1)
        self.optimiser = torch.optim.Adam(self.network.parameters(), eps=1e-5, fused=True)
        self.observation_moments = Moments(inputs)
        self.return_moments = Moments(1)
        self._agents = envs.team.size if isinstance(envs, EachAgent) else 1
        self.steps = self.faults = self.outside = self._critic_first = 0
        self._first = envs.reset(seed=seed)[0]
        self._observations = self._see(self._first)
        self._ended = np.zeros(envs.num_envs, np.bool_)
        self._earned = np.zeros(envs.num_envs)
        self._discounted = np.zeros(envs.num_envs)

    def learn(self) -> Iterator[Progress]:
        """Train for the preset's steps, pausing after each update."""
        while self.steps < self.preset.steps:
            left = 1 - self.steps / self.preset.steps if self.preset.anneal else 1.0
            self.optimiser.param_groups[0]["lr"] = self.preset.learning_rate * left
            rollout, returns = self.collect()
            measures = self.update(rollout) if rollout.valid.sum() > 1 else {}
            self.steps += int(rollout.valid.sum())
            mean = float(np.mean(returns)) if returns else None
            yield Progress(self.steps, self.faults, self.outside, mean, measures)

    @torch.no_grad()
    def collect(self) -> tuple[Rollout, list[float]]:
        """Play the policy. Also gives the returns of the episodes that ended without a fault."""
        steps, returns, discounted = [], [], []
        for _ in range(self.preset.rollout):
            seen = self._observations
            actions = self.network.sample(self._tensor(seen), self.generator).cpu().numpy()
            observations, rewards, terminated, truncated, infos = self.envs.step(
                self.decode(actions)
            )
            self._observations = self._see(observations)

            valid = ~self._ended
            if "fault" in infos:
                valid &= ~(faults := faulted(infos))
                self.faults += int(faults.sum()) // self._agents
            self.outside += int((outside_region(infos) & valid).sum())
            self._ended = terminated | truncated
            self._earned = np.where(valid, self._earned + rewards, 0.0)
            self._discounted = np.where(valid, self._discounted * self.preset.discount + rewards, 0)
            returns += self._earned[self._ended & valid & ~infos.get("_cut", np.False_)].tolist()
            discounted.append(self._discounted[valid])
            steps.append((seen, actions, np.where(valid, rewards, 0.0), terminated.copy(), valid))

        seen, actions, rewards, terminated, valid = map(np.stack, zip(*steps, strict=True))
        # Rewards are scaled so that returns are near unit size; shifting would change the task.
        self.return_moments.update(np.concatenate(discounted)[:, None])
        rewards = np.clip(rewards / self.return_moments.deviation, -LIMIT, LIMIT)
        observations = np.concatenate([seen, self._observations[None]])
        return Rollout(observations, actions, rewards, terminated, valid), returns

    def update(self, rollout: Rollout) -> dict[str, float]:
        """Take the preset's gradient steps on the rollout's valid transitions, and measure them."""
        preset, valid = self.preset, rollout.valid
        with torch.no_grad():
            values = self.network.value(self._tensor(rollout.observations)).cpu().numpy()
            gains = advantages(rollout, values, preset.discount, preset.gae_lambda)[valid]
            observations = self._tensor(rollout.observations[:-1][valid])
            actions = self._tensor(rollout.actions[valid])
            old_log_probabilities, _ = self.network.judge(observations, actions)
            targets = self._tensor(values[:-1][valid] + gains)
            scores = self._tensor((gains - gains.mean()) / (gains.std() + 1e-8))

        columns, history = (observations, actions, old_log_probabilities, scores, targets), []
        for _ in range(preset.epochs):
            order = torch.randperm(len(scores), generator=self.generator, device=self.device)
            pieces = math.ceil(len(scores) / preset.minibatch)
            for minibatch in zip(*(c[order].tensor_split(pieces) for c in columns), strict=True):
                actor, critic, entropy, ratios = self.losses(*minibatch)
                loss = preset.value_weight * critic
                if self.steps >= self._critic_first:
                    loss = loss + actor - preset.entropy_weight * entropy
                self.optimiser.zero_grad()
                loss.backward()
                size = torch.nn.utils.clip_grad_norm_(
                    self.network.parameters(), preset.max_grad_norm, foreach=True
                )
                self.optimiser.step()
                history += [actor.detach(), critic.detach(), entropy.detach(), size]
        measured = torch.stack(history).reshape(-1, len(_MEASURES)).cpu().numpy()
        if not np.isfinite(measured).all():
            raise NonFiniteError(diagnose(self.steps, rollout, measured))
        moved = ratios.detach().cpu().numpy().clip(1e-30)
        return dict(zip(_MEASURES, measured.mean(axis=0).tolist(), strict=True)) | {
            "learning/divergence": float(np.mean(moved - 1 - np.log(moved))),
            "learning/clipped": float(np.mean(np.abs(moved - 1) > preset.clip)),
            "learning/rate": self.optimiser.param_groups[0]["lr"],
        }

    def losses(
        self,
        observations: Tensor,
        actions: Tensor,
        old_log_probabilities: Tensor,
        scores: Tensor,
        targets: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The actor's and the critic's, the entropy, and how much likelier each action now is."""
        log_probabilities, entropy = self.network.judge(observations, actions)
        ratios = (log_probabilities - old_log_probabilities).exp()
        clipped = ratios.clamp(1 - self.preset.clip, 1 + self.preset.clip)
        gain = torch.minimum(ratios * scores, clipped * scores).mean()
        error = torch.nn.functional.mse_loss(self.network.value(observations), targets)
        return -gain, error, entropy, ratios

    def policy(self) -> Policy:
        """With the critic. What it does not see has a weight of zero."""
        stored = {name: t.cpu().numpy().copy() for name, t in self.network.state_dict().items()}
        stored |= {
            "normaliser.mean": self.observation_moments.mean,
            "normaliser.deviation": self.observation_moments.deviation,
            "normaliser.return_deviation": self.return_moments.deviation,
        }
        for name, filler in _BY_COLUMN.items():
            whole = np.full((*stored[name].shape[:-1], self._width), filler, stored[name].dtype)
            whole[..., self._seen], stored[name] = stored[name], whole
        spaces = self.envs.single_observation_space, self.envs.single_action_space
        return Policy(stored, *spaces, self.network.form)

    def adopt(self, policy: Policy, critic_first: int = 0) -> None:
        """Start from what a policy has. For `critic_first` steps, only the critic learns.

        The normalisers count as settled, or the first few observations would change what every
        weight means.
        """
        weights = {
            name: array[..., self._seen] if name in _BY_COLUMN else array
            for name, array in policy.weights.items()
        }
        given = weights.keys() & self.network.state_dict().keys()
        self.network.load_state_dict({n: torch.tensor(weights[n]) for n in given}, strict=False)
        self.network.form, self._critic_first = policy.form, critic_first
        seen, earned = self.observation_moments, self.return_moments
        seen.mean, seen.variance = weights["normaliser.mean"], weights["normaliser.deviation"] ** 2
        seen.count = _SETTLED
        if "normaliser.return_deviation" in weights:
            earned.count, earned.variance = _SETTLED, weights["normaliser.return_deviation"] ** 2
        self._observations = self._see(self._first)

    def state(self) -> State:
        return {
            "network": self.network.state_dict(),
            "form": astuple(self.network.form),
            "optimiser": self.optimiser.state_dict(),
            "generator": {self.device.type: self.generator.get_state()},
            "moments": [vars(self.observation_moments), vars(self.return_moments)],
            "totals": [self.steps, self.faults, self.outside, self._critic_first],
            "playing": [self._observations, self._ended, self._earned, self._discounted],
        }

    def restore(self, state: State) -> None:
        self.network.load_state_dict(state["network"])
        self.network.form = Form(*state["form"])
        self.optimiser.load_state_dict(state["optimiser"])
        if self.device.type in state["generator"]:  # Each kind of device has its own algorithm.
            self.generator.set_state(state["generator"][self.device.type])
        vars(self.observation_moments).update(state["moments"][0])
        vars(self.return_moments).update(state["moments"][1])
        self.steps, self.faults, self.outside, self._critic_first = state["totals"]
        if state["playing"]:
            self._observations, self._ended, self._earned, self._discounted = state["playing"]
        else:
            self._observations = self._see(self._first)

    def _see(self, observations: Any) -> Array:
        rows, moments = (
            flatten(self.envs.single_observation_space, observations)[:, self._seen],
            self.observation_moments,
        )
        moments.update(rows)
        return normalise(rows, moments.mean, moments.deviation)

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def advantages(rollout: Rollout, values: Array, discount: float, gae_lambda: float) -> Array:
    """Generalised advantage estimates (Schulman et al., 2016), 0 where no transition was made.

    Only termination makes the future worthless: at a truncation, and before a fault, the value of
    the last observation stands in for it. An invalid step follows every end, so no estimate
    reaches back into an earlier episode.
    """
    errors = rollout.rewards + discount * values[1:] * ~rollout.terminated - values[:-1]
    estimates = np.zeros(errors.shape, np.float32)
    later = np.zeros(errors.shape[1])
    for step in reversed(range(len(errors))):
        later = np.where(rollout.valid[step], errors[step] + discount * gae_lambda * later, 0.0)
        estimates[step] = later
    return estimates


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
