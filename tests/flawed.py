"""A sound environment and a sound task, and copies of them that each have one bug."""

import dataclasses
import os
import random
import signal
import time
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

import simduct as sd
from simduct import live


class Sound(gymnasium.Env):
    """A point on a plane, paid for staying near the middle."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    dt = 0.1

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.observation_space = spaces.Box(-10, 10, (2,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps, self.sim_time = self.np_random.uniform(-1, 1, 2), 0, 0.0
        return self.observe(), {}

    def step(self, action):
        self.move(action)
        self.steps += 1
        self.sim_time += self.dt
        return self.observe(), self.pay(), *self.ends(), {}

    def move(self, action):
        self.place = self.place + self.dt * action

    def observe(self):
        return self.place.astype(np.float32)

    def pay(self):
        return float(np.exp(-self.place @ self.place))

    def ends(self):
        return False, self.steps >= 30

    def render(self):
        frame = np.zeros((100, 100, 3), np.uint8)
        frame[tuple((50 + 10 * self.place).astype(int))] = 255
        return frame


class FourValues(Sound):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or truncated, info


class NoSeedArgument(Sound):
    def reset(self):
        return super().reset()


class WrongDtype(Sound):
    def observe(self):
        return self.place.copy()


class LeavesSpace(Sound):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-3, 3, (2,), np.float32)


class Raises(Sound):
    def move(self, action):
        super().move(action)
        if self.place[0] > 2.5:
            raise RuntimeError("off the table")


class Segfaults(Sound):
    def move(self, action):
        super().move(action)
        if self.place[0] > 2.5:
            os.kill(os.getpid(), signal.SIGSEGV)


class Hangs(Sound):
    def move(self, action):
        super().move(action)
        while self.place[0] > 2.5:
            time.sleep(1)


class GivesNan(Sound):
    def pay(self):
        return super().pay() if self.place[0] > -2.5 else float("nan")


class LateChance(Sound):
    """Gymnasium's checker compares one step, and passes it."""

    def move(self, action):
        super().move(action + (self.steps > 20) * random.SystemRandom().uniform(-0.1, 0.1))


class OneSeed(Sound):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=7)


class KeepsSpeed(Sound):
    speed = 0.0

    def move(self, action):
        self.speed = 0.5 * self.speed + 0.5 * action
        super().move(self.speed)


class SharesPlace(Sound):
    shared = np.zeros(2)
    place = property(lambda self: self.shared, lambda self, value: np.copyto(self.shared, value))


class ReusesArray(Sound):
    def __init__(self):
        super().__init__()
        self.buffer = np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = self.place
        return self.buffer


class RendersByChance(Sound):
    def move(self, action):
        super().move(action + self.np_random.normal(0, 0.1, 2))

    def render(self):
        return np.roll(super().render(), self.np_random.integers(2))


class Leaks(Sound):
    def __init__(self):
        super().__init__()
        self.log = []

    def move(self, action):
        super().move(action)
        self.log.append(os.urandom(1000))


class Drifts(Sound):
    def move(self, action):
        super().move(action)
        self.sim_time += 0.01 * self.dt


class TellsTheHour(Sound):
    """No bug: its clock wraps round, and `tau` is a time constant."""

    tau = 0.5

    def move(self, action):
        super().move(action)
        self.sim_time %= 2.4


class TerminatesOnTime(Sound):
    def ends(self):
        return super().ends()[::-1]


class PaysForQuitting(Sound):
    def pay(self):
        return super().pay() - 2

    def ends(self):
        return bool(self.place[0] > 1.2), super().ends()[1]


class PaysTheSame(Sound):
    def pay(self):
        return 0.0


class PaysMillions(Sound):
    def pay(self):
        return 1e6 * super().pay()


class OneTermRules(Sound):
    def step(self, action):
        *results, _ = super().step(action)
        return *results, {"reward_near": results[1], "reward_effort": -1e-6 * (action @ action)}


class SeesNothing(Sound):
    def observe(self):
        return super().observe() * np.float32([1, 0])


class SeesAGoal(Sound):
    """No bug: an element is drawn at the reset, and then stays."""

    def move(self, action):
        super().move(np.array([action.mean(), 0]))


