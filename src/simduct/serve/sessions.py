"""All of a server's sessions: who is let in, and who is reaped."""

import asyncio
import time
from typing import Any

from simduct.core.errors import InputError
from simduct.envs.remote.encoding import decode_request, encode
from simduct.serve.metrics import Metrics
from simduct.serve.offer import Offer
from simduct.serve.session import Request, Session, refusal

_KEY = 16  # Bytes.


def read_request(message: bytes | str) -> Request:
    request: Any = decode_request(message) if isinstance(message, bytes) else None
    match request:
        case {"op": "describe"}:
            return request  # type: ignore[no-any-return]
        case {"op": str(), "id": int(), "session": bytes() as key} if len(key) == _KEY:
            return request  # type: ignore[no-any-return]
    raise InputError('The message is malformed: it needs to be binary, with "op", "id", "session".')


class Sessions:
    """Used from the event loop alone. A session's key is its client's secret."""

    def __init__(self, offer: Offer, metrics: Metrics) -> None:
        self._offer, self._metrics = offer, metrics
        self._description = encode(offer.description, lenient=True)
        self._open: dict[bytes, Session] = {}
        self._closing: set[Session] = set()  # These still count against the limits.
        metrics.clients.set_function(lambda: len(self._open))
        metrics.instances.set_function(lambda: sum(each.count for each in self._open.values()))

    @property
    def busy(self) -> int:
        return sum(session.busy for session in self._open.values())

    def find(self, key: bytes | None) -> Session | None:
        return self._open.get(key) if key else None

    async def answer(self, request: Request) -> bytes:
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
        if session := self._open.pop(key, None):
            self._metrics.endings.labels(reason).inc()
            self._closing.add(session)
            (closing := session.close()).add_done_callback(lambda _: self._closing.discard(session))
            await asyncio.wait([closing])

    async def reap(self) -> None:
        """Without end."""
        limits = self._offer.limits
        async with asyncio.TaskGroup() as endings:
            while True:
                await asyncio.sleep(min(1, limits.idle / 4, limits.linger / 4))
                for key, session in self._open.items():
                    left = not session.connections
                    patience = min(limits.linger, limits.idle) if left else limits.idle
                    if not session.busy and time.monotonic() - session.touched > patience:
                        endings.create_task(self._evict(key, session))

    async def close(self) -> None:
        await asyncio.gather(*(self.end(key, "closed") for key in list(self._open)))
        await asyncio.gather(*(each.close() for each in self._closing), return_exceptions=True)

    async def _evict(self, key: bytes, session: Session) -> None:
        ending = self.end(key, "idle" if session.connections else "vanished")
        await asyncio.gather(ending, *(hang_up() for hang_up in session.connections))

    def _admit(self, key: bytes, request: Request) -> bytes | None:
        """Returns the refusal, if there is one."""
        offer, others = self._offer, [*self._open.values(), *self._closing]
        try:
            session = Session(offer, self._metrics, request)
        except InputError as error:
            self._metrics.refusals.labels("input").inc()
            return refusal("input", error)
        free = offer.instances - sum(each.count for each in others)
        if len(others) >= offer.clients or session.count > free:
            self._metrics.refusals.labels("full").inc()
            return refusal(
                "full",
                f"The server is full. It has {len(others)} of {offer.clients} clients, and room "
                f"for {free:,} more instances. See its --max-clients and --max-instances.",
            )
        self._open[key] = session
        return None
