"""Plays a policy on a batch and records its steps, for rollouts and for scores."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from gymnasium.vector import VectorEnv

from simduct.core.values import Flags
from simduct.envs.episodes import Play
from simduct.envs.steps import CREDITS, CompiledPolicy, Steps, play_compiled
from simduct.faults.counting import faulted, outside_region
from simduct.learn.command_reader import CommandReader
from simduct.learn.signal_reader import SignalReader


class Playing:
    """Resets a batch with `seed`, and then takes its steps. Its autoreset mode must be NEXT_STEP.

    A `CompiledPolicy` runs inside the loop of a fused task, many steps in one call. Any other pair
    goes through Gymnasium's `step`, and so does a step in which a wrapper has work to do.

    Args:
        signals: The names of the signals to record, or of entries of a foreign `info`.
        ends: The end conditions to record. The batch must report its details.
        commands: The reader of the actions, if they are to be recorded.

    Attributes:
        ended: Which instances the next step will reset.
    """

    def __init__(
        self,
        envs: VectorEnv[Any, Any, Any],
        seed: int,
        signals: Sequence[str] = (),
        ends: Sequence[str] = (),
        commands: CommandReader | None = None,
    ) -> None:
        self._envs, self._names = envs, (signals, ends)
        self._read_commands = commands
        self.observations = envs.reset(seed=seed)[0]
        self.ended = np.zeros(envs.num_envs, np.bool_)
        self._read_signals = SignalReader(envs, signals)
        self._read_signals.require_known()

    def take(self, policy: Play, count: int, running: Flags | None = None) -> Steps:
        """Take `count` steps, or fewer if the episodes that `running` marks all end before."""
        width = len(self._read_commands.names) if self._read_commands else 0
        steps = Steps((count, len(self.ended)), self.observations, *self._names, running, width)
        compiled = cast(CompiledPolicy, policy) if hasattr(policy, "operations") else None
        while not steps.done:
            before = steps.taken
            if compiled:
                play_compiled(self._envs, compiled, steps, count)
            if steps.taken == before:
                self._step(policy, steps)
            self.ended = steps.terminated[steps.taken - 1] | steps.truncated[steps.taken - 1]
        self.observations = steps.observations
        return steps

    def _step(self, policy: Play, steps: Steps) -> None:
        now, actions = steps.taken, policy(steps.observations)
        steps.observations, rewards, terminated, truncated, infos = self._envs.step(actions)
        steps.rewards[now], steps.terminated[now] = rewards, terminated
        steps.truncated[now], steps.faulted[now] = truncated, faulted(infos)
        steps.valid[now] = valid = ~(self.ended | steps.faulted[now])
        steps.outside[now], steps.cut[now] = outside_region(infos) & valid, infos.get("_cut", False)
        if steps.signal_names:
            steps.signals[now] = self._read_signals(infos, valid)
        if self._read_commands and steps.commands.size:
            steps.commands[now] = np.where(valid[:, None], self._read_commands(actions), 0.0)
        for column, name in enumerate(steps.end_names) if "ends" in infos else ():
            steps.ends[now, :, column] = infos["ends"][name] & valid
        if steps.running is not None:
            steps.running &= ~(steps.terminated[now] | steps.truncated[now])
        if CREDITS in infos:
            steps.credits.append(infos[CREDITS])
        steps.taken += 1
