"""Gymnasium environments for workers to host. This file stays light, as each worker imports it."""

import ctypes
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from simduct.testing.faults import suffer


class Walk(gymnasium.Env):
    """Noisy, with episodes of uneven length, and an info that changes its keys."""

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)
    render_mode = "ansi"
    gain = 1.0

    def __init__(self, longest=12):
        self.longest = longest
        self.pid = os.getpid()
        self.resets = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.steps, self.length = 0, self.np_random.integers(self.longest - 6, self.longest)
        self.position = (options or {}).get("position", self.np_random.normal())
        return self.observe(), {"start": self.position, "options": repr(options)}

    def step(self, action):
        self.steps += 1
        self.position += self.gain * float(action[0]) + self.np_random.normal(0, 0.1)
        info = {}
        if self.steps % 2:
            info = {"type": str(np.asarray(action).dtype), "deep": {"pair": np.full(2, self.steps)}}
        over = self.steps >= self.length
        return self.observe(), -abs(self.position), over and self.position > 0, over, info

    def observe(self):
        return np.array([self.position, self.steps])

    def render(self):
        return f"at {self.position:.3f}"

    def push(self, distance, *, times=1):
        self.position += distance * times
        return self.position


class Rich(Walk):
    """Every kind of space."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (8, 6, 3), np.uint8),
        parts=spaces.Tuple([spaces.Discrete(40), Walk.observation_space, spaces.MultiBinary(3)]),
        word=spaces.Text(30),
        items=spaces.Sequence(spaces.Box(-np.inf, np.inf, (), np.float64)),
    )
    action_space = spaces.Dict(
        move=Walk.action_space, both=spaces.Tuple([spaces.Discrete(3), spaces.Text(4)])
    )

    def step(self, action):
        self.position += action["both"][0] - len(action["both"][1]) / 3
        return super().step(action["move"])

    def observe(self):
        return {
            "image": self.np_random.integers(256, size=(8, 6, 3), dtype=np.uint8),
            "parts": (self.steps, super().observe(), [self.steps % 2, 0, 1]),
            "word": "a" * (self.steps + 1),
            "items": (np.array(self.position),) * (1 + self.steps % 3),
        }


class Doomed(gymnasium.Wrapper):
    """Suffers the mishap that is written in the file `fuse`, in its next `moment`.

    The file is deleted first, unless it is to `last`.
    """

    def __init__(self, fuse, moment="step", *, last=False, make=Walk):
        super().__init__(make())
        self.fuse, self.moment, self.last = Path(fuse), moment, last
        self.risk("open", ())

    def reset(self, **arguments):
        return self.risk("reset", self.env.reset(**arguments))

    def step(self, action):
        return self.risk("step", self.env.step(action))

    def render(self):
        return self.risk("render", self.env.render())

    def close(self):
        self.risk("close", ())

    def risk(self, moment, result):
        if moment != self.moment or not self.fuse.exists():
            return result
        mishap = self.fuse.read_text()
        if not self.last:
            self.fuse.unlink()
        ctypes.CDLL(None).printf(b"solver: residual is growing\n")
        if mishap == "hang in C":  # With the GIL held, and deaf to all signals that can be ignored.
            ctypes.CDLL(None).signal(15, ctypes.c_void_p(1))
            while True:
                ctypes.PyDLL(None).sleep(3600)
        return suffer(mishap, result)


class Brittle(Walk):
    """Suffers `mishap` whenever it is pushed hard on its fourth step."""

    mishap = "nan observation"

    def step(self, action):
        result = super().step(action)
        return suffer(self.mishap, result) if self.steps == 4 and action[0] >= 1 else result

    def provoke(self):
        if self.position > 50:
            suffer("kill", ())


class Forgetful(Walk):
    """Draws from outside `np_random`, so that it cannot be replayed."""

    def step(self, action):
        self.position += np.random.default_rng().normal()
        return super().step(action)


class Legacy(Walk):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.Generator(np.random.MT19937(seed))
        return super().reset(options=options)

    def draw(self):
        return self.np_random.random()


class Leaky(Walk):
    def reset(self, **arguments):
        self.hoard = [*getattr(self, "hoard", ()), np.ones(2_500_000)]
        return super().reset(**arguments)


class Brood(Walk):
    """Starts a plain child, one in a session of its own, and a daemon with no parent."""

    def __init__(self):
        super().__init__()
        plain = subprocess.Popen(["sleep", "600"], env={"PATH": os.defpath})
        apart = subprocess.Popen(["sleep", "600"], start_new_session=True)
        script = "sleep 600 >/dev/null 2>&1 & echo $!"
        daemon = subprocess.check_output(["sh", "-c", script], start_new_session=True)
        self.family = [self.pid, plain.pid, apart.pid, int(daemon)]


class Tidy(Walk):
    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)

    def close(self):
        print("closing", file=sys.stderr)
        (self.folder / f"closed {id(self)} {self.pid}").touch()


def one_doomed(fuse, moment="step", *, at=1, count=6, make=Walk, **options):
    """Factories of which the one `at` is doomed. Two workers hold 0 to 2, and 3 to 5."""
    return [
        partial(Doomed, fuse, moment, make=make, **options) if i == at else make
        for i in range(count)
    ]


def assert_same(ours, theirs):
    """Equal in value, type and the order of keys."""
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, list | tuple) or getattr(ours, "dtype", None) == np.dtype(object):
        for own, other in zip(ours, theirs, strict=True):
            assert_same(own, other)
    else:
        assert data_equivalence(ours, theirs, exact=True), f"{ours!r} != {theirs!r}"


def survivors(pids, patience=0):
    """Those of the processes that still run after `patience` seconds."""

    def runs(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + patience
    while (alive := list(filter(runs, pids))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return alive
