"""The address of a service, and its token."""

import logging
import os
import re

from simduct.core.errors import InputError

VARIABLE = "SIMDUCT_TOKEN"

UNLOGGED = logging.Logger("simduct.websockets", logging.CRITICAL + 1)
"""For the library, which would write each header, and so the token, at the level of debugging."""


def is_url(name: str) -> bool:
    return name.lower().startswith(("ws://", "wss://"))


def read_token(given: str | None = None) -> str | None:
    token = (os.environ.get(VARIABLE, "") if given is None else given).strip()
    if token and not re.fullmatch("[!-~]{1,512}", token):
        raise InputError(
            "A token must be up to 512 ASCII letters, digits and signs, with no space."
        )
    return token or None
