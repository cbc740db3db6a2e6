"""The worker's side of a check: it holds the instances, and observes them from inside."""

import gc
import numbers
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import psutil

from simduct.check.environment.contract import (
    FlawError,
    digest,
    require_env,
    space_mismatch,
    unpacked,
)
from simduct.core.errors import quietly
from simduct.envs.remote.service import OneServed
from simduct.envs.single import Env
from simduct.faults.counting import last_incident
from simduct.faults.failure import FAULTS
from simduct.spaces.nesting import numbers_in
from simduct.workers.cores import resident_megabytes
from simduct.workers.instances import Factory

CLOCKS = ("sim_time", "simulated_time", "simulation_time", "time", "clock", "t")
LARGEST_SENT = 4096  # The most elements of an array that is sent to the parent.

_PERIODS = ("period", "control_period", "control_dt", "dt", "Ts", "timestep", "time_step")
_REPEATS = ("frame_skip", "substeps", "n_substeps", "action_repeat", "decimation")
_CODES = {"timeout": "hang", "diverged": "non-finite"}


class StepRecord(NamedTuple):
    """What a check observed of one reset or step.

    Attributes:
        outcome: A digest of the observation, the reward and both end flags.
        observation: The observation. A Gymnasium environment's large arrays are replaced by None.
        terms: The named terms of the reward, if the environment reports any.
        signals: The true values of a task's signals.
        clock: The simulated time and the name under which it was found, if it was.
        seconds: How long the environment took.
        flaws: The evidence for each finding that does not stop the episode, by its code.
    """

    outcome: bytes
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    terms: dict[str, float]
    signals: dict[str, Any]
    clock: tuple[float, str] | None
    seconds: float
    flaws: dict[str, str]


class EnvProperties(NamedTuple):
    """What an environment declares. `periods` has every value that may be its step's length."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    metadata: dict[str, Any]
    render_mode: str | None
    horizon: int | None
    periods: dict[str, float]
    nondeterministic: bool


class ProbeEnv(gymnasium.Env[Any, Any]):
    """Holds instances of the checked environment, and serves a `ProbeClient`'s requests.

    A worker hosts only Gymnasium environments, so this poses as one: a request arrives as an action
    or a reset's option, and the answer leaves in the info.
    """

    def __init__(self, factory: Factory, has_signals: bool) -> None:
        """Make instance 0. `has_signals` is true for a task or live task, which has `signals()`."""
        self._has_signals = has_signals
        self.observation_space = self.action_space = gymnasium.spaces.Discrete(1)
        self._envs: dict[int, Any] = {0: factory()}
        self._returned: deque[tuple[str, Any, bytes]] = deque(maxlen=64)
        self._seeds: dict[int | None, int] = {}  # From np_random's seed to the one requested.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        return 0, self._serve(*options["request"])

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        return 0, 0.0, False, False, self._serve(*action)

    def close(self) -> None:
        for env in self._envs.values():
            env.close()

    def _serve(self, method: str, arguments: tuple[Any, ...]) -> dict[str, Any]:
        try:
            with quietly():  # A fault is a finding here.
                return {"answer": getattr(self, method)(*arguments)}
        except FlawError as flaw:
            return {"flaw": flaw.args}

    def open(self, index: int, factory: Factory | None) -> EnvProperties:
        """Return an instance's properties, after making it anew if there is a `factory`."""
        if factory:
            if index in self._envs:
                self._envs.pop(index).close()
            self._envs[index] = factory()
        require_env(env := self._envs[index])
        spec, spaces = env.spec, (env.observation_space, env.action_space)
        horizon = env.task.horizon if isinstance(env, Env) else spec and spec.max_episode_steps
        nondeterministic = bool(spec and spec.nondeterministic)
        return EnvProperties(
            *spaces, dict(env.metadata), env.render_mode, horizon, _periods(env), nondeterministic
        )

    def start(self, index: int, seed: int | None) -> StepRecord:
        """Reset an instance, and note a flaw if two different seeds seed it alike."""
        own = vars((env := self._envs[index]).unwrapped)
        before = own.get("_np_random")
        record = self._record(env, "reset", seed=seed)
        if seed is not None and own.get("_np_random") is not before:
            first = self._seeds.setdefault(used := own.get("_np_random_seed"), seed)
            if first != seed and used not in (None, -1):
                record.flaws["seed"] = f"np_random got the seed {used}, as it did for seed {first}."
        return record

    def advance(self, index: int, action: Any) -> StepRecord:
        """Step an instance."""
        return self._record(self._envs[index], "step", action)

    def draw(self, index: int, wanted: bool) -> tuple[bytes, bool, Any]:
        """Render, and return the frame's digest, whether it is blank, and the frame if `wanted`."""
        env = self._envs[index]
        frame = env.render()
        if env.render_mode == "ansi":
            text = frame.getvalue() if hasattr(frame, "getvalue") else frame
            if not isinstance(text, str):
                raise FlawError("api", f'render returned {text!r:.80} in the mode "ansi".')
            return digest(text), not text.strip(), None
        if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.ndim == 3):
            found = f"{frame.dtype} {frame.shape}" if hasattr(frame, "dtype") else repr(frame)
            raise FlawError("api", f"render returned {found:.80}, not uint8 (height, width, 3).")
        blank = not frame.size or all(np.ptp(frame[..., k]) == 0 for k in range(frame.shape[2]))
        return digest(frame), blank, frame if wanted else None

    def exercise(self, seed: int, seconds: float) -> tuple[int, float]:
        """Play at random for `seconds`, and return the steps and the megabytes after a reset."""
        env, steps, until = self._envs[0], 0, time.perf_counter() + seconds
        env.action_space.seed(seed)
        actions = [env.action_space.sample() for _ in range(101)]
        env.reset(seed=seed)
        while time.perf_counter() < until:
            _, _, terminated, truncated, info = env.step(actions[steps % len(actions)])
            _require_no_fault(env, info)
            steps += 1
            if terminated or truncated:
                env.reset()
        env.reset()
        gc.collect()
        family = psutil.Process(), *psutil.Process().children(recursive=True)
        return steps, resident_megabytes(family)

    def _record(self, env: Any, method: str, *arguments: Any, **keywords: Any) -> StepRecord:
        """Call an instance's reset or step, check what it returns, and describe it."""
        began = time.perf_counter()
        returned = getattr(env, method)(*arguments, **keywords)
        seconds = time.perf_counter() - began
        observation, reward, terminated, truncated, info = unpacked(method, returned)
        _require_no_fault(env, info)
        flaws = {}
        if mismatch := space_mismatch("observation", env.observation_space, observation):
            flaws["space"] = mismatch
        if changed := [name for name, array, was in self._returned if digest(array) != was]:
            flaws["aliasing"] = f"{changed[0]}, once returned, was changed later."
        self._returned.clear()
        for name, array in (*numbers_in("observation", observation), *numbers_in("info", info)):
            if array.ndim:
                self._returned.append((name, array, digest(array)))
        # The pair of instances that tests for shared state has no signals, and needs none.
        true = env.signals() if self._has_signals and hasattr(env, "signals") else {}
        signals = {name: each if np.ndim(each) else float(each) for name, each in true.items()}
        return StepRecord(
            digest((observation, reward, terminated, truncated)),
            observation if signals else _without_large_arrays(observation),
            reward,
            terminated,
            truncated,
            _terms(info),
            signals,
            _clock(env, info, signals),
            seconds,
            flaws,
        )