class SeesItsLimit(Sound):
    def observe(self):
        return np.clip(super().observe() * np.float32([1, 1e9]), -10, 10)


class SeesMillimetres(Sound):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-1e4, 1e4, (2,), np.float32)

    def observe(self):
        return super().observe() * np.float32([1, 1000])


class IgnoresAnAction(Sound):
    def move(self, action):
        super().move(action[0])


class ResetsSlowly(Sound):
    def reset(self, *, seed=None, options=None):
        time.sleep(0.03)
        return super().reset(seed=seed)


class DrawsNothing(Sound):
    def render(self):
        return 0 * super().render()


class DrawsOnce(Sound):
    def render(self):
        return 255 * np.eye(100, dtype=np.uint8)[..., None].repeat(3, 2)


class NeedsOpenGl(Sound):
    def render(self):
        raise RuntimeError("an OpenGL platform library has not been loaded into this process")


def _lag(level, valve):
    return 10 * (valve - level)


_TANK = sd.Equations(_lag, states={"level": "m"}, inputs={"valve": "m"}, method="euler", step=0.002)
_FILL = sd.Task(
    period=0.15,
    horizon=30,
    actions={"valve": sd.Signal("m", -1, 1, safe=0)},
    observations={"level": sd.Signal("m", -4, 4)},
    start={"level": sd.Uniform(-1, 1, "m")},
    rewards={"full": lambda level: 5 - abs(level - 0.5)},
)


def _tells_types_apart(level):
    """Compiled, a variable has one type, here float, whichever value it holds."""
    pay = 5 if level > 0.5 else level
    return pay + isinstance(pay, int)


sound = sd.Problem(_FILL, _TANK, scripted=sd.Controller(lambda: 0.5))
wrong_sign = dataclasses.replace(sound, scripted=sd.Controller(lambda: -0.5))
means_otherwise = sd.Problem(dataclasses.replace(_FILL, rewards=[_tells_types_apart]), _TANK)
long_step = sd.Problem(_FILL, dataclasses.replace(_TANK, step=0.15))
waives = sd.Problem(_FILL, long_step.choose(None), waived={"solver-step": "The board steps so."})
sees_past_the_noise = sd.Problem(
    dataclasses.replace(
        _FILL,
        observations={
            "level": dataclasses.replace(_FILL.observations["level"], noise=0.01),
            "room": "m",
            "smooth": sd.LowPass("level", "1 s"),
            "read": "m",
        },
        derived={
            "free": lambda level: 1 - level,
            "room": lambda free: free,
            "read": lambda measured_level: 1 - measured_level,
        },
    ),
    _TANK,
)


_GOAL = {"goal": sd.Signal("m", -1, 1)}
diverges = sd.Problem(
    dataclasses.replace(
        _FILL,
        observations={**_FILL.observations, **_GOAL},
        start={"level": 0.1, "goal": 0.5},
        rewards={"alive": lambda: 1.0},
    ),
    sd.Equations(
        lambda level, valve: 1e3 * level**3 + 1e-3 * valve,
        states={"level": "m"},
        inputs={"valve": "m"},
        method="euler",
        step=0.15,
    ),
)


def _inverts_zeros(level):
    return float(np.linalg.inv(np.zeros((2, 2)) * level)[0, 0])


raises_at_once = sd.Problem(dataclasses.replace(_FILL, rewards=[_inverts_zeros]), _TANK)


def _prices(seed):
    walk = np.cumsum(np.random.default_rng(seed).normal(size=1001))
    return {"prices": {"time": np.arange(1000), "price": walk[:-1], "tip": walk[1:]}}


def _betting(hint):
    return live.Task(
        streams={"prices": live.Stream(["price", "tip"])},
        features={"hint": hint},
        observations={"hint": sd.Signal("", -100, 100)},
        actions={"bet": sd.Signal("", -1, 1)},
        rewards={"gain": lambda bet, price: bet * price / 100},
        horizon=30,
        generate=_prices,
    )


centres_its_batch = _betting(lambda price: price - price.mean())
sees_the_next_price = _betting(lambda tip, price: tip - price)
