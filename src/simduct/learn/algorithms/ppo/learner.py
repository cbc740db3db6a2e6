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
from simduct.learn.gauges import Gauges
from simduct.policy.policy import Policy

_CALM_EVERY = 4  # Instances.
_MULTIPLIER_TRAVEL = 50  # The sum of its rates over a run, before annealing.
_FASTEST = 0.2


class PPO:
    """Plays, and has its `agent` learn from that.

    Noise costs something too, and the policy that is kept has none. So with budgets, some instances
    play without it. Their costs steer the multipliers, and nothing else is learned from them.
    """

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
        self.envs, self.preset = envs, preset
        spaces = envs.single_observation_space, envs.single_action_space
        self.agent = Agent(*spaces, preset, seed, device, seen)
        self._agents = envs.team.size if isinstance(envs, EachAgent) else 1
        worlds = np.arange(envs.num_envs) // self._agents
        self._calm = (worlds % _CALM_EVERY == 1) & bool(preset.budgets)
        self._gauges, self._backlog = Gauges(envs, preset.signals), Backlog()
        self.steps = self.faults = self.outside = self._critic_first = 0
        self._first = envs.reset(seed=seed)[0]
        self._gauges.require_known()
        self._observations = self.agent.see(self._first)
        self._ended = np.zeros(envs.num_envs, np.bool_)
        self._earned = np.zeros(envs.num_envs)
        self._discounted = np.zeros(envs.num_envs)

    def learn(self) -> Iterator[Progress]:
        """Train for the preset's steps, pausing after each update."""
        preset = self.preset
        while self.steps < preset.steps:
            rate = preset.learning_rate * self._pace
            rollout, returns, measures = self.collect()
            if rollout.valid.sum() > 1:
                critics_only = self.steps < self._critic_first
                measures |= self.agent.update(rollout, rate, self.steps, critics_only=critics_only)
            self.steps += int(rollout.valid.sum())
            mean = float(np.mean(returns)) if returns else None
            yield Progress(self.steps, self.faults, self.outside, mean, measures)

    def collect(self) -> tuple[Rollout, list[float], dict[str, float]]:
        """Also gives the returns of the episodes that ended without a fault, and the mean costs."""
        agent, steps, returns, discounted, credits = self.agent, [], [], [], []
        calm = torch.from_numpy(self._calm).to(agent.device) if self.preset.budgets else None
        for _ in range(self.preset.rollout):
            actions = agent.act(seen := self._observations, calm)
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
            self._earned = np.where(valid, self._earned + rewards, 0.0)
            self._discounted = np.where(valid, self._discounted * self.preset.discount + rewards, 0)
            whole = self._ended & valid & ~(self._calm | infos.get("_cut", np.False_))
            returns += self._earned[whole].tolist()
            discounted.append(self._discounted[valid])
            credits += [infos[CREDITS]] if CREDITS in infos else []
            earned, signals = np.where(valid, rewards, 0.0), self._gauges(infos, valid)
            steps.append((seen, actions, earned, terminated.copy(), valid, signals))

        seen, actions, rewards, terminated, valid, signals = map(np.stack, zip(*steps, strict=True))
        agent.return_moments.update(np.concatenate(discounted)[:, None])
        costs = self._steer(signals[valid & self._calm])
        observations = np.concatenate([seen, self._observations[None]])
        rollout = Rollout(observations, actions, rewards, terminated, valid & ~self._calm, signals)
        if credits:
            rollout = dataclasses.replace(rollout, behaviour=agent.log_probabilities(seen, actions))
            rollout = self._backlog.settled(rollout, credits)
        return rollout, returns, costs

    @property
    def _pace(self) -> float:
        return 1 - self.steps / self.preset.steps if self.preset.anneal else 1.0

    def _steer(self, signals: Array) -> dict[str, float]:
        if not len(signals) or self.steps < self._critic_first:
            return {}
        preset, costs = self.preset, np.nan_to_num(signals[:, : len(self.preset.budgets)]).mean(0)
        share = preset.rollout * np.count_nonzero(~self._calm) / preset.steps
        self.agent.multipliers.note(costs, min(_MULTIPLIER_TRAVEL * share, _FASTEST) * self._pace)
        return {
            f"costs/{name}": float(cost) for name, cost in zip(preset.budgets, costs, strict=True)
        }

    def policy(self) -> Policy:
        return self.agent.policy()

    def adopt(self, policy: Policy, critic_first: int = 0) -> None:
        """Start from what a policy has. For `critic_first` steps, only the critic learns."""
        self.agent.adopt(policy)
        self._critic_first, self._observations = critic_first, self.agent.see(self._first)

    def state(self) -> State:
        return self.agent.state() | {
            "totals": [self.steps, self.faults, self.outside, self._critic_first],
            "playing": [self._observations, self._ended, self._earned, self._discounted],
        }

    def restore(self, state: State) -> None:
        self.agent.restore(state)
        self.steps, self.faults, self.outside, self._critic_first = state["totals"]
        if state["playing"]:
            self._observations, self._ended, self._earned, self._discounted = state["playing"]
        else:
            self._observations = self.agent.see(self._first)
