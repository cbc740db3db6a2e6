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
from simduct.serve.endpoint import Endpoint
from simduct.serve.hosting import HostedTarget
from simduct.serve.metrics import ServerMetrics
from simduct.serve.session import refusal
from simduct.serve.sessions import SessionTable, read_request

_FIRST_REQUEST = 10.0  # Seconds within which a new connection must send a request.
_SPARE = 16  # Connections beyond two for each client, who may reconnect before a drop is noticed.


def serve(hosted: HostedTarget, endpoint: Endpoint, ready: Callable[[str], None]) -> dict[str, int]:
    """Serve until Ctrl-C or SIGTERM, and return the totals of steps, faults and sessions.

    `ready` is called with the URL once the server listens.
    """
    server = _Server(hosted, endpoint)
    asyncio.run(server.run(ready))
    return server.metrics.totals()


class _Server:
    def __init__(self, hosted: HostedTarget, endpoint: Endpoint) -> None:
        self._hosted, self._endpoint, self.metrics = hosted, endpoint, ServerMetrics()
        self._sessions = SessionTable(hosted, self.metrics)
        self._connections = 0

    async def run(self, ready: Callable[[str], None]) -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def stopping(number: int, _: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.
            loop.call_soon_threadsafe(stop.set)

        before = {each: signal.signal(each, stopping) for each in (signal.SIGINT, signal.SIGTERM)}
        expiry = asyncio.create_task(self._sessions.expire_idle())
        try:
            async with listening(
                self._handle_connection,
                sock=(socket := self._endpoint.listen()),
                ssl=self._endpoint.tls_context(),
                subprotocols=[Subprotocol(PROTOCOL)],
                process_request=self._check_handshake,
                compression=None,
                server_header=None,
                close_timeout=1,
                max_size=int(self._hosted.limits.megabytes * 1e6),
                max_queue=1,
                logger=UNLOGGED,
            ):
                ready(self._endpoint.url(socket.getsockname()[1]))
                await stop.wait()
                if busy := self._sessions.busy:
                    log.warning("simduct: waiting for %d requests. Ctrl-C again stops now.", busy)
        finally:
            expiry.cancel()
            await self._sessions.close()
            for number, handler in before.items():
                signal.signal(number, handler)

    def _check_handshake(self, connection: ServerConnection, request: Request) -> Response | None:
        """Return the response to a plain or refused HTTP request, or None to open a WebSocket."""

        def refuse(reason: str, status: HTTPStatus, text: str) -> Response:
            self.metrics.refusals.labels(reason).inc()
            return connection.respond(status, f"{text}\n")

        headers = request.headers
        if request.path == "/health":
            return connection.respond(HTTPStatus.OK, "ok\n")
        if set(headers.get_all("Origin")) - set(self._endpoint.origins):
            return refuse("origin", HTTPStatus.FORBIDDEN, "A web page needs --allow-origin.")
        if not self._endpoint.admits(headers.get_all("Authorization")):
            text = f"The token is missing or wrong. Set {VARIABLE} to the server's."
            return refuse("token", HTTPStatus.UNAUTHORIZED, text)
        if request.path == "/metrics":
            return connection.respond(HTTPStatus.OK, self.metrics.text())
        protocols = ",".join(headers.get_all("Sec-WebSocket-Protocol")).replace(" ", "").split(",")
        if PROTOCOL not in protocols:
            text = f"This is simduct's service. It speaks the WebSocket subprotocol {PROTOCOL}."
            return refuse("malformed", HTTPStatus.BAD_REQUEST, text)
        if self._connections >= 2 * self._hosted.clients + _SPARE:
            return refuse("full", HTTPStatus.SERVICE_UNAVAILABLE, "It has too many connections.")
        return None

    async def _handle_connection(self, connection: ServerConnection) -> None:
        """Answer a connection's requests, which must all be for the session of its first one."""
        key, session = None, None
        disconnect = functools.partial(connection.close, CloseCode.GOING_AWAY, "It was idle.")
        self._connections += 1
        try:
            while True:
                if session and not session.is_closed:  # `expire_idle` times it out.
                    message = await connection.recv()
                else:
                    message = await asyncio.wait_for(connection.recv(), _FIRST_REQUEST)
                request = read_request(message)
                own = key if request["op"] == "describe" else request["session"]
                if (key := key or own) != own or (
                    session and session.is_closed and request["op"] == "open"
                ):
                    raise InputError("A connection speaks for one session.")
                reply = await self._sessions.answer(request)
                if not session and (session := self._sessions.find(key)):
                    session.disconnects.append(disconnect)
                await connection.send(reply)
        except InputError as error:
            self.metrics.refusals.labels("malformed").inc()
            with contextlib.suppress(ConnectionClosed):
                await connection.send(refusal("input", error))
                await connection.close(CloseCode.POLICY_VIOLATION, "The message is malformed.")
        except TimeoutError:
            await disconnect()
        except ConnectionClosed as ending:
            if key and ending.rcvd and ending.rcvd.code == CloseCode.NORMAL_CLOSURE:
                await self._sessions.end(key, "closed")
        finally:
            self._connections -= 1
            if session:
                session.disconnects.remove(disconnect)
                session.last_active = time.monotonic()