def _require_no_fault(env: Any, info: Mapping[str, Any]) -> None:
    """Raise `FlawError` if a simduct environment reports a fault, which it would survive."""
    if "fault" in info and isinstance(env, Env) and (incident := last_incident(env)):
        log = f"\nIts last output:\n{incident.log}" * bool(incident.log)
        raise FlawError(_CODES.get(incident.kind, "crash"), f"{incident.cause}{log}")
    if isinstance(env, OneServed) and isinstance(kind := info.get("fault"), str) and kind in FAULTS:
        evidence = f'The server reports the fault "{kind}", and has its incident.'
        raise FlawError(_CODES.get(kind, "crash"), evidence)


def _without_large_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_large_arrays(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_without_large_arrays, value))
    return None if isinstance(value, np.ndarray) and value.size > LARGEST_SENT else value


def _terms(info: Mapping[str, Any]) -> dict[str, float]:
    """Return the reward's terms: simduct's, or "reward_ctrl" and the like of Gymnasium's MuJoCo."""
    named = info.get("rewards")
    if not isinstance(named, dict):
        named = {key: each for key, each in info.items() if str(key).startswith("reward_")}
    return {str(key): float(each) for key, each in named.items() if isinstance(each, numbers.Real)}


def _clock(
    env: Any, info: Mapping[str, Any], signals: Mapping[str, Any]
) -> tuple[float, str] | None:
    """Return the simulated time and its name, if the environment shows it under a usual name.

    An integer under such a name counts steps, and is not taken for a clock.
    """
    if isinstance(env, Env):
        name = next((name for name in CLOCKS if name in env.model.interface.outputs), None)
        return (float(signals[name]), name) if name and np.ndim(signals[name]) == 0 else None
    inner = env.unwrapped
    places = {
        "info": info,
        "self": vars(inner),
        "data": {"time": getattr(vars(inner).get("data"), "time", None)},
    }
    for owner, values in places.items():
        for name in CLOCKS:
            if isinstance(values.get(name), float | np.floating):
                return float(values[name]), f"{owner}.{name}"
    return None


def _periods(env: Any) -> dict[str, float]:
    """Return each value that may be the length of the environment's step, by its name."""
    if isinstance(env, Env):
        return {"the period": env.task.period}

    def positive(names: tuple[str, ...]) -> dict[str, float]:
        values = {name: getattr(env.unwrapped, name, None) for name in names}
        return {
            n: float(v) for n, v in values.items() if isinstance(v, numbers.Real) and float(v) > 0
        }

    periods = positive(_PERIODS)
    return periods | {
        f"{name} times {other}": period * count
        for name, period in periods.items()
        for other, count in positive(_REPEATS).items()
    }
