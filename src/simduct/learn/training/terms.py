"""Adds up a task's reward terms while a learner plays it."""

from collections import Counter
from typing import Any

from gymnasium.vector import VectorEnv, VectorWrapper

from simduct.envs import vector
from simduct.envs.steps import CompiledPolicy, Earned, Steps, play_compiled


class RewardTermTotals(VectorWrapper):
    """A wrapper that sums the reward terms of a task's batch, in the autoreset mode NEXT_STEP."""

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(envs)
        inner = envs.unwrapped
        assert isinstance(inner, vector.VectorEnv)
        self._earned = inner.earned
        self._totals: Counter[str] = Counter()
        self._steps = 0

    def step(self, actions: Any) -> Any:
        results = self.env.step(actions)
        self._add(self._earned())
        return results

    def play_compiled(self, policy: CompiledPolicy, steps: Steps, last: int) -> Earned:
        self._add(earned := play_compiled(self.env, policy, steps, last))
        return earned

    def _add(self, earned: Earned) -> None:
        self._steps += earned[0]
        self._totals.update(earned[1])

    def take(self) -> dict[str, float]:
        """Return each term's mean per step since the last call."""
        totals, steps = self._totals, self._steps
        self._totals, self._steps = Counter(), 0
        return {name: total / steps for name, total in totals.items() if steps}
