"""One key of a live task as a Gymnasium `Env`: from history, or from a running stream."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from simduct.core.errors import FaultError, InputError, log
from simduct.core.values import TIME, Array, require_seconds
from simduct.draw.renderer import Renderer
from simduct.draw.stage import MODES, Stage
from simduct.envs.copying import PicklesFunctions
from simduct.envs.options import not_ready
from simduct.io.forks import Owner, leave_to_parent, notify_after_fork
from simduct.io.times.text import as_seconds
from simduct.live.deciding.ends import END
from simduct.live.deciding.functions import Signals
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.task import LAST_STEP, Task
from simduct.live.replay.vector import ReplayVectorEnv
from simduct.live.sources.intake.merging import POLL, Intake
from simduct.live.tracking.states import KeyStates
from simduct.live.tracking.tracker import TrackedEvents

Info = dict[str, Any]
Result = tuple[Array, float, bool, bool, Info]

_FPS = 30
_BATCH = 1024  # Events.


def stage_of(task: Task) -> Stage:
    """Return what a film of the task shows: its signals, observations and actions."""
    return Stage(
        None, {**task.signals, **task.observations, **task.actions}, None, task.horizon, _FPS
    )


class _OneKey(gymnasium.Env[Array, Any]):
    """The base of both environments, which draws the signals on an oscilloscope."""

    def __init__(self, logic: TaskLogic, render_mode: str | None) -> None:
        self.task, self.render_mode = logic.task, render_mode
        self.observation_space, self.action_space = logic.observer.space, logic.controls.space
        self.metadata = {"render_modes": list(MODES), "render_fps": _FPS}
        self._renderer = Renderer(stage_of(logic.task), render_mode, 1) if render_mode else None
        self._steps: int | None = None  # None between episodes.
        self._drawn = False

    def signals(self) -> dict[str, float]:
        """Return every signal's present value."""
        raise NotImplementedError

    def render(self) -> Any:
        if self._renderer and not self._drawn:
            raise not_ready(closed=False)
        return self._renderer.frames()[0] if self._renderer else None

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()

    def _batched(self, action: Any) -> Array:
        if self._steps is None:
            raise ResetNeeded("No episode is running. Call reset() first.")
        if np.shape(action) != self.action_space.shape:
            raise InputError(f"An action has the shape {self.action_space.shape}, not {action!r}.")
        return np.asarray(action)[None]

    def _note(self, steps: int, *, ended: bool = False) -> None:
        """Record the number of steps that the episode has had, and draw the present signals."""
        self._steps, self._drawn = None if ended else steps, True
        if self._renderer:
            self._renderer.pictures[0].add(steps, self.signals())
            if self.render_mode == "human":
                self.render()


class ReplayEnv(PicklesFunctions, _OneKey):
    """Replays episodes of recorded or generated events, one key at a time."""

    def __init__(self, logic: TaskLogic, replay: ReplayVectorEnv, render_mode: str | None) -> None:
        super().__init__(logic, render_mode)
        self._replay, self.split, self.aside = replay, replay.split, replay.aside

    def signals(self) -> dict[str, float]:
        return {name: float(values[0]) for name, values in self._replay.signals().items()}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        """Begin an episode. `options` may choose the "key", and the "time" from which it starts."""
        observations, infos = self._replay.reset(seed=seed, options=options)
        super().reset(seed=None if seed is None else int(seed))
        self._note(0)
        return observations[0], {"key": infos["key"][0], TIME: float(infos[TIME][0])}

    def step(self, action: Any) -> Result:
        observations, rewards, ended, truncated, infos = self._replay.step(self._batched(action))
        self._note((self._steps or 0) + 1, ended=bool(ended[0] or truncated[0]))
        info = {name: infos[name][0] for name in ("refusal", END) if name in infos}
        return observations[0], float(rewards[0]), bool(ended[0]), bool(truncated[0]), info


