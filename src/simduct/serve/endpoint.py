"""The address at which a server listens, with its TLS certificate and its access token."""

import functools
import hmac
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from simduct.core.errors import InputError, require_count
from simduct.envs.remote.access import (
    VARIABLE,
    WITHOUT_TLS,
    allows_token_without_tls,
    is_loopback,
    read_token,
)


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """Where a server listens, and who may connect.

    An address that others can reach is refused without a token, and by default without TLS.
    `origins` are the origins of the web pages that may connect.
    """

    host: str = "127.0.0.1"
    port: int = 0
    certificate: Path | None = None
    key: Path | None = None
    origins: Sequence[str] = ()
    token: str | None = field(default_factory=read_token, repr=False)

    def __post_init__(self) -> None:
        require_count("--port", self.port, 65_535, least=0)
        if self.key and not self.certificate:
            raise InputError("--key goes with --certificate.")
        self.tls_context()
        if not is_loopback(self._resolved[1][0]):
            if not self.token:
                raise InputError(
                    f"Others can reach {self.host}, so it needs a token. Set {VARIABLE} here and "
                    'for the clients, to what python -c "import secrets; '
                    'print(secrets.token_urlsafe())" prints.'
                )
            if not (self.certificate or allows_token_without_tls()):
                raise InputError(
                    f"Others can reach {self.host}, and without TLS they could read the token. "
                    "Give --certificate and --key. If the network is already encrypted, as a VPN "
                    f"is, set {WITHOUT_TLS}=1 here and for the clients."
                )

    def listen(self) -> socket.socket:
        """Return a socket that listens at the address."""
        family, address = self._resolved
        try:
            return socket.create_server(address, family=family)
        except OSError as error:
            raise InputError(
                f"simduct cannot listen on {self.host}:{self.port}: {error.strerror}."
            ) from None

    def url(self, port: int) -> str:
        """Return the URL for clients, given the port that was bound."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'wss' if self.certificate else 'ws'}://{host}:{port}"

    def tls_context(self) -> ssl.SSLContext | None:
        """Return the server's TLS context, or None if it has no certificate."""
        if not self.certificate:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise InputError(
                f"{self.certificate} and its key cannot be loaded: {error.strerror}. They must be "
                "PEM files, and the key must have no password."
            ) from None
        return context

    def admits(self, authorizations: Sequence[str]) -> bool:
        """Return whether a request's Authorization headers carry the token, if one is needed."""
        given = " ".join(authorizations).encode(errors="replace")
        return not self.token or hmac.compare_digest(given, f"Bearer {self.token}".encode())

    @functools.cached_property
    def _resolved(self) -> tuple[socket.AddressFamily, tuple[str, int]]:
        """The address family and the socket address of the host.

        It is resolved once, so that the server listens on the same address that was checked.
        """
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            found = socket.getaddrinfo(self.host, self.port, family, socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise InputError(f'The host "{self.host}" cannot be found: {error}.') from None
        return family, (str(found[0][4][0]), self.port)
