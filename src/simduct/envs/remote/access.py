"""The address of a service, and its token."""

import ipaddress
import logging
import os
import re

from simduct.core.errors import InputError
from simduct.workers.supervision import TOKEN_VARIABLE

VARIABLE = TOKEN_VARIABLE
WITHOUT_TLS = "SIMDUCT_TOKEN_WITHOUT_TLS"

UNLOGGED = logging.Logger("simduct.websockets", logging.CRITICAL + 1)
"""A silent logger for `websockets`, whose debug log would show each header, and so the token."""


class TokenRefusedError(InputError):
    """The server asks for a token, and has not been sent the right one."""


def is_url(name: str) -> bool:
    return name.lower().startswith(("ws://", "wss://"))


def is_loopback(address: str) -> bool:
    """Return whether a numeric IP address stays on this machine. Resolve a name first."""
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def allows_token_without_tls() -> bool:
    """Return whether the user has agreed that the token may cross a network unencrypted."""
    return os.environ.get(WITHOUT_TLS) == "1"


def read_token(given: str | None = None) -> str | None:
    """Return the given token, or else that in `SIMDUCT_TOKEN`. An empty one gives None."""
    token = (os.environ.get(VARIABLE, "") if given is None else given).strip()
    if token and not re.fullmatch("[!-~]{1,512}", token):
        raise InputError(
            "A token must be up to 512 ASCII letters, digits and signs, with no space."
        )
    return token or None
