"""Targets for a server, and a relay that cuts connections."""

import os
import select
import socket
import urllib.request
from pathlib import Path

import gymnasium
import troubled
from plants import SLIDER, slider_task
from prometheus_client.parser import text_string_to_metric_families
from wired import Serving, bound

import simduct as sd
from simduct.testing import servers

HERE = Path(__file__)
BUDGETED = sd.Problem(
    slider_task(), SLIDER, preset=sd.Preset(num_envs=4, budgets={"position": 0.5}), compile=False
)


class Fragile(troubled.Walk):
    """A large action crashes it."""

    def step(self, action):
        if action[0] > 5:
            os._exit(3)
        return super().step(action)


class Pushy(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        raise RuntimeError("pushed")


def serving(target, *arguments, **variables):
    own = {name: value for name, value in os.environ.items() if name != "SIMDUCT_TOKEN"}
    return servers.serving(target, *arguments, env=own | variables)


def page(url, path, **headers):
    request = urllib.request.Request(url.replace("ws", "http", 1) + path, headers=headers)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=30) as answer:
        return answer.read().decode()


def metrics(url, **headers):
    families = text_string_to_metric_families(page(url, "/metrics", **headers))
    samples = (sample for family in families for sample in family.samples)
    return {
        " ".join([each.name.removeprefix("simduct_serve_"), *each.labels.values()]): each.value
        for each in samples
    }


class Cutter(Serving):
    """Passes one connection on at a time. With `cut`, it drops the next request or reply."""

    def __init__(self, url):
        self.server, self.port = bound(socket.SOCK_STREAM), int(url.rpartition(":")[2])
        self.server.listen()
        self.url = f"ws://127.0.0.1:{self.server.getsockname()[1]}"
        self.near = self.far = self.cut = None

    def turn(self):
        for ready in select.select(
            [self.near, self.far] if self.near else [self.server], [], [], 0.01
        )[0]:
            if ready is self.server:
                self.near, self.far = (
                    ready.accept()[0],
                    socket.create_connection(("127.0.0.1", self.port)),
                )
                return
            side, other = ("request", self.far) if ready is self.near else ("reply", self.near)
            content = ready.recv(1 << 16)
            if content and self.cut not in (side, f"half a {side}"):
                other.sendall(content)
                continue
            other.sendall(content[: len(content) // 2 * (self.cut != side)])
            self.near.close()
            self.far.close()
            self.near, self.cut = None, None if content else self.cut
            return
