"""The exceptions that simduct raises, and the phrases that their messages share."""

import contextlib
import difflib
import errno
import importlib.util
import logging
import numbers
from collections.abc import Iterable, Iterator

log = logging.getLogger("simduct")

DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class SimductError(Exception):
    """The base of all of simduct's exceptions."""


class InputError(SimductError, ValueError):
    """A task, model, action, option or file is not what was expected."""


class FaultError(SimductError, RuntimeError):
    """A simulation or a training run keeps failing, so going on is pointless."""


class SimulatorError(SimductError):
    """A simulator has failed. The message explains the failure, so no traceback is shown."""


class PeerError(SimulatorError):
    """A plant that is another program or a board has sent a wrong answer."""


class SilentPeerError(PeerError):
    """An external plant, or the policy that it waits for, is late. This is a timeout fault."""


class WriteError(SimductError, OSError):
    """A file cannot be written, as when its disk is full. It takes the arguments of `OSError`."""

    def __str__(self) -> str:
        remedy = "Make room on that disk" if self.errno in DISK_FULL else "Mend that"
        return (
            f"{self.filename or 'A file'} cannot be written: {self.strerror}. What was saved "
            f"before is intact. {remedy}, or choose another place."
        )


class MissingExtraError(SimductError, ImportError):
    """A feature needs a package that the base install leaves out."""


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence simduct's log, for a trial run whose warnings do not concern the user."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known names closest to `name`, or else lists them."""
    names = sorted(known)
    by_lower_case = {each.lower(): each for each in names}
    for most, likeness in ((1, 0.8), (3, 0.6)):  # Try a typo first, and then a similar word.
        if close := difflib.get_close_matches(str(name).lower(), by_lower_case, most, likeness):
            return "Did you mean " + " or ".join(f'"{by_lower_case[each]}"' for each in close) + "?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise, with the install command, unless `module` can be imported."""
    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(
            f'{purpose} needs {module}. Install it with: pip install "simduct[{extra}]"'
        )


def require_count(name: str, value: object, most: int, least: int = 1) -> int:
    """Return `value` as an int, or raise unless it is a whole number within the limits."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        count = int(value)
        if least <= count <= most:
            return count
    raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
