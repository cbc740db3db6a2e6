"""The driver's side of a cluster: it connects to Ray, starts actors and calls them."""

import contextlib
import logging
import pickle
import socket
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from simduct.core.errors import FaultError, InputError, SimductError, require_extra
from simduct.core.version import VERSION
from simduct.workers.ray.actor import NodeActor
from simduct.workers.ray.shipping import Shipment

AUTO = "auto"

# An actor reserves this share of a CPU, which keeps it off nodes that offer none. With a whole CPU,
# there would be no room for the actors of a dead node, nor for validation's beside training's.
_CPU_SHARE = 0.01
_PLACEMENT_ATTEMPTS = 3
_CONNECT_TIMEOUT = 5.0  # Seconds for a head node to answer. Ray itself would try for minutes.


class NodeError(FaultError):
    """An actor, or its node, has died or has not answered."""


class _ActorDiedError(NodeError):
    pass


def join(address: str) -> int:
    """Connect to a Ray cluster unless already connected, and return its number of CPUs."""
    require_extra("ray", "ray", "A cluster")
    import ray

    if not ray.is_initialized():
        if address != AUTO:
            _require_reachable(address)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(f'The Ray cluster "{address}" cannot be joined: {error}') from None
    if (processors := int(ray.cluster_resources().get("CPU", 0))) < 1:
        raise InputError(f'The Ray cluster "{address}" has no node with a CPU.')
    return processors


def _require_reachable(address: str) -> None:
    """Raise `InputError` unless `address` is a host and port that accept a connection."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
    except ValueError:
        raise InputError(
            f'cluster must be "auto", or a head node such as "10.0.0.1:6379"; not {address!r}. '
            "simduct starts none: see `ray start`."
        ) from None
    try:
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT).close()
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}.") from None


class ActorFactory:
    """Starts actors that all get the files of one shipment, and each make an object with `make`.

    `make` takes the `ParentContext`, and returns an object with a `close` method. Pack every other
    value into the shipment first, because its files are collected here.
    """

    def __init__(self, shipment: Shipment, make: Callable[[Any], object]) -> None:
        import ray

        self._make = shipment.pack(make)
        self._bundle = ray.put(shipment.bundle())
        self._kind = ray.remote(
            num_cpus=_CPU_SHARE, scheduling_strategy="SPREAD", enable_task_events=False
        )(NodeActor)

    def place(self) -> tuple[Any, Any]:
        """Start an actor, and return Ray's handle and the pending call that initializes it."""
        import ray

        if not ray.is_initialized():  # Ray would start a cluster of its own.
            raise InputError("Ray has been shut down. Make the environment again.")
        handle = self._kind.remote()
        return handle, handle.initialize.remote(VERSION, self._bundle, self._make)


class ActorHandle:
    """A new actor, whose object takes one call at a time: `begin` sends it and `finish` awaits it.

    Args:
        seconds: How long the actor may take to be placed and initialized.
        show: A callback that gets a stream's name, and text that the actor printed to it.
    """

    def __init__(
        self, actors: ActorFactory, seconds: float, show: Callable[[str, str], object]
    ) -> None:
        self._actors, self._seconds, self._show = actors, seconds, show
        self._handle, self._initializing = actors.place()
        self._call: tuple[Any, ...] = ()
        self._pending: Any = None

    def begin(self, *call: Any) -> None:
        """Start a call on the actor's object. `call` is the method's name and its arguments."""
        self._call = call
        self._pending = self._handle.do.remote(pickle.dumps(call)) if self._usable() else None

    def finish(self, seconds: float | None) -> Any:
        """Return the result of the call. Raises `NodeError`, or `TimeoutError` after `seconds`."""
        if self._initializing:
            self._await_initialized()
        result, self._pending = self._result(self._pending, seconds), None
        return result

    def _await_initialized(self) -> None:
        """Wait for the actor to initialize, and place it again if it dies first.

        For a while, Ray goes on placing actors on a node that has died. Those never do any work.
        """
        for left in reversed(range(_PLACEMENT_ATTEMPTS)):
            try:
                self._result(self._initializing, self._seconds)
                self._initializing = None
                return
            except TimeoutError:
                raise NodeError(
                    f"Ray found it no place within {self._seconds:g} s. See `ray status`."
                ) from None
            except _ActorDiedError:
                if not left:
                    raise
                self.kill()
                self._handle, self._initializing = self._actors.place()
                self.begin(*self._call)

    @property
    def busy(self) -> bool:
        return self._pending is not None

    def leave(self) -> None:
        """Ask the actor to clean up after its present call."""
        self._pending = self._handle.leave.remote() if self._usable() else None

    def kill(self, seconds: float = 0) -> None:
        """Kill the actor, after waiting up to `seconds` for it to finish `leave`."""
        import ray

        if self._usable():
            if seconds:
                with contextlib.suppress(SimductError, TimeoutError):
                    self._result(self._pending, seconds)
            ray.kill(self._handle)
        self._handle = None

    def _usable(self) -> bool:
        import ray

        return self._handle is not None and ray.is_initialized()

    def _result(self, pending: Any, seconds: float | None) -> Any:
        import ray

        if pending is None or not self._usable():
            raise NodeError("Ray has been shut down.")
        try:
            result, printed = pickle.loads(ray.get(pending, timeout=seconds))
        except ray.exceptions.GetTimeoutError:
            raise TimeoutError from None
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, SimductError):
                raise error.cause from None
            raise NodeError(f"it failed on its node:\n{error.traceback_str}") from None
        except ray.exceptions.RayError as error:
            raise _ActorDiedError(f"its node, or Ray's process there, has died:\n{error}") from None
        for name, text in printed:
            self._show(name, text)
        return result
