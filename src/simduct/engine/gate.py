"""Lets agents that run in threads of their own take turns at one world."""

import threading
import time
from typing import TYPE_CHECKING, Any

from gymnasium.error import ResetNeeded

from simduct.core.errors import InputError
from simduct.core.values import require_seconds

if TYPE_CHECKING:
    from simduct.engine.parallel import ParallelEnv

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Gate:
    """Advances the world once all actions are in, or `deadline` seconds after the first is.

    It has no thread: whoever finds the step due takes it for all.
    """

    def __init__(self, env: "ParallelEnv", deadline: float | None) -> None:
        if deadline is not None:
            require_seconds("deadline", deadline)
        self._env, self._deadline = env, deadline or threading.TIMEOUT_MAX / 2
        self._changed = threading.Condition()
        self._actions: dict[str, Any] = {}
        self._unread: dict[str, Step | Exception] = {}
        self._due = 0.0

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """As the environment's. An agent that is waiting in `step` gets `ResetNeeded`."""
        with self._changed:
            self._unread.clear()
            self._fail(ResetNeeded("The world was reset while this agent waited for a step."))
            return self._env.reset(seed, options)

    def step(self, agent: str, action: Any) -> Step:
        """Waits for the step, and returns this agent's part of it, as Gymnasium's `step` does.

        If the world has gone on without the agent, its action is out of date and is dropped. It
        gets the newest observation at once, with `info["late"]` and all reward since its last.
        """
        with self._changed:
            action = self._env.checked(agent, action)
            if agent in self._actions:
                raise InputError(f'Agent "{agent}" is already waiting for this step.')
            if agent not in self._unread:
                self._await_step(agent, action)
            if isinstance(result := self._unread.pop(agent), Exception):
                raise result
            return result

    def _await_step(self, agent: str, action: Any) -> None:
        if agent not in self._env.agents:
            raise ResetNeeded(f'Agent "{agent}" is in no episode. Call reset() once all are done.')
        if not (round_ := self._actions):
            self._due = time.monotonic() + self._deadline
        round_[agent] = action
        while self._actions is round_:
            if len(round_) == len(self._env.agents) or time.monotonic() >= self._due:
                self._advance()
            else:
                self._changed.wait(self._due - time.monotonic())
        self._unread.setdefault(agent, ResetNeeded("The world was reset during this step."))

    def _advance(self) -> None:
        try:
            seen, rewards, terminated, truncated, infos = self._env.step(self._actions)
        except Exception as error:
            self._fail(error)
            return
        for agent, reward in rewards.items():
            if not isinstance(earlier := self._unread.get(agent), Exception):
                reward += earlier[1] if earlier else 0.0
                self._unread[agent] = (
                    seen[agent],
                    reward,
                    terminated[agent],
                    truncated[agent],
                    infos[agent],
                )
        self._actions = {}
        self._changed.notify_all()

    def _fail(self, error: Exception) -> None:
        self._unread |= dict.fromkeys(self._actions, error)
        self._actions = {}
        self._changed.notify_all()
