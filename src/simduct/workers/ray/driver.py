"""The driver's side: its connection to Ray, and its hold on each actor."""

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
from simduct.workers.ray.shipping import Packed, Shipment

AUTO = "auto"

# Of a CPU. It keeps actors off nodes that offer none. With a whole one, there would be no place for
# those of a node that has died, nor for validation's while training's wait.
_SHARE = 0.01
_PLACINGS = 3
_KNOCK = 5.0  # Seconds for a head node to take a connection. Ray itself would try for minutes.


class NodeError(FaultError):
    """An actor, or its node, has died or has not answered."""


class _DeathError(NodeError):
    pass


def join(address: str) -> int:
    """Connect, unless this process already is. Returns the cluster's processors."""
    require_extra("ray", "ray", "A cluster")
    import ray

    if not ray.is_initialized():
        if address != AUTO:
            _knock(address)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(f'The Ray cluster "{address}" cannot be joined: {error}') from None
    if (processors := int(ray.cluster_resources().get("CPU", 0))) < 1:
        raise InputError(f'The Ray cluster "{address}" has no node with a CPU.')
    return processors


def _knock(address: str) -> None:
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
        socket.create_connection((parts.hostname, parts.port), _KNOCK).close()
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}.") from None


class ActorFactory:
    """Starts actors that all get one shipment. Pack everything into that first."""

    def __init__(self, shipment: Shipment, make: Packed) -> None:
        import ray

        self._crate, self._make = ray.put(shipment.crate()), make
        self._kind = ray.remote(
            num_cpus=_SHARE, scheduling_strategy="SPREAD", enable_task_events=False
        )(NodeActor)

    def place(self) -> tuple[Any, Any]:
        """A new actor, and its call to settle in."""
        import ray

        if not ray.is_initialized():  # Ray would start a cluster of its own.
            raise InputError("Ray has been shut down. Make the environment again.")
        handle = self._kind.remote()
        return handle, handle.settle.remote(VERSION, self._crate, self._make)


class ActorHandle:
    """Takes one call at a time.

    Args:
        seconds: What it may take to settle in.
        show: Gets the name of a stream, and what was printed to it.
    """

    def __init__(
        self, actors: ActorFactory, seconds: float, show: Callable[[str, str], object]
    ) -> None:
        self._actors, self._seconds, self._show = actors, seconds, show
        self._handle, self._settling = actors.place()
        self._call: tuple[Any, ...] = ()
        self._pending: Any = None

    def begin(self, *call: Any) -> None:
        """Of a method's name and its arguments."""
        self._call = call
        self._pending = self._handle.do.remote(pickle.dumps(call)) if self._usable() else None

    def finish(self, seconds: float | None) -> Any:
        """Raises `NodeError`, or `TimeoutError` after so many seconds."""
        if self._settling:
            self._settle()
        result, self._pending = self._result(self._pending, seconds), None
        return result

    def _settle(self) -> None:
        """For a while Ray goes on placing actors on a node that has died. They do no work."""
        for left in reversed(range(_PLACINGS)):
            try:
                self._result(self._settling, self._seconds)
                self._settling = None
                return
            except TimeoutError:
                raise NodeError(
                    f"Ray found it no place within {self._seconds:g} s. See `ray status`."
                ) from None
            except _DeathError:
                if not left:
                    raise
                self.kill()
                self._handle, self._settling = self._actors.place()
                self.begin(*self._call)

    @property
    def busy(self) -> bool:
        return self._pending is not None

    def leave(self) -> None:
        """Have it clean up, once it has done what it is doing."""
        self._pending = self._handle.leave.remote() if self._usable() else None

    def kill(self, seconds: float = 0) -> None:
        """After waiting so long for it to `leave`."""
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
            raise _DeathError(f"its node, or Ray's process there, has died:\n{error}") from None
        for name, text in printed:
            self._show(name, text)
        return result
