"""Lets agents that run in threads of their own take turns at one world."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any, Protocol

from gymnasium.error import ResetNeeded

from simduct.core.errors import InputError
from simduct.core.values import require_seconds

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class SharedWorld(Protocol):
    """The part of `ParallelEnv` that a gate uses."""

    agents: list[str]

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]: ...
    def checked(self, agent: str, action: Any) -> Any: ...
    def advance(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]: ...


@dataclass
class _Round:
    """The actions that have arrived for one step, and then its outcome."""

    actions: dict[str, Any] = field(default_factory=dict)
    due: float = 0.0
    outcome: dict[str, Step] | Exception | None = None


class Gate:
    """Steps a world for agents that run in threads of their own.

    The world advances once all actions have arrived, or `deadline` seconds after the first. The
    gate has no thread: the agent that finds the step due takes it for all.
    """

    def __init__(self, env: SharedWorld, deadline: float | None) -> None:
        if deadline is not None:
            require_seconds("deadline", deadline)
        self._env, self._deadline = env, deadline or threading.TIMEOUT_MAX / 2
        self._changed = threading.Condition()
        self._round = _Round()
        self._missed: dict[str, Step] = {}

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Reset the world. An agent that is waiting in `step` gets `ResetNeeded`.

        An agent that has missed the end of its episode still gets that end from its next call.
        """
        with self._changed:
            self._missed = {agent: each for agent, each in self._missed.items() if _is_last(each)}
            self._finish(ResetNeeded("The world was reset while this agent waited for a step."))
            return self._env.reset(seed, options)

    def step(self, agent: str, action: Any) -> Step:
        """Wait for the world's step, and return this agent's part of it, as Gymnasium does.

        If the world has gone on without the agent, its action is out of date and is dropped. It
        gets the newest observation at once, with `info["late"]` and all reward since its last.
        """
        with self._changed:
            action, own = self._env.checked(agent, action), self._round
            if agent in self._missed:
                return self._missed.pop(agent)
            if agent in own.actions:
                raise InputError(f'Agent "{agent}" is already waiting for this step.')
            if agent not in self._env.agents:
                raise ResetNeeded(f'Agent "{agent}" is in no episode. Reset once all are done.')
            own.due = own.due or time.monotonic() + self._deadline
            own.actions[agent] = action
            while own.outcome is None:
                if len(own.actions) == len(self._env.agents) or time.monotonic() >= own.due:
                    self._finish(self._advance(own.actions))
                else:
                    self._changed.wait(own.due - time.monotonic())
            if isinstance(own.outcome, Exception):
                raise own.outcome
            return own.outcome[agent]

    def _advance(self, actions: dict[str, Any]) -> dict[str, Step] | Exception:
        try:
            seen, rewards, terminated, truncated, infos = self._env.advance(actions)
        except Exception as error:
            return error
        steps = {a: (seen[a], rewards[a], terminated[a], truncated[a], infos[a]) for a in seen}
        for agent in steps.keys() - actions.keys():
            earlier = self._missed.get(agent)
            if not (earlier and _is_last(earlier)):
                earned = rewards[agent] + (earlier[1] if earlier else 0.0)
                self._missed[agent] = (seen[agent], earned, *steps[agent][2:])
        return steps

    def _finish(self, outcome: dict[str, Step] | Exception) -> None:
        self._round.outcome, self._round = outcome, _Round()
        self._changed.notify_all()


def _is_last(step: Step) -> bool:
    _, _, terminated, truncated, _ = step
    return terminated or truncated
