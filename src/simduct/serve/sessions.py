"""The table of a server's sessions, which admits new clients and ends idle ones."""

import asyncio
import time
from typing import Any

from simduct.core.errors import InputError
from simduct.envs.remote.encoding import decode_request, encode
from simduct.serve.hosting import HostedTarget
from simduct.serve.metrics import ServerMetrics
from simduct.serve.session import ClientSession, Request, refusal

_KEY = 16  # Bytes.


def read_request(message: bytes | str) -> Request:
    """Decode a client's message, and raise `InputError` if it is malformed."""
    request: Any = decode_request(message) if isinstance(message, bytes) else None
    match request:
        case {"op": "describe"}:
            return request  # type: ignore[no-any-return]
        case {"op": str(), "id": int(), "session": bytes() as key} if len(key) == _KEY:
            return request  # type: ignore[no-any-return]
    raise InputError('The message is malformed: it needs to be binary, with "op", "id", "session".')


class SessionTable:
    """A server's sessions, each under a key that only its client knows.

    Only the event loop's thread may use it.
    """

    def __init__(self, hosted: HostedTarget, metrics: ServerMetrics) -> None:
        self._hosted, self._metrics = hosted, metrics
        self._description = encode(hosted.description, lenient=True)
        self._open: dict[bytes, ClientSession] = {}
        self._closing: set[ClientSession] = set()  # These still count against the limits.
        metrics.clients.set_function(lambda: len(self._open))
        metrics.instances.set_function(lambda: sum(each.count for each in self._open.values()))

    @property
    def busy(self) -> int:
        """The number of sessions that are executing a request."""
        return sum(session.busy for session in self._open.values())

    def find(self, key: bytes | None) -> ClientSession | None:
        return self._open.get(key) if key else None

    async def answer(self, request: Request) -> bytes:
        """Return the encoded reply to a request, opening or closing its session if it asks so."""
        if request["op"] == "describe":
            return self._description
        key = request["session"]
        if request["op"] == "close":
            await self.end(key, "closed")
            return encode({})
        if key not in self._open:
            if request["op"] != "open":
                return refusal("lost", "There is no such session.")
            if refused := self._admit(key, request):
                return refused
        reply = await (session := self._open[key]).answer(request)
        if session.failed:
            await self.end(key, "failed")
        return reply

    async def end(self, key: bytes, reason: str) -> None:
        """Close a session if it is open, and count it in the metrics under `reason`."""
        if session := self._open.pop(key, None):
            self._metrics.endings.labels(reason).inc()
            self._closing.add(session)
            (closing := session.close()).add_done_callback(lambda _: self._closing.discard(session))
            await asyncio.wait([closing])

    async def expire_idle(self) -> None:
        """Keep ending the sessions that are idle or disconnected for too long, until cancelled."""
        limits = self._hosted.limits
        async with asyncio.TaskGroup() as endings:
            while True:
                await asyncio.sleep(min(1, limits.idle / 4, limits.linger / 4))
                for key, session in self._open.items():
                    disconnected = not session.disconnects
                    limit = min(limits.linger, limits.idle) if disconnected else limits.idle
                    if not session.busy and time.monotonic() - session.last_active > limit:
                        endings.create_task(self._expire(key, session))

    async def close(self) -> None:
        await asyncio.gather(*(self.end(key, "closed") for key in list(self._open)))
        await asyncio.gather(*(each.close() for each in self._closing), return_exceptions=True)

    async def _expire(self, key: bytes, session: ClientSession) -> None:
        ending = self.end(key, "idle" if session.disconnects else "vanished")
        await asyncio.gather(ending, *(disconnect() for disconnect in session.disconnects))

    def _admit(self, key: bytes, request: Request) -> bytes | None:
        """Open a session and return None, or return the encoded refusal."""
        hosted, others = self._hosted, [*self._open.values(), *self._closing]
        try:
            session = ClientSession(hosted, self._metrics, request)
        except InputError as error:
            self._metrics.refusals.labels("input").inc()
            return refusal("input", error)
        free = hosted.instances - sum(each.count for each in others)
        if len(others) >= hosted.clients or session.count > free:
            self._metrics.refusals.labels("full").inc()
            return refusal(
                "full",
                f"The server is full. It has {len(others)} of {hosted.clients} clients, and room "
                f"for {free:,} more instances. See its --max-clients and --max-instances.",
            )
        self._open[key] = session
        return None