class StreamEnv(_OneKey):
    """Follows one key of a running stream, and acts on paper.

    Each step waits for the key's next event, for at most `timeout` seconds.
    """

    def __init__(
        self,
        logic: TaskLogic,
        intake: Intake,
        timeout: float,
        render_mode: str | None,
        zone: str | None = None,
    ) -> None:
        super().__init__(logic, render_mode)
        require_seconds("timeout", timeout)
        self._logic, self._states = logic, KeyStates(logic)
        self._intake, self._timeout, self._zone = intake, timeout, zone
        self.aside: Counter[str] = Counter()
        self._key: str | None = None
        self._batch: TrackedEvents | None = None
        self._next = 0  # The first row of the batch that has not been looked at.
        self._signals: Signals = {}
        self._event_signals: dict[str, float] = {}
        self._observation = np.zeros(logic.observer.shape, np.float32)
        self._slots = np.zeros(1, np.intp)
        self._owner = Owner("This environment's stream")
        notify_after_fork(self)

    def after_fork(self) -> None:
        """Keep the intake alive in a child, where Kafka's client would hang if collected."""
        leave_to_parent(self._intake)

    def signals(self) -> dict[str, float]:
        if not self._signals:
            raise not_ready(closed=False)
        return self._event_signals | {
            name: float(self._signals[name][0]) for name in self._logic.memory
        }

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        """Begin at the next event, or the first from `options["time"]` on, with a new account.

        The first reset settles the key: `options["key"]`, or else the first that the stream has.
        """
        self._owner.require()
        super().reset(seed=seed)
        self._steps, earliest = None, self._choose(options or {})
        for batch, row in self._events():
            if batch.streams[row[0]] == 0:
                self._states.reset(batch.slots[row])
                self._take_event(batch, row, last=False)
                now = self._event_signals[TIME]
                if batch.before[row[0]] >= self.task.warmup and now >= earliest:
                    self._note(0)
                    return self._observation.copy(), {"key": self._key, TIME: now}
        raise FaultError(
            f"No event to start from has come in {self._timeout:g} s. Check the stream, or raise "
            "timeout=. Another reset goes on from here."
        )

    def step(self, action: Any) -> Result:
        self._owner.require()
        logic, states = self._logic, self._states
        (refusal,) = logic.decide(self._signals, self._batched(action)).refusals
        states.keep(self._slots, self._signals)
        info: Info = {"refusal": logic.reasons[refusal]} if refusal else {}
        reward, steps = -self.task.sandbox.penalty * bool(refusal), (self._steps or 0) + 1
        reward += sum(each.rewards[0] for each in logic.rewards(self._signals))
        for batch, row in self._events():
            if batch.streams[row[0]] != 0:
                reward += sum(each.rewards[0] for each in states.other_outcomes(batch, row))
                continue
            self._take_event(batch, row, last=(last := steps == self.task.horizon))
            reward += sum(each.rewards[0] for each in logic.outcomes(logic.deciding, self._signals))
            end = logic.ends.names[logic.ends.met(self._signals)[0]]
            info |= {END: end} if end else {}
            self._note(steps, ended=last or bool(end))
            return self._observation.copy(), float(reward), bool(end), last and not end, info
        self._steps = None
        return self._observation.copy(), float(reward), False, True, info | {"fault": "timeout"}

    def close(self) -> None:
        if self._owner.is_here:
            self._intake.close()
        super().close()

    def _choose(self, options: Mapping[str, Any]) -> float:
        """Settle the key if `options` name one, and return the earliest time to start at."""
        for name in options.keys() - {"key", TIME}:
            raise InputError(f'reset takes the options "time" and "key", not "{name}".')
        if "key" in options:
            if self._key not in (None, key := str(options["key"])):
                raise InputError(f'This environment follows "{self._key}". Make one for "{key}".')
            self._key = key
        if TIME not in options:
            return -np.inf
        return as_seconds('The option "time"', options[TIME], self._zone)

    def _take_event(self, batch: TrackedEvents, row: Array, *, last: bool) -> None:
        self._slots = batch.slots[row]
        self._signals = self._states.signals(batch, row) | {LAST_STEP: np.array([last])}
        self._event_signals = {name: float(each[row[0]]) for name, each in batch.signals.items()}
        self._logic.execute(self._signals)
        self._logic.ends.test(self._signals)
        self._observation = self._states.observe(batch, row, self._signals)[0]

    def _events(self) -> Iterator[tuple[TrackedEvents, Array]]:
        """Yield the key's next events until the timeout, as a batch and an array of one row."""
        deadline = time.monotonic() + self._timeout
        while True:
            if batch := self._batch:
                keys, deciding = batch.keys[self._next :], batch.streams[self._next :] == 0
                if self._key is None and deciding.any():
                    self._key = keys[deciding.argmax()]
                if (own := keys == self._key).any():
                    self._next += int(own.argmax()) + 1
                    yield batch, np.array([self._next - 1])
                    continue
                self._batch = None
            if time.monotonic() > deadline:
                return
            self._fetch()

    def _fetch(self) -> None:
        tracker = self._states.tracker
        if not (taken := self._intake.take(_BATCH)):
            time.sleep(POLL)
            return
        for each in taken.aside:
            self.aside[each.cause] += 1
            if self.aside[each.cause] == 1:
                log.warning("simduct: a %s event is left out: %s", each.cause, each.reason)
        if len(taken.events):
            tracker.keys.sweep(float(taken.events.times[0]))
            self._batch, self._next = tracker.add(taken.events, taken.streams), 0
            self._states.initialise_new_keys(self._batch)
