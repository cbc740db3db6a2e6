"""Connects to a server, as a batch for programs or as the TARGET of a command."""

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from simduct.core.errors import require_count, require_extra
from simduct.core.values import require_seconds
from simduct.envs.supervised import MOST_INSTANCES
from simduct.spaces.nesting import unbatched

if TYPE_CHECKING:
    from simduct.envs.remote.client import ServedEnv
    from simduct.envs.remote.connection import SessionClient

TIMEOUT = 60.0  # s


def connect(
    url: str,
    num_envs: int = 1,
    *,
    token: str | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    render_mode: str | None = None,
    timeout: float = TIMEOUT,
) -> "ServedEnv":
    """Return a Gymnasium `VectorEnv` of the environment that `simduct serve` offers.

    Args:
        url: The server's address, such as "ws://127.0.0.1:8000", or "wss://..." for TLS.
        num_envs: The number of instances.
        token: The secret that the server asks for. By default, the value of `SIMDUCT_TOKEN`.
        autoreset_mode: When an ended episode is reset: one of Gymnasium's `AutoresetMode`s.
        render_mode: "rgb_array" or "ansi".
        timeout: The seconds for which the client tries to reconnect after a dropped connection.
    """
    count = require_count("num_envs", num_envs, MOST_INSTANCES)
    client = _open_client(url, token, timeout)
    from simduct.envs.remote.client import ServedEnv

    return ServedEnv(client, count, autoreset_mode, render_mode, held_out=False)


def _open_client(url: str, token: str | None = None, timeout: float = TIMEOUT) -> "SessionClient":
    require_seconds("timeout", timeout)
    for module in ("websockets", "msgpack"):
        require_extra(module, "serve", "A served environment")
    from simduct.envs.remote.connection import SessionClient

    return SessionClient(url, token, timeout)


@dataclass(frozen=True)
class Service:
    """A server's address and token. Calling it makes one environment, as a factory does.

    Workers do not inherit `SIMDUCT_TOKEN`, so `token` carries it to them. Empty means no token.
    """

    url: str
    token: str = field(default="", repr=False, compare=False)

    @functools.cached_property
    def offer(self) -> dict[str, Any]:
        """The server's description of its target."""
        client = _open_client(self.url, self.token)
        try:
            return client.request("describe")[0]
        finally:
            client.disconnect()

    def batch(self, num_envs: int, *, held_out: bool) -> "ServedEnv":
        """Return a batch on the server. For a live task, `held_out` chooses the held-out period."""
        client = _open_client(self.url, self.token)
        from simduct.envs.remote.client import ServedEnv

        return ServedEnv(client, num_envs, AutoresetMode.NEXT_STEP, None, held_out)

    def __call__(self, render_mode: str | None = None) -> "OneServed":
        mode = AutoresetMode.DISABLED
        envs = connect(self.url, token=self.token, autoreset_mode=mode, render_mode=render_mode)
        return OneServed(envs, self.offer["horizon"])


class OneServed(gymnasium.Env[Any, Any]):
    """A served batch of one as an `Env`, for commands that play single environments in workers."""

    def __init__(self, envs: "ServedEnv", horizon: int | None) -> None:
        self._envs, self.render_mode = envs, envs.render_mode
        self.metadata = {k: each for k, each in envs.metadata.items() if k != "autoreset_mode"}
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.spec = EnvSpec("Served", max_episode_steps=horizon)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations, infos = self._envs.reset(seed=seed, options=options)
        return self._first(observations), _first_info(infos)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        empty: Any = create_empty_array(self.action_space, 1)
        seen, rewards, ends, cuts, infos = self._envs.step(
            concatenate(self.action_space, [action], empty)
        )
        return self._first(seen), rewards.item(), ends.item(), cuts.item(), _first_info(infos)

    def render(self) -> Any:
        return self._envs.render()[0] if self.render_mode else None

    def close(self) -> None:
        self._envs.close()

    def _first(self, observations: Any) -> Any:
        return unbatched(self.observation_space, self._envs.observation_space, observations, 1)[0]


def _first_info(infos: dict[str, Any]) -> dict[str, Any]:
    present = {key: each for key, each in infos.items() if np.any(infos.get(f"_{key}"))}
    return {key: _first_info(v) if isinstance(v, dict) else v[0] for key, v in present.items()}
