"""One client's session, which outlasts its connections and executes each request only once."""

import asyncio
import time
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gymnasium import vector

from simduct.core.errors import InputError, log
from simduct.envs.remote.encoding import ERRORS, encode
from simduct.envs.supervised import SupervisedEnv
from simduct.envs.vector import VectorEnv
from simduct.serve.hosting import HostedTarget
from simduct.serve.metrics import ServerMetrics

Request = Mapping[str, Any]


def refusal(kind: str, message: object) -> bytes:
    """Return the encoded reply that reports an error of this kind to a client."""
    return encode({"error": kind, "message": str(message)[:20_000]})


class ClientSession:
    """One client's batch, which runs in its own thread so that a slow one delays no other client.

    Attributes:
        count: The number of instances in the batch.
        disconnects: For each of the session's connections, the function that closes it.
        last_active: The monotonic time at which a request or a connection last ended.
        failed: Whether the batch could not be made.
    """

    def __init__(self, hosted: HostedTarget, metrics: ServerMetrics, opening: Request) -> None:
        self._hosted, self._metrics = hosted, metrics
        asked = hosted.read_open_request(opening)
        self.count, self._mode, self._render_mode, self._held_out = asked
        self.last_active = time.monotonic()
        self.disconnects: list[Callable[[], Awaitable[None]]] = []
        self.failed = False
        self._thread = ThreadPoolExecutor(1, "simduct-session")
        self._envs: Any = None
        self._faults = Counter[str]()
        self._number = 0
        self._reply: asyncio.Future[bytes] | None = None
        self._closing: asyncio.Future[None] | None = None

    @property
    def is_closed(self) -> bool:
        return bool(self._closing)

    @property
    def busy(self) -> bool:
        return bool(self._reply and not self._reply.done())

    async def answer(self, request: Request) -> bytes:
        """Execute a request, and return the encoded reply.

        A client that reconnects repeats its last request. That is not executed again: it gets the
        first reply, even if that is still being computed.
        """
        while request["id"] > self._number and self._reply and not self._reply.done():
            await asyncio.wait([self._reply])
        if self._closing:
            return refusal("lost", "The session is over.")
        if request["id"] < self._number:
            return refusal("input", f"Request {request['id']} is older than the last.")
        if request["id"] > self._number or not self._reply:
            self._number, loop = request["id"], asyncio.get_running_loop()
            self._reply = loop.run_in_executor(self._thread, self._execute, request)
        else:
            self._metrics.repeats.inc()
        return await self._reply

    def close(self) -> asyncio.Future[None]:
        """Begin to close the batch, and return a future that is done when it is closed."""
        if not self._closing:
            self._closing = asyncio.get_running_loop().run_in_executor(self._thread, self._close)
            self._thread.shutdown(wait=False)
        return self._closing

    def _close(self) -> None:
        envs, self._envs = self._envs, None
        if envs:
            envs.close()

    def _execute(self, request: Request) -> bytes:
        began = time.perf_counter()
        try:
            reply = self._run(request)
            if self._envs and (faults := self._envs.faults) != self._faults:
                self._metrics.count_faults(faults - self._faults)
                self._faults, reply["faults"] = faults, dict(faults)
            return encode(reply, lenient=True)
        except Exception as error:  # Whatever a client sends, only its own request fails.
            self.failed = not self._envs
            kind = next((name for name in ERRORS if isinstance(error, ERRORS[name])), "other")
            if kind == "other":
                log.warning("simduct: a request failed.\n%s", traceback.format_exc(-3))
            self._metrics.refusals.labels(kind).inc()
            return refusal(kind, f"{type(error).__name__}: {error}" if kind == "other" else error)
        finally:
            self._metrics.seconds.observe(time.perf_counter() - began)
            self.last_active = time.monotonic()

    def _run(self, request: Request) -> dict[str, Any]:
        hosted = self._hosted
        match request["op"], self._envs:
            case "open", None:
                self._envs = hosted.open(self.count, self._mode, self._render_mode, self._held_out)
                return dict(hosted.spaces)
            case "step", vector.VectorEnv() as envs:
                names = "observations", "rewards", "terminated", "truncated", "infos"
                reply: dict[str, Any] = dict(zip(names, envs.step(request["actions"]), strict=True))
                signals = hosted.training_signals(envs, held_out=self._held_out)
                reply["infos"] = signals | reply["infos"]
                self._metrics.steps.inc(self.count)
                return reply
            case "reset", vector.VectorEnv() as envs:
                hosted.require_safe_options(options := request.get("options"))
                observations, infos = envs.reset(seed=request.get("seed"), options=options)
                return {"observations": observations, "infos": infos}
            case "render", vector.VectorEnv() as envs if not self._render_mode:
                return {"frames": None}
            case "render", VectorEnv() as envs:
                with hosted.render_lock:
                    return {"frames": envs.render()}
            case "render", SupervisedEnv() as envs:
                return {"frames": envs.render()}
        raise InputError(f"A session cannot do {request['op']!r:.40} now.")
