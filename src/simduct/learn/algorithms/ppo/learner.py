"""Proximal policy optimisation on a batch of environments that may fault, or reward late.

The environments reset in the step after an episode's end. That puts the true final observation
right after the last transition, where its value is needed. The step that resets is no transition,
and neither is one that faulted: both are marked invalid, and nothing is learned from them.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv

from simduct.core.errors import InputError
from simduct.core.preset import Preset
from simduct.core.values import Array
from simduct.envs.agents.instances import EachAgent
from simduct.faults.counting import faulted, outside_region
from simduct.learn.algorithms.learner import Progress, State
from simduct.learn.algorithms.ppo.agent import Agent
from simduct.learn.algorithms.ppo.backlog import CREDITS, Backlog
from simduct.learn.algorithms.ppo.rollouts import Rollout
from simduct.learn.signal_reader import SignalReader
from simduct.policy.policy import Policy

_DETERMINISTIC_EVERY = 4  # Instances.
_MULTIPLIER_RATE_SUM = 50  # The sum of the multipliers' rates over a run, before annealing.
_MAX_MULTIPLIER_RATE = 0.2


class PPO:
    """A `Learner` that alternates between collecting a rollout and updating its `agent`.

    Exploration noise inflates the costs that budgets limit, but the saved policy has no noise. With
    budgets, some instances therefore act without noise. Their costs update the Lagrange
    multipliers, and nothing else is learned from them.
    """

    def __init__(
        self,
        envs: VectorEnv[Any, Any, Any],
        preset: Preset,
        seed: int,
        device: torch.device,
        columns: Array | None = None,
    ) -> None:
        if envs.metadata.get("autoreset_mode") is not AutoresetMode.NEXT_STEP:
            raise InputError("PPO needs environments whose autoreset mode is NEXT_STEP.")
        self.envs, self.preset = envs, preset
        spaces = envs.single_observation_space, envs.single_action_space
        self.agent = Agent(*spaces, preset, seed, device, columns)
        self._agents = envs.team.size if isinstance(envs, EachAgent) else 1
        worlds = np.arange(envs.num_envs) // self._agents
        self._deterministic = (worlds % _DETERMINISTIC_EVERY == 1) & bool(preset.budgets)
        self._read_signals, self._backlog = SignalReader(envs, preset.signals), Backlog()
        self.steps = self.faults = self.outside = self._critic_only_steps = 0
        self._first_observations = envs.reset(seed=seed)[0]
        self._read_signals.require_known()
        self._observations = self.agent.see(self._first_observations)
        self._ended = np.zeros(envs.num_envs, np.bool_)
        self._returns = np.zeros(envs.num_envs)
        self._discounted = np.zeros(envs.num_envs)  # The running discounted returns.

    def learn(self) -> Iterator[Progress]:
        """Train for the preset's steps, pausing after each update."""
        preset = self.preset
        while self.steps < preset.steps:
            rate = preset.learning_rate * self._annealing
            rollout, returns, measures = self.collect()
            if rollout.valid.sum() > 1:
                critics_only = self.steps < self._critic_only_steps
                measures |= self.agent.update(rollout, rate, self.steps, critics_only=critics_only)
            self.steps += int(rollout.valid.sum())
            mean = float(np.mean(returns)) if returns else None
            yield Progress(self.steps, self.faults, self.outside, mean, measures)

    def collect(self) -> tuple[Rollout, list[float], dict[str, float]]:
        """Return a new rollout, the returns of episodes that ended without a fault, and costs."""
        agent, steps, returns, discounted, credits = self.agent, [], [], [], []
        preset, noisy = self.preset, ~self._deterministic
        deterministic = torch.from_numpy(~noisy).to(agent.device) if preset.budgets else None
        for _ in range(preset.rollout):
            actions = agent.act(inputs := self._observations, deterministic)
            observations, rewards, terminated, truncated, infos = self.envs.step(
                agent.decode(actions)
            )
            self._observations = agent.see(observations)

            valid = ~self._ended
            if "fault" in infos:
                valid &= ~(faults := faulted(infos))
                self.faults += int(faults.sum()) // self._agents
            self.outside += int((outside_region(infos) & valid).sum())
            self._ended = terminated | truncated
            self._returns = np.where(valid, self._returns + rewards, 0.0)
            self._discounted = np.where(valid, self._discounted * preset.discount + rewards, 0)
            complete = self._ended & valid & ~(self._deterministic | infos.get("_cut", np.False_))
            returns += self._returns[complete].tolist()
            discounted.append(self._discounted[valid])
            credits += [infos[CREDITS]] if CREDITS in infos else []
            valid_rewards, signals = np.where(valid, rewards, 0.0), self._read_signals(infos, valid)
            steps.append((inputs, actions, valid_rewards, terminated.copy(), valid, signals))

        columns = zip(*steps, strict=True)
        inputs, actions, rewards, terminated, valid, signals = map(np.stack, columns)
        agent.return_moments.update(np.concatenate(discounted)[:, None])
        costs = self._update_multipliers(signals[valid & self._deterministic])
        observations = np.concatenate([inputs, self._observations[None]])
        rollout = Rollout(observations, actions, rewards, terminated, valid & noisy, signals)
        if credits:
            behaviour = agent.log_probabilities(inputs, actions)
            rollout = dataclasses.replace(rollout, behaviour=behaviour)
            rollout = self._backlog.take_rewarded(rollout, credits)
        return rollout, returns, costs

    @property
    def _annealing(self) -> float:
        return 1 - self.steps / self.preset.steps if self.preset.anneal else 1.0

    def _update_multipliers(self, signals: Array) -> dict[str, float]:
        if not len(signals) or self.steps < self._critic_only_steps:
            return {}
        preset, costs = self.preset, np.nan_to_num(signals[:, : len(self.preset.budgets)]).mean(0)
        share = preset.rollout * np.count_nonzero(~self._deterministic) / preset.steps
        rate = min(_MULTIPLIER_RATE_SUM * share, _MAX_MULTIPLIER_RATE)
        self.agent.multipliers.update(costs, rate * self._annealing)
        return {
            f"costs/{name}": float(cost) for name, cost in zip(preset.budgets, costs, strict=True)
        }

    def policy(self) -> Policy:
        return self.agent.policy()

    def adopt(self, policy: Policy, critic_only_steps: int = 0) -> None:
        """Start from a trained policy, and train only the critics for `critic_only_steps`."""
        self.agent.adopt(policy)
        self._critic_only_steps = critic_only_steps
        self._observations = self.agent.see(self._first_observations)

    def state(self) -> State:
        return self.agent.state() | {
            "totals": [self.steps, self.faults, self.outside, self._critic_only_steps],
            "playing": [self._observations, self._ended, self._returns, self._discounted],
        }

    def restore(self, state: State) -> None:
        self.agent.restore(state)
        self.steps, self.faults, self.outside, self._critic_only_steps = state["totals"]
        if state["playing"]:
            self._observations, self._ended, self._returns, self._discounted = state["playing"]
        else:
            self._observations = self.agent.see(self._first_observations)
