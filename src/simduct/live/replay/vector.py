"""A batch of episodes from history, as a Gymnasium `VectorEnv`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import vector
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from simduct.core.errors import InputError, require_count
from simduct.core.values import TIME, Array, Flags, Floats
from simduct.envs.autoreset import Autoreset
from simduct.envs.copying import PicklesFunctions
from simduct.envs.infos import Infos, masked, with_finals
from simduct.envs.options import Seed, not_ready, read_mask, read_seeds
from simduct.envs.steps import CREDITS
from simduct.kernel.draws import uniform_array
from simduct.live.deciding.ends import END
from simduct.live.deciding.functions import Signals
from simduct.live.definition.task import LAST_STEP, patience_of
from simduct.live.replay.credits import ReplayCredits
from simduct.live.replay.periods import Period

_MOST_NUMBERS = 1 << 30  # In a batch's observations.


class ReplayVectorEnv(PicklesFunctions, vector.VectorEnv[Array, Array, Array]):
    """A batch of replayed episodes. Each instance plays one key, with its own paper account.

    A step's reward is its decision's rewards and what outcomes are worth as they arrive, less a
    refusal's penalty. If decisions have rewards of their own, a key's last event is decided on too.
    That step has the key's remaining outcomes, and is terminated if the key stays away for a whole
    wait. Any of the task's `ends` terminates an episode too, and `info["end"]` names it.

    If `credited`, `info["credits"]` also says what each decision has earned, once its wait is over.
    """

    def __init__(
        self,
        period: Period,
        num_envs: int,
        mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        *,
        credited: bool = False,
    ) -> None:
        history, logic = period.history, period.history.logic
        most = _MOST_NUMBERS // (logic.observer.depth * logic.observer.width)
        self.num_envs = count = require_count("num_envs", num_envs, most)
        self._logic, self._history, self._period = logic, history, period
        self.task, self.split, self.aside = logic.task, period.split, history.aside
        self.faults: Counter[str] = Counter()
        self._autoreset = Autoreset(mode)
        self.metadata = {"autoreset_mode": self._autoreset.mode}
        self.single_observation_space = logic.observer.space
        self.single_action_space = logic.controls.space
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)
        self._seeds = np.random.default_rng().integers(2**63, size=count).astype(np.uint64)
        self._episodes, self._rows, self._ends = np.zeros((3, count), np.intp)
        self._no_instances = np.zeros(count, np.bool_)
        self._signals: Signals = {}
        self._crediting = ReplayCredits(history, count) if credited else None

    def signals(self) -> dict[str, Floats]:
        """Return every signal's present value, with an element for each instance."""
        if not self._signals:
            raise not_ready(self.closed)
        known = {name: values[self._rows] for name, values in self._history.signals.items()}
        return known | {name: self._signals[name].copy() for name in self._logic.memory}

    def reset(self, *, seed: Seed = None, options: Infos | None = None) -> tuple[Array, Infos]:
        """Begin episodes. `options` may have "reset_mask", and "time" and "key" for all or each."""
        chosen, count = dict(options or {}), self.num_envs
        mask = read_mask(chosen.pop("reset_mask", np.ones(count, np.bool_)), count)
        if self.closed or not (self._signals or mask.all()):
            raise not_ready(self.closed)
        given, seeds = read_seeds(seed, count)
        given &= mask
        self._seeds[given], self._episodes[given] = seeds[given], 0
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        self._start(mask, chosen)
        origin = {"key": self._history.keys[self._rows], TIME: self._history.times[self._rows]}
        return self._observe(), masked(origin, mask)

    def step(self, actions: Array) -> tuple[Array, Floats, Flags, Flags, Infos]:
        if self.closed or not self._signals:
            raise not_ready(self.closed)
        logic, signals, due = self._logic, dict(self._signals), self._autoreset.before_step()
        restarting, playing = (self._no_instances, None) if due is None else (due, ~due)
        refusals = logic.decide(signals, actions).refusals
        rewards, rows = np.zeros(self.num_envs), self._rows + ~restarting
        for happened in logic.rewards(signals, playing):
            rewards[happened.where] += happened.rewards
        if crediting := self._crediting:
            earned = rewards - logic.penalties(refusals)
            crediting.decided(self._rows, signals, self._observe(), earned)
        last_step = ended = (rows == self._ends) & ~restarting
        terminated, leaving = np.zeros(len(rows), np.bool_), None
        if self._history.plays_last:
            lasts = self._period.last[self._rows]
            last_step = ended | (rows == lasts) & ~restarting
            leaving = past if (past := rows > lasts).any() else None
        if len(self._history.other_streams):
            rewards += self._other_rewards(signals, rows, leaving)
        if leaving is not None:
            rows -= leaving
            away = self._period.end - self._history.times[rows]
            terminated = leaving & (away > patience_of(self.task.wait))
        if due is not None:  # They join this step at their first event, and earn nothing in it.
            rows[due] = self._place(np.flatnonzero(due), {})
            signals |= {n: np.where(due, new, signals[n]) for n, new in logic.initial.items()}
        signals |= self._at(rows) | {LAST_STEP: last_step}
        if leaving is None:
            logic.execute(signals)
        else:
            self._execute_for(signals, ~leaving)
            playing = ~(restarting | leaving)
        found = [*logic.outcomes(logic.deciding, signals, playing)]
        for happened in found:
            np.add.at(rewards, happened.where, happened.rewards)
        infos: Infos = {}
        ending = self._no_instances
        if logic.ends:
            logic.ends.test(signals, True if leaving is None else ~leaving)
            if (ending := ((ends := logic.ends.met(signals)) != 0) & ~restarting).any():
                terminated, ended = terminated | ending, ended | ending
                infos = masked({END: np.array(logic.ends.names, object)[ends]}, ending)
        if crediting:
            crediting.arrived([(o.where, rows[o.where], o) for o in found], deciding=True)
            now = signals[TIME]
            now = now if leaving is None else np.where(leaving, self._period.end, now)
            # An end settles all that still waits, or its loss would never be learned from.
            infos[CREDITS] = crediting.credits(np.where(ending, np.inf, now))
        if (refused := (refusals != 0) & ~restarting).any():
            rewards -= self.task.sandbox.penalty * refused
            infos |= masked({"refusal": np.array(logic.reasons, object)[refusals]}, refused)
        self._signals, self._rows = signals, rows
        observations = self._observe()
        if self._autoreset.after_step(ended):
            infos = with_finals(infos, observations, ended)
            self._start(ended, {})
            observations = self._observe()
        return observations, rewards, terminated, ended & ~terminated, infos

    def _execute_for(self, signals: Signals, among: Flags) -> None:
        """Let the paper executor act for some instances, and leave the others' memory as it is."""
        if not (self.task.paper and among.any()):
            return
        self._logic.execute(own := {name: values[among] for name, values in signals.items()})
        for name in self.task.paper.memory:
            signals[name] = signals[name].copy()
            signals[name][among] = own[name]

    def _at(self, rows: Array) -> Signals:
        return {name: self._history.signals[name].take(rows) for name in self._logic.reads}

    def _observe(self) -> Array:
        history = self._history
        return self._logic.observer.observe(
            history.seen, history.first_seen.take(self._rows), self._signals
        )

    def _other_rewards(self, signals: Signals, rows: Array, leaving: Flags | None) -> Floats:
        """Return the rewards of the other streams' events, from each instance's row up to `rows`.

        An instance that is `leaving` its key's last row gets all that the period has after it.
        """
        history, rewards = self._history, np.zeros(len(rows))
        firsts, ends = history.first_other[self._rows], history.first_other.take(rows, mode="clip")
        if leaving is not None:
            lives = history.lives[self._rows[leaving]]
            ends[leaving] = np.searchsorted(history.other_lives, lives, "right")
        instances = np.repeat(np.arange(len(rows)), ends - firsts)
        events = np.arange(len(instances)) + (ends - np.cumsum(ends - firsts))[instances]
        if leaving is not None:
            inside = history.other_times[events] <= self._period.end
            instances, events = instances[inside], events[inside]
        found = []
        for place, stream in enumerate(self.task.streams):
            if (own := history.other_streams[events] == place).any():
                known = {
                    name: signals[name][instances[own]]
                    for name in (*self._logic.initial, LAST_STEP)
                }
                known |= {name: history.others[name][events[own]] for name in self._logic.reads}
                for happened in self._logic.outcomes(stream, known):
                    np.add.at(rewards, whose := instances[own][happened.where], happened.rewards)
                    found.append((whose, events[own][happened.where], happened))
        if self._crediting:
            self._crediting.arrived(found, deciding=False)
        return rewards

    def _start(self, mask: Flags, chosen: Mapping[str, Any]) -> None:
        if not len(instances := np.flatnonzero(mask)):
            return
        rows = self._place(instances, chosen)
        new = {name: np.full(len(instances), value) for name, value in self._logic.initial.items()}
        new |= self._at(rows) | {LAST_STEP: np.zeros(len(instances), np.bool_)}
        self._logic.execute(new)
        self._logic.ends.test(new)
        for name, values in new.items():  # Copies, as a function may return what it was given.
            kept = self._signals.get(name, values).copy()
            kept[instances], self._signals[name] = values, kept
        self._rows[instances] = rows
        self._autoreset.after_reset(mask)

    def _place(self, instances: Array, chosen: Mapping[str, Any]) -> Array:
        """Choose where the next episodes start and end, and return the rows where they start."""
        draws = uniform_array(self._seeds[instances], self._episodes[instances])
        rows = self._chosen(instances, chosen, draws) if chosen else self._period.drawn(draws)
        self._episodes[instances] += 1
        if self._crediting:
            self._crediting.restart(instances)
        lasts = self._period.last[rows] + self._history.plays_last
        self._ends[instances] = np.minimum(rows + self.task.horizon, lasts)
        return rows

    def _chosen(self, instances: Array, chosen: Mapping[str, Any], draws: Floats) -> Array:
        for name in chosen.keys() - {"key", TIME}:
            raise InputError(f'A replay\'s reset takes the options "time" and "key", not "{name}".')
        columns = []
        for name in ("key", TIME):
            given: Any = chosen.get(name)
            if np.shape(given) not in ((), (self.num_envs,)):
                raise InputError(f'The option "{name}" needs one value, or {self.num_envs}.')
            columns.append([given[k] if np.ndim(given) else given for k in instances])
        return np.array([*map(self._period.chosen, *columns, draws)])


def rows_of(replay: ReplayVectorEnv) -> Array:
    """Return the row of the history at which each instance is."""
    return replay._rows.copy()
