"""Records a batch's episodes while somebody else plays it."""

from collections import Counter
from typing import Any

import numpy as np
from gymnasium import spaces, vector
from gymnasium.vector import AutoresetMode

from simduct.core.errors import InputError, require_count
from simduct.core.values import Array, Flags, Floats
from simduct.data.lanes import Lanes
from simduct.data.layout import Layout, Leaf
from simduct.data.store import LONGEST_EPISODE
from simduct.data.writing import DatasetWriter
from simduct.envs.agents.instances import EachAgent, agents_outcome, for_learning
from simduct.envs.supervised import SupervisedEnv
from simduct.envs.vector import Infos, VectorEnv
from simduct.faults.counting import faulted
from simduct.io.tagged_json import to_plain
from simduct.spaces.nesting import Space

MOST_BYTES = 2 * 10**9  # Of the running episodes.


class Recording(vector.VectorWrapper[Any, Any, Any, Any, Any]):
    """By the time a step returns, the episodes that it ended are in the dataset.

    An episode that a reset cuts is dropped. One that faults is kept without that step, as
    truncated. Each agent of a task has episodes of its own. Continuous actions are cast and
    clipped to their space before the batch gets them, so that it takes just what is recorded.

    Args:
        envs: What `make_vec` or `supervise` gave, without wrappers.
        writer: For `recorded_spaces(envs)`. It is closed with the batch.
        most: How many episodes to write. They are the first to begin, not the first to end.
        longest: The steps after which an episode is cut, and written as truncated. Without it,
            one that outgrows the format or `MOST_BYTES` is written in parts.

    Attributes:
        longest: The limit in force.
        endings: How many of its episodes were "terminated", "truncated", "cut" or "faulted".
        total_reward: Of all those episodes.
    """

    def __init__(
        self,
        envs: VectorEnv | SupervisedEnv,
        writer: DatasetWriter,
        *,
        most: int | None = None,
        longest: int | None = None,
    ) -> None:
        recorded_spaces(envs)
        super().__init__(envs)
        self.writer, self._batch = writer, envs
        each = for_learning(envs)
        self._team = each.team if isinstance(each, EachAgent) else None
        self._names = envs.task.names if isinstance(envs, VectorEnv) else ()
        self._size = len(self._names) or 1  # Lanes for an instance.
        self._commands = Layout("action", envs.single_action_space)
        self._most, self._in_parts = most, longest is None
        if longest is not None:
            require_count("The longest episode", longest, LONGEST_EPISODE)
        affordable = MOST_BYTES // (each.num_envs * writer.form.step_bytes)
        self.longest = max(1, min(longest or LONGEST_EPISODE, affordable))
        self.endings: Counter[str] = Counter()
        self.total_reward = 0.0
        self._lanes = Lanes(writer.form, each.num_envs, self.longest)
        self._details: list[Infos] = [{}] * each.num_envs
        self._waiting = np.zeros(envs.num_envs, np.bool_)  # To be reset by the next step.

    @property
    def busy(self) -> Flags:
        """Which instances are in an episode that is being recorded."""
        return np.asarray(self._lanes.running.reshape(-1, self._size).any(axis=1))

    @property
    def wanted(self) -> int:
        """How many more instances could begin an episode that would be recorded."""
        return -(-self._room // self._size)

    def flush(self) -> int:
        """Sync the dataset to the disk, and return its number of episodes."""
        self.writer.sync()
        return self.writer.episodes

    def abandon(self) -> None:
        """Drop the running episodes, as after the batch has been put into another state."""
        self._lanes.drop(slice(None))
        self._waiting[:] = False

    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Any, Infos]:
        observations, infos = self.env.reset(seed=seed, options=options)
        chosen = dict(options or {})
        mask = chosen.pop("reset_mask", np.ones(self.num_envs, np.bool_))
        self._waiting &= ~mask
        self._lanes.drop(mask.repeat(self._size))
        self._begin(mask, self._seen(observations), {"options": to_plain(chosen)} if chosen else {})
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Floats, Flags, Flags, Infos]:
        actions = self._held(actions)
        results = observations, rewards, terminated, truncated, infos = self.env.step(actions)
        ended, mode = terminated | truncated, self._batch.autoreset_mode
        taken, seen = self._commands.split(actions, self.num_envs), self._seen(observations)
        faults = np.broadcast_to(faulted(infos), self.num_envs).repeat(self._size)
        if self._team:
            assert isinstance(self._batch, VectorEnv)
            rewards, terminated = agents_outcome(self._batch.details_by_agent())
            taken, truncated = [self._team.split_actions(taken[0])], truncated.repeat(self._size)
        self._lanes.add(taken, rewards, seen, ~faults)
        if mode is AutoresetMode.NEXT_STEP:
            self._begin(self._waiting, seen, {})
            self._waiting = ended
        elif mode is AutoresetMode.SAME_STEP:
            leaves = self.writer.form.observations.leaves
            for lane in np.flatnonzero(ended & ~faults).tolist():
                self._lanes.amend(lane, [leaf.pick(infos["final_obs"][lane]) for leaf in leaves])
        self._finish(terminated, truncated, faults, infos, seen)
        if mode is AutoresetMode.SAME_STEP:
            self._begin(ended, seen, {})
        return results

    def close(self, **kwargs: Any) -> None:
        with self.writer:
            super().close(**kwargs)

    @property
    def _room(self) -> int:
        running = self._lanes.running
        if self._most is None:
            return len(running)
        return self._most - self.endings.total() - int(np.count_nonzero(running))

    def _held(self, actions: Any) -> Any:
        """Other actions pass as they are, for the batch to judge."""
        leaves = self._commands.leaves
        if not any(leaf.continuous for leaf in leaves):
            return actions
        arrays = zip(leaves, self._commands.split(actions, self.num_envs), strict=True)
        held = [_clipped(leaf, a) if leaf.continuous else leaf.pick(actions) for leaf, a in arrays]
        return self._commands.join(held)

    def _seen(self, observations: Any) -> list[Array]:
        if self._team:
            observations = self._team.split_observations(observations)
        return self.writer.form.observations.split(observations, len(self._details))

    def _begin(self, mask: Flags, seen: list[Array], more: Infos) -> None:
        if not mask.any():
            return
        lanes = np.flatnonzero(mask.repeat(self._size))[: self._room]
        instances = (lanes // self._size).tolist()
        origins = self._batch.origins(instances)
        for lane, instance, origin in zip(lanes.tolist(), instances, origins, strict=True):
            agent = {"agent": self._names[lane % self._size]} if self._names else {}
            self._details[lane] = {**to_plain(origin), "instance": instance, **agent, **more}
        self._lanes.begin(lanes, seen)

    def _finish(
        self, terminated: Flags, truncated: Flags, faults: Flags, infos: Infos, seen: list[Array]
    ) -> None:
        lanes, ended = self._lanes, terminated | truncated
        if not (over := lanes.running & (ended | (lanes.lengths == self.longest))).any():
            return
        episodes, described, endings = [], [], []
        for lane in np.flatnonzero(over & (lanes.lengths > 0)).tolist():
            details, ending = self._details[lane], "terminated" if terminated[lane] else "truncated"
            if faults[lane]:
                kind = infos["fault"][lane // self._size]
                details, ending = {**details, "fault": kind}, "faulted"
            elif not ended[lane]:
                self._details[lane] = _next_part(details, self.longest)
                details, ending = {**details, "cut": True}, "cut"
            flags = terminated[lane], truncated[lane] or not ended[lane]
            episodes.append(lanes.episode(lane, *flags))
            described.append(details)
            endings.append(ending)
        if episodes:
            self.writer.add(episodes, described)
        self.endings.update(endings)
        self.total_reward += sum(float(episode.rewards.sum()) for episode in episodes)
        lanes.drop(over)
        if self._in_parts:
            lanes.begin(np.flatnonzero(over & ~ended)[: self._room], seen)


def recorded_spaces(envs: VectorEnv | SupervisedEnv) -> tuple[Space, Space]:
    """Those of the observations and actions that a policy sees. Raises if it cannot be recorded."""
    if not isinstance(envs, VectorEnv | SupervisedEnv):
        raise InputError(
            f"Only what make_vec or supervise returns can be recorded, not {envs!r:.80}. "
            "Put other wrappers outside the recording."
        )
    each = for_learning(envs)
    if each is not envs and envs.autoreset_mode is AutoresetMode.SAME_STEP:
        raise InputError(
            "A reset within the step erases each agent's last reward, so a task with agents "
            "cannot be recorded in that mode. Choose another autoreset_mode."
        )
    return each.single_observation_space, each.single_action_space


def _clipped(leaf: Leaf, actions: Array) -> Array:
    """What is not finite is a policy's mistake, and must stay in sight."""
    assert isinstance(leaf.space, spaces.Box)
    return np.where(np.isfinite(actions), actions.clip(leaf.space.low, leaf.space.high), actions)


def _next_part(details: Infos, steps: int) -> Infos:
    return {**details, "first_step": details.get("first_step", 0) + steps}
