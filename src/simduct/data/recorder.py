"""Records a batch's episodes into a dataset while the caller steps it."""

from collections import Counter
from typing import Any

import numpy as np
from gymnasium import spaces, vector
from gymnasium.vector import AutoresetMode

from simduct.core.errors import InputError, require_count
from simduct.core.values import Array, Flags, Floats
from simduct.data.buffers import EpisodeBuffers
from simduct.data.layout import Leaf, LeafLayout
from simduct.data.store import LONGEST_EPISODE
from simduct.data.writing import DatasetWriter
from simduct.envs.agents.instances import EachAgent, agents_outcome, for_learning
from simduct.envs.infos import Infos
from simduct.envs.supervised import SupervisedEnv
from simduct.envs.vector import VectorEnv
from simduct.faults.counting import faulted
from simduct.io.tagged_json import to_plain
from simduct.spaces.nesting import Space

MOST_BYTES = 2 * 10**9  # The limit on the memory of the running episodes.


class Recording(vector.VectorWrapper[Any, Any, Any, Any, Any]):
    """A wrapper that writes a batch's episodes to a dataset, in the step that ends them.

    An episode that a reset cuts is dropped. One that faults is kept without that step, as
    truncated. Each agent of a task has episodes of its own. Continuous actions are cast and
    clipped to their space before the batch gets them, so that it takes just what is recorded.

    Args:
        envs: What `make_vec` or `supervise` gave, without wrappers.
        writer: A writer with the spaces `recorded_spaces(envs)`. It is closed with the batch.
        most: How many episodes to write. They are the first to begin, not the first to end.
        longest: The steps after which an episode is cut, and written as truncated. Without it,
            one that outgrows the format or `MOST_BYTES` is written in parts.

    Attributes:
        longest: The steps after which an episode is cut, which memory may have lowered.
        endings: How many of its episodes were "terminated", "truncated", "cut" or "faulted".
        total_reward: The sum of the rewards of all those episodes.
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
        self._rows_per_instance = len(self._names) or 1
        self._commands = LeafLayout("action", envs.single_action_space)
        self._most, self._in_parts = most, longest is None
        if longest is not None:
            require_count("The longest episode", longest, LONGEST_EPISODE)
        affordable = MOST_BYTES // (each.num_envs * writer.layouts.step_bytes)
        self.longest = max(1, min(longest or LONGEST_EPISODE, affordable))
        self.endings: Counter[str] = Counter()
        self.total_reward = 0.0
        self._buffers = EpisodeBuffers(writer.layouts, each.num_envs, self.longest)
        self._details: list[Infos] = [{}] * each.num_envs
        self._waiting = np.zeros(envs.num_envs, np.bool_)  # The next step resets these.

    @property
    def busy(self) -> Flags:
        """Which instances are in an episode that is being recorded."""
        return np.asarray(self._buffers.running.reshape(-1, self._rows_per_instance).any(axis=1))

    @property
    def wanted(self) -> int:
        """How many more instances could begin an episode that would be recorded."""
        return -(-self._episodes_left // self._rows_per_instance)

    def flush(self) -> int:
        """Sync the dataset to the disk, and return its number of episodes."""
        self.writer.sync()
        return self.writer.episodes

    def abandon(self) -> None:
        """Drop the running episodes, as after the batch has been put into another state."""
        self._buffers.drop(slice(None))
        self._waiting[:] = False

    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Any, Infos]:
        observations, infos = self.env.reset(seed=seed, options=options)
        chosen = dict(options or {})
        mask = chosen.pop("reset_mask", np.ones(self.num_envs, np.bool_))
        self._waiting &= ~mask
        self._buffers.drop(mask.repeat(self._rows_per_instance))
        details = {"options": to_plain(chosen)} if chosen else {}
        self._begin(mask, self._split_observations(observations), details)
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Floats, Flags, Flags, Infos]:
        actions = self._clipped_actions(actions)
        results = observations, rewards, terminated, truncated, infos = self.env.step(actions)
        ended, mode = terminated | truncated, self._batch.autoreset_mode
        taken = self._commands.split(actions, self.num_envs)
        observed = self._split_observations(observations)
        faults = np.broadcast_to(faulted(infos), self.num_envs).repeat(self._rows_per_instance)
        if self._team:
            assert isinstance(self._batch, VectorEnv)
            rewards, terminated = agents_outcome(self._batch.details_by_agent())
            taken = [self._team.split_actions(taken[0])]
            truncated = truncated.repeat(self._rows_per_instance)
        self._buffers.add(taken, rewards, observed, ~faults)
        if mode is AutoresetMode.NEXT_STEP:
            self._begin(self._waiting, observed, {})
            self._waiting = ended
        elif mode is AutoresetMode.SAME_STEP:
            leaves = self.writer.layouts.observations.leaves
            for row in np.flatnonzero(ended & ~faults).tolist():
                final = [leaf.pick(infos["final_obs"][row]) for leaf in leaves]
                self._buffers.replace_observation(row, final)
        self._finish(terminated, truncated, faults, infos, observed)
        if mode is AutoresetMode.SAME_STEP:
            self._begin(ended, observed, {})
        return results

    def close(self, **kwargs: Any) -> None:
        with self.writer:
            super().close(**kwargs)

    @property
    def _episodes_left(self) -> int:
        running = self._buffers.running
        if self._most is None:
            return len(running)
        return self._most - self.endings.total() - int(np.count_nonzero(running))

    def _clipped_actions(self, actions: Any) -> Any:
        """Clip the continuous actions. Others pass unchanged, for the batch to check."""
        leaves = self._commands.leaves
        if not any(leaf.continuous for leaf in leaves):
            return actions
        arrays = zip(leaves, self._commands.split(actions, self.num_envs), strict=True)
        parts = [_clipped(leaf, a) if leaf.continuous else leaf.pick(actions) for leaf, a in arrays]
        return self._commands.join(parts)

    def _split_observations(self, observations: Any) -> list[Array]:
        if self._team:
            observations = self._team.split_observations(observations)
        return self.writer.layouts.observations.split(observations, len(self._details))

    def _begin(self, mask: Flags, observed: list[Array], more: Infos) -> None:
        if not mask.any():
            return
        rows = np.flatnonzero(mask.repeat(self._rows_per_instance))[: self._episodes_left]
        instances = (rows // self._rows_per_instance).tolist()
        origins = self._batch.origins(instances)
        for row, instance, origin in zip(rows.tolist(), instances, origins, strict=True):
            agent = {"agent": self._names[row % self._rows_per_instance]} if self._names else {}
            self._details[row] = {**to_plain(origin), "instance": instance, **agent, **more}
        self._buffers.begin(rows, observed)

    def _finish(
        self,
        terminated: Flags,
        truncated: Flags,
        faults: Flags,
        infos: Infos,
        observed: list[Array],
    ) -> None:
        buffers, ended = self._buffers, terminated | truncated
        if not (over := buffers.running & (ended | (buffers.lengths == self.longest))).any():
            return
        episodes, described, endings = [], [], []
        for row in np.flatnonzero(over & (buffers.lengths > 0)).tolist():
            details, ending = self._details[row], "terminated" if terminated[row] else "truncated"
            if faults[row]:
                kind = infos["fault"][row // self._rows_per_instance]
                details, ending = {**details, "fault": kind}, "faulted"
            elif not ended[row]:
                self._details[row] = _next_part(details, self.longest)
                details, ending = {**details, "cut": True}, "cut"
            flags = terminated[row], truncated[row] or not ended[row]
            episodes.append(buffers.episode(row, *flags))
            described.append(details)
            endings.append(ending)
        if episodes:
            self.writer.add(episodes, described)
        self.endings.update(endings)
        self.total_reward += sum(float(episode.rewards.sum()) for episode in episodes)
        buffers.drop(over)
        if self._in_parts:
            buffers.begin(np.flatnonzero(over & ~ended)[: self._episodes_left], observed)


def recorded_spaces(envs: VectorEnv | SupervisedEnv) -> tuple[Space, Space]:
    """Return one policy's observation and action spaces. Raise if `envs` cannot be recorded."""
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
    """Clip finite actions. A non-finite one is the policy's mistake, and must not be hidden."""
    assert isinstance(leaf.space, spaces.Box)
    return np.where(np.isfinite(actions), actions.clip(leaf.space.low, leaf.space.high), actions)


def _next_part(details: Infos, steps: int) -> Infos:
    return {**details, "first_step": details.get("first_step", 0) + steps}
