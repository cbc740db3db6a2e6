"""The one target that a server runs, and the limits within which it does."""

import dataclasses
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from simduct.core.errors import InputError, require_count, suggest
from simduct.core.values import TIME, require_seconds
from simduct.core.version import VERSION
from simduct.envs.options import read_autoreset_mode
from simduct.envs.supervised import MOST_INSTANCES
from simduct.targets.simulated import SimulatedTarget
from simduct.targets.target import Target

MOST_RENDERED = 64  # Instances in one client's batch, if it has a render mode.

_RENDER_MODES = ("rgb_array", "ansi")
_IN_WORKERS, _IN_OWN_PROCESSES = 1024, 64  # The default limits on instances.


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits on a server's clients, which `simduct serve --help` describes in full.

    Times are in seconds.
    """

    clients: int = 64
    instances: int | None = None
    megabytes: float = 16.0
    idle: float = 3600.0
    linger: float = 60.0
    text_options: bool = False

    def __post_init__(self) -> None:
        require_count("--max-clients", self.clients, 10_000)
        require_count("--max-instances", 1 if self.instances is None else self.instances, 10**7)
        if not 0.001 <= self.megabytes <= 1000:
            raise InputError(f"--max-megabytes must be from 0.001 to 1000, not {self.megabytes}.")
        require_seconds("--idle", self.idle)
        require_seconds("--linger", self.linger)


class HostedTarget:
    """The target that a server runs: it checks clients' requests and opens their batches.

    The constructor opens the target once, so that a mistake shows before any client connects.

    Attributes:
        instances: The most instances that all clients together may have.
        clients: The most sessions that may be open at once.
        spaces: The reply to a request to open a batch.
        description: The reply to a request to describe the target.
    """

    def __init__(self, target: Target, limits: Limits) -> None:
        if target.is_served:
            raise InputError(f"{target.name} is served already. Have clients connect to it.")
        self._target, self.limits = target, limits
        self.render_lock = threading.Lock()  # SDL's fonts are shared, and not safe in threads.
        self._compiling = threading.Lock()
        simulated = target if isinstance(target, SimulatedTarget) else None
        shared = not simulated or simulated.chosen.interface.shares_process
        compiled = simulated and target.traits.cheap
        usual = MOST_INSTANCES if compiled else _IN_WORKERS if shared else _IN_OWN_PROCESSES
        self.instances = target.traits.peers or limits.instances or usual
        self.clients = 1 if target.traits.peers else limits.clients
        with closing(self.open(1, AutoresetMode.DISABLED, None, False)) as envs:
            horizon = target.horizon(envs)
            self._modes = [m for m in _RENDER_MODES if m in envs.metadata.get("render_modes", ())]
            self.spaces = {
                "observation_space": envs.single_observation_space,
                "action_space": envs.single_action_space,
                "metadata": {**envs.metadata, "render_modes": self._modes},
            }
        del self.spaces["metadata"]["autoreset_mode"]
        preset, share = target.preset, max(self.instances // 2, 1)  # Validation has a batch too.
        widest = min(target.traits.widest if simulated else preset.num_envs, share)
        self.description = self.spaces | {
            "version": VERSION,
            "horizon": horizon,
            "idle": target.idle_action(envs.single_action_space) if target.is_live else None,
            "preset": vars(dataclasses.replace(preset, unseen=())),
            "instances": target.traits.peers or share,
            "widest": target.traits.peers or widest,
            "clients": self.clients,
            "cheap": bool(compiled),
            "peers": target.traits.peers,
            "wiring": target.wiring(),
            "wall_clock": target.traits.wall_clock,
        }
        if not target.is_live and target.has_idle_action(envs.single_action_space):
            self.description["safe_action"] = target.idle_action(envs.single_action_space)
        if target.is_live:
            self.description["seen_until"] = target.seen_until()
            with suppress(InputError):  # Without a held-out period, a request for it fails.
                if found := target.held_out_period({}):
                    self.description["held_out"] = vars(found[1])

    def read_open_request(
        self, request: Mapping[str, Any]
    ) -> tuple[int, AutoresetMode, str | None, bool]:
        """Check a client's request for a batch, and return it as the arguments of `open`."""
        most = min(self.instances, MOST_INSTANCES)
        count = require_count("num_envs", request.get("num_envs"), most)
        mode, render_mode = (request.get(key) for key in ("autoreset_mode", "render_mode"))
        if not (isinstance(mode, str | None) and isinstance(render_mode, str | None)):
            raise InputError("autoreset_mode and render_mode must be text.")
        if render_mode is not None:
            if render_mode not in self._modes:
                raise InputError(
                    f"There is no render mode {render_mode!r:.40}. {suggest('', self._modes)}"
                )
            require_count("With a render_mode, num_envs", count, MOST_RENDERED)
        held_out = request.get("held_out") is True
        return count, read_autoreset_mode((mode or "NextStep")[:40]), render_mode, held_out

    def training_signals(self, envs: Any, *, held_out: bool) -> dict[str, Any]:
        """Return the signals that the preset's budgets and forecast read, for a step's infos.

        A held-out period adds the time, by which scores are divided into blocks. The autoreset mode
        SameStep gets no signals, because a reset within the step would have replaced them.
        """
        names, mode = [*self._target.preset.signals], envs.metadata["autoreset_mode"]
        names += [TIME] * bool(held_out and self._target.is_live)
        if not (names and hasattr(envs, "signals")) or mode is AutoresetMode.SAME_STEP:
            return {}
        known, mask = envs.signals(), np.ones(envs.num_envs, np.bool_)
        entries = {name: known[name] for name in names if name in known}
        return entries | {f"_{name}": mask for name in entries}

    def require_safe_options(self, options: object) -> None:
        """Raise if a client's options for `reset` hold text that could name a file.

        A simduct task reads text only as quantities and keys, but a foreign environment might open
        it as a path.
        """
        if not isinstance(options, dict | None):
            raise InputError("options must be a dictionary.")
        if not (self._target.has_signals or self.limits.text_options) and _holds_text(options):
            raise InputError(
                "This server takes only numbers in the options of reset, as text could name a "
                "file. It can be started with --text-options."
            )

    def open(self, count: int, mode: AutoresetMode, render_mode: str | None, held_out: bool) -> Any:
        """Return a new batch for a client, which counts its faults in `faults`."""
        return self._target.client_batch(count, mode, render_mode, held_out, self._compiling)


def _holds_text(value: object) -> bool:
    """Return whether a value, or anything that is nested in it, is text."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "SU" or (value.dtype == object and _holds_text([*value.flat]))
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | bytes)
