"""A world with several agents, as a PettingZoo `ParallelEnv`."""

import difflib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pettingzoo
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from simduct.core.errors import InputError, log, suggest
from simduct.core.values import Array, Value
from simduct.envs.agents.instances import EachAgent
from simduct.envs.agents.turns import Gate
from simduct.envs.copying import PicklesFunctions
from simduct.envs.infos import Infos
from simduct.envs.vector import VectorEnv
from simduct.spaces.signals import (
    action_space,
    flat_actions,
    observation_space,
    require_allowed,
    resting_action,
)


class ParallelEnv(PicklesFunctions, pettingzoo.ParallelEnv):  # type: ignore[misc]
    """A task with several agents as a PettingZoo environment. `simduct.make_parallel` makes it."""

    def __init__(self, world: VectorEnv) -> None:
        self.task, self.model, self.render_mode = world.task, world.model, world.render_mode
        self.metadata = {"name": "simduct", **world.metadata}
        del self.metadata["autoreset_mode"]
        self._world, self._each = world, EachAgent(world)
        self.possible_agents, self.agents = list(world.task.names), list[str]()
        self._tasks = dict(zip(self.possible_agents, self._each.team.tasks, strict=True))
        self._safe = {name: resting_action(task) for name, task in self._tasks.items()}
        self.observation_spaces = {n: observation_space(task) for n, task in self._tasks.items()}
        self.action_spaces = {name: action_space(task) for name, task in self._tasks.items()}
        self.state_space = world.single_observation_space
        self._seen: Array | None = None
        self._steps = 0

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    @property
    def faults(self) -> Counter[str]:
        return self._world.faults

    @property
    def incidents(self) -> list[Path]:
        return self._world.incidents

    def signals(self) -> dict[str, Value]:
        """Return every signal's present value without noise, in the task's units."""
        return {name: values[0] for name, values in self._world.signals().items()}

    def state(self) -> Array:
        """Return the observations of all agents in one vector, as `simduct.make` would."""
        if self._seen is None:
            raise ResetNeeded("Call reset() first.")
        return self._each.team.join_observations(self._seen)[0]  # type: ignore[no-any-return]

    def gate(self, deadline: float | None = None) -> Gate:
        """Return a `Gate`, through which agents in threads of their own step this world.

        A step waits for all agents, but at most `deadline` seconds after the first action.
        """
        return Gate(self, deadline)

    def reset(
        self, seed: int | None = None, options: Infos | None = None
    ) -> tuple[dict[str, Array], dict[str, Infos]]:
        """Start an episode. `options` maps signals to start values.

        PettingZoo wants unknown options to be tolerated, so only a misspelt signal is refused.
        """
        known = self._world.settable
        for name in (options or {}).keys() - set(known):
            hint = suggest(name, known)
            if difflib.get_close_matches(str(name).lower(), map(str.lower, known), cutoff=0.8):
                raise InputError(f'reset cannot set "{name}". {hint}')
            log.warning('simduct: reset ignores the option "%s". %s', name, hint)
        chosen = {name: value for name, value in (options or {}).items() if name in known}
        self._seen, _ = self._each.reset(seed=seed, options=chosen)
        self.agents, self._steps = list(self.possible_agents), 0
        infos = {agent: {"time": 0.0} for agent in self.agents}
        return dict(zip(self.agents, self._seen.copy(), strict=True)), infos

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        """Advance the world. An agent without an action gets its safe one, and `info["late"]`."""
        if not isinstance(actions, Mapping):
            raise InputError(f"step takes a mapping from agents to actions, not {actions!r:.80}.")
        return self.advance({agent: self.checked(agent, each) for agent, each in actions.items()})

    def advance(self, actions: Mapping[str, Array]) -> tuple[dict[str, Any], ...]:
        """Do what `step` does, for actions that `checked` has returned."""
        if not self.agents:
            raise ResetNeeded("No agent is left in this episode. Call reset().")
        given = {**self._safe, **actions}
        self._seen, *outcomes, infos = self._each.step(np.array([*given.values()]))
        self._steps += 1
        numbers = {agent: self.possible_agents.index(agent) for agent in self.agents}
        rewards, terminated, truncated = (
            {agent: outcome[k].item() for agent, k in numbers.items()} for outcome in outcomes
        )
        self.agents = [agent for agent in numbers if not (terminated[agent] or truncated[agent])]
        clock = {"time": self._steps * self.task.period}
        agent_infos = {
            a: clock | {"late": a not in actions} | _agent_info(infos, k)
            for a, k in numbers.items()
        }
        seen = {agent: self._seen[k].copy() for agent, k in numbers.items()}
        return seen, rewards, terminated, truncated, agent_infos

    def checked(self, agent: str, action: Any) -> Array:
        """Return `action` as an array. Raise `InputError` unless the agent could take it."""
        if agent not in self._tasks:
            raise InputError(f'There is no agent "{agent}". {suggest(agent, self._tasks)}')
        task, shape = self._tasks[agent], self._safe[agent].shape
        try:
            flat = flat_actions(action, shape, np.int64 if task.discrete else np.float64)
            require_allowed(task, flat)
        except InputError as error:
            raise InputError(f'Agent "{agent}": {error}') from None
        return flat.reshape(shape).copy()

    def render(self) -> Any:
        return frames[0] if (frames := self._world.render()) else None

    def close(self) -> None:
        self._world.close()


def _agent_info(infos: Infos, number: int) -> Infos:
    return {
        key: _agent_info(value, number) if isinstance(value, dict) else value.tolist()[number]
        for key, value in infos.items()
        if not (key.startswith("_") and key[1:] in infos)
    }
