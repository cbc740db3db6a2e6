"""The WebSocket server, with its two plain HTTP pages."""

import asyncio
import contextlib
import functools
import signal
import time
from collections.abc import Callable
from http import HTTPStatus

from websockets.asyncio.server import ServerConnection
from websockets.asyncio.server import serve as listening
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from simduct.core.errors import InputError, log
from simduct.envs.remote.access import UNLOGGED, VARIABLE
from simduct.envs.remote.encoding import PROTOCOL
from simduct.serve.door import Door
from simduct.serve.metrics import Metrics
from simduct.serve.offer import Offer
from simduct.serve.session import refusal
from simduct.serve.sessions import Sessions, read_request

_FIRST_REQUEST = 10.0  # Seconds for a connection to say what it wants.
_SPARE = 16  # Connections, beyond two for each client: one may be dead without having shown it.


def serve(offer: Offer, door: Door, ready: Callable[[str], None]) -> dict[str, int]:
    """Until Ctrl-C or SIGTERM. `ready` is told the URL. Returns the totals."""
    server = _Server(offer, door)
    asyncio.run(server.run(ready))
    return server.metrics.totals()


class _Server:
    def __init__(self, offer: Offer, door: Door) -> None:
        self._offer, self._door, self.metrics = offer, door, Metrics()
        self._sessions = Sessions(offer, self.metrics)
        self._connections = 0

    async def run(self, ready: Callable[[str], None]) -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def stopping(number: int, _: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # A second one waits for no step.
            loop.call_soon_threadsafe(stop.set)

        before = {each: signal.signal(each, stopping) for each in (signal.SIGINT, signal.SIGTERM)}
        reaper = asyncio.create_task(self._sessions.reap())
        try:
            async with listening(
                self._converse,
                sock=(socket := self._door.listen()),
                ssl=self._door.context(),
                subprotocols=[Subprotocol(PROTOCOL)],
                process_request=self._screen,
                compression=None,
                server_header=None,
                close_timeout=1,
                max_size=int(self._offer.limits.megabytes * 1e6),
                max_queue=1,
                logger=UNLOGGED,
            ):
                ready(self._door.url(socket.getsockname()[1]))
                await stop.wait()
                if busy := self._sessions.busy:
                    log.warning("simduct: waiting for %d requests. Ctrl-C again stops now.", busy)
        finally:
            reaper.cancel()
            await self._sessions.close()
            for number, handler in before.items():
                signal.signal(number, handler)

    def _screen(self, connection: ServerConnection, request: Request) -> Response | None:
        def refuse(reason: str, status: HTTPStatus, text: str) -> Response:
            self.metrics.refusals.labels(reason).inc()
            return connection.respond(status, f"{text}\n")

        headers = request.headers
        if request.path == "/health":
            return connection.respond(HTTPStatus.OK, "ok\n")
        if set(headers.get_all("Origin")) - set(self._door.origins):
            return refuse("origin", HTTPStatus.FORBIDDEN, "A web page needs --allow-origin.")
        if not self._door.admits(headers.get_all("Authorization")):
            text = f"The token is missing or wrong. Set {VARIABLE} to the server's."
            return refuse("token", HTTPStatus.UNAUTHORIZED, text)
        if request.path == "/metrics":
            return connection.respond(HTTPStatus.OK, self.metrics.text())
        spoken = ",".join(headers.get_all("Sec-WebSocket-Protocol")).replace(" ", "").split(",")
        if PROTOCOL not in spoken:
            text = f"This is simduct's service. It speaks the WebSocket subprotocol {PROTOCOL}."
            return refuse("malformed", HTTPStatus.BAD_REQUEST, text)
        if self._connections >= 2 * self._offer.clients + _SPARE:
            return refuse("full", HTTPStatus.SERVICE_UNAVAILABLE, "It has too many connections.")
        return None

    async def _converse(self, connection: ServerConnection) -> None:
        """A connection speaks for one session: that of its first request."""
        key, session = None, None
        hang_up = functools.partial(connection.close, CloseCode.GOING_AWAY, "It was idle.")
        self._connections += 1
        try:
            while True:
                if session and not session.over:  # The reaper sees to it, with no timer a step.
                    message = await connection.recv()
                else:
                    message = await asyncio.wait_for(connection.recv(), _FIRST_REQUEST)
                request = read_request(message)
                own = key if request["op"] == "describe" else request["session"]
                if (key := key or own) != own or (
                    session and session.over and request["op"] == "open"
                ):
                    raise InputError("A connection speaks for one session.")
                reply = await self._sessions.answer(request)
                if not session and (session := self._sessions.find(key)):
                    session.connections.append(hang_up)
                await connection.send(reply)
        except InputError as error:
            self.metrics.refusals.labels("malformed").inc()
            with contextlib.suppress(ConnectionClosed):
                await connection.send(refusal("input", error))
                await connection.close(CloseCode.POLICY_VIOLATION, "The message is malformed.")
        except TimeoutError:
            await hang_up()
        except ConnectionClosed as ending:
            if key and ending.rcvd and ending.rcvd.code == CloseCode.NORMAL_CLOSURE:
                await self._sessions.end(key, "closed")
        finally:
            self._connections -= 1
            if session:
                session.connections.remove(hang_up)
                session.touched = time.monotonic()
