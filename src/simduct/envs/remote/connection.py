"""Gets each request of a session answered once, however often the connection drops."""

import contextlib
import secrets
import socket
import ssl
import time
import weakref
from http import HTTPStatus
from typing import Any

from websockets.exceptions import ConnectionClosed, InvalidStatus, InvalidURI, WebSocketException
from websockets.frames import CloseCode
from websockets.sync.client import ClientConnection, connect
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from simduct.core.errors import FaultError, InputError, SimductError
from simduct.envs.remote.access import (
    UNLOGGED,
    VARIABLE,
    WITHOUT_TLS,
    TokenRefusedError,
    allows_token_without_tls,
    is_loopback,
    is_url,
    read_token,
)
from simduct.envs.remote.encoding import ERRORS, PROTOCOL, decode, encode
from simduct.io.forks import Owner

LARGEST_REPLY = 1 << 30  # Bytes.

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0  # s
_HANDSHAKE, _CLOSING = 10.0, 1.0  # s


class SessionLostError(SimductError):
    """The server has restarted, or has closed the session as idle."""


_ERRORS = ERRORS | {"full": FaultError, "lost": SessionLostError}


class SessionClient:
    """Sends the requests of one session, and reconnects when the connection drops.

    The server keeps a session's last reply, so a request can simply be sent again.

    Args:
        timeout: The seconds for which it tries to reconnect. The first connection gets one try.
    """

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        if {"@", "?"} & set(str(url)):  # It is shown in errors, and kept in a run's record.
            raise InputError(f"A service's URL must hold no secret. Set {VARIABLE}.")
        if not (isinstance(url, str) and is_url(url)):
            raise InputError(f'A service is at a URL like "ws://127.0.0.1:8000", not {url!r}.')
        self.url, self._timeout = url, timeout
        try:
            uri = parse_uri(url)
        except (InvalidURI, ValueError) as error:
            raise InputError(f'"{url}" is no URL of a service: {error}') from None
        token = read_token(token)
        # The checked addresses are kept, since the name might resolve to others when it reconnects.
        exposed = token and not (uri.secure or allows_token_without_tls())
        self._hosts = _loopback_addresses(url, uri.host) if exposed else [uri.host]
        self._port = uri.port
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._stack = contextlib.ExitStack()
        self._owner = Owner(f"The connection to {url}")
        weakref.finalize(self, _close_if_owned, self._stack, self._owner)
        self._connection: ClientConnection | None = None
        self._answered = False
        self.new_session()

    def new_session(self) -> None:
        """Make the next request the first of a new session."""
        self._session, self._number = secrets.token_bytes(16), 0
        self.disconnect()

    def request(self, operation: str, **arguments: Any) -> tuple[dict[str, Any], bytes]:
        """Send a request. Return the reply, and the bytes from which it can be decoded again."""
        self._owner.require()
        self._number += 1
        message = encode(
            {"session": self._session, "id": self._number, "op": operation, **arguments}
        )
        reply = decode(content := self._exchange(message))
        self._answered = True
        if kind := reply.get("error"):
            raise _ERRORS.get(kind, SimductError)(f"{self.url}: {reply['message']}")
        return reply, content

    def close_session(self) -> None:
        """End the session, if the server can be reached at once. If not, the session expires."""
        if self._answered and self._owner.is_here:
            self._timeout, self._answered = _CLOSING, False
            with contextlib.suppress(SimductError):
                self.request("close")
        self.disconnect()

    def disconnect(self) -> None:
        _close_if_owned(self._stack, self._owner)
        self._connection = None

    def _exchange(self, request: bytes) -> bytes:
        until, pause = None, 0.0
        while True:
            try:
                connection = self._connection or self._connect()
                connection.send(request)
                return connection.recv(decode=False)
            except (OSError, EOFError, WebSocketException) as error:
                self._drop()
                self._require_transient(error)
                until = until or time.monotonic() + self._timeout
                if not self._answered or time.monotonic() + pause > until:
                    waited = f" for {self._timeout:g} s" * self._answered
                    raise FaultError(
                        f"{self.url} could not be reached{waited}: {error}. Is `simduct serve` "
                        "running there? The URL begins with wss if it has TLS, and else with ws."
                    ) from None
                time.sleep(pause)
                pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            except BaseException:  # After Ctrl-C, this reply would be taken for the next one.
                self._drop()
                raise

    def _drop(self) -> None:
        """Close the socket without the handshake, which would end the session on the server."""
        if self._connection:
            self._connection.close_socket()
        self.disconnect()

    def _connect(self) -> ClientConnection:
        """Connect on a socket of our own, so that the library follows no proxy or redirect."""
        timeout = min(self._timeout, _HANDSHAKE)
        try:
            opening = connect(
                self.url,
                sock=self._open_socket(timeout),
                subprotocols=[Subprotocol(PROTOCOL)],
                additional_headers=self._headers,
                compression=None,
                proxy=None,
                open_timeout=timeout,
                close_timeout=1,
                max_size=LARGEST_REPLY,
                logger=UNLOGGED,
            )
            self._connection = self._stack.enter_context(opening)
        except (InvalidURI, ValueError) as error:
            if isinstance(error, ssl.SSLError):
                raise
            raise InputError(f'"{self.url}" is no URL of a service: {error}') from None
        return self._connection

    def _open_socket(self, timeout: float) -> socket.socket:
        *others, last = self._hosts
        for host in others:
            with contextlib.suppress(OSError):
                return _blocking_socket(host, self._port, timeout)
        return _blocking_socket(last, self._port, timeout)

    def _require_transient(self, error: Exception) -> None:
        """Raise for an error that trying again would not fix."""
        if isinstance(error, ssl.SSLCertVerificationError):
            raise InputError(
                f"The certificate of {self.url} is not trusted: {error.verify_message}. For one of "
                "your own, set SSL_CERT_FILE to it."
            ) from None
        if isinstance(error, InvalidStatus) and (
            error.response.status_code < HTTPStatus.INTERNAL_SERVER_ERROR or not self._answered
        ):
            text = bytes(error.response.body).decode(errors="replace").strip()
            unauthorized = error.response.status_code == HTTPStatus.UNAUTHORIZED
            kind = TokenRefusedError if unauthorized else InputError
            raise kind(f"{self.url} refuses this client: {text or str(error):.300}") from None
        ending = error.rcvd or error.sent if isinstance(error, ConnectionClosed) else None
        if ending and ending.code in (CloseCode.MESSAGE_TOO_BIG, CloseCode.POLICY_VIOLATION):
            raise InputError(f"{self.url} has ended the connection: {ending.reason}") from None


def _loopback_addresses(url: str, host: str) -> list[str]:
    """Return the addresses of `host`. Raise unless all are loopback, whatever its name is."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        found = []
    addresses = [str(address[0]) for *_, address in found]
    if not (addresses and all(map(is_loopback, addresses))):
        raise InputError(
            f"{url} has no TLS, and {host} is not known as a loopback address, so others could "
            "read the token. Use wss://, with --certificate on the server. If the network is "
            f"already encrypted, as a VPN is, set {WITHOUT_TLS}=1."
        )
    return addresses


def _blocking_socket(host: str, port: int, timeout: float) -> socket.socket:
    """Connect within `timeout`. Reads have none, as a reply takes as long as the simulator."""
    stream = socket.create_connection((host, port), timeout)
    stream.settimeout(None)
    return stream


def _close_if_owned(stack: contextlib.ExitStack, owner: Owner) -> None:
    """Close the connection, except in a forked child, which would end its parent's session."""
    if owner.is_here:
        stack.close()
