"""Checks on the values that go into and come out of an engine, which would accept any number."""

import functools
from collections.abc import Sequence

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.model import Interface
from simduct.core.values import Floats, Value

# m/s or rad/s. No robot is this fast, so such a speed means that the solver has diverged.
FASTEST = 1e6

_DEFAULT_OFFSET = 2.0**-40  # Too small to be typed or to matter, but not rounded away.


@functools.cache
def split(address: str) -> tuple[str, str, str]:
    """Return the kind, name and part of an address. A name may hold dots; the world's is ""."""
    kind, _, rest = address.partition(".")
    name, _, part = rest.rpartition(".")
    return kind, name, part


def require_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if flag not in (True, False):
            raise InputError(f"{name} must be True or False, not {flag!r}.")


def require_physical(address: str, value: Value) -> Value:
    """Return a start value, or raise if it is impossible. An orientation is normalised."""
    kind, _, part = split(address)
    if kind not in ("body", "joint"):  # An actuator may have any name, such as "mass".
        return value
    if part == "mass" and not value > 0:
        raise InputError(f'"{address}" must be above 0, not {value:g}. Narrow its start.')
    if part in ("damping", "friction") and not value >= 0:
        raise InputError(f'"{address}" must be 0 or more, not {value:g}. Narrow its start.')
    if part == "orientation" or (part == "position" and np.shape(value) == (4,)):
        if not (length := np.linalg.norm(value)):
            raise InputError(f'"{address}" is all zeros. Upright is (1, 0, 0, 0).')
        return np.divide(value, length)
    return value


def default_friction(frictions: Sequence[float]) -> float:
    """Return the default of a body's friction, given the `frictions` of its shapes in the file.

    A parameter at its default leaves the file as it is. So if the shapes differ, the default lies
    just beside the first one's friction, and choosing that very friction sets it on all of them.
    """
    first = float(frictions[0])
    return first if len(set(frictions)) == 1 else first + _DEFAULT_OFFSET * max(first, 1)


def masked_friction(
    address: str, value: float, rule: str, rival: str, more: str = ""
) -> InputError:
    """Return the error for a friction that counts in no contact, because of the engine's `rule`."""
    return InputError(
        f'"{address}" of {value:g} would count in no contact: {rule}. Narrow its start, or set '
        f'"{rival}" too{more}.'
    )


def blown_up(interface: Interface, reason: str, step: float) -> Floats:
    """Log why a simulation blew up, and return a vector of NaN outputs, which is a fault.

    In a worker, the warning goes into the incident's log.
    """
    log.warning("simduct: %s. Try a step below %g s, or weaker forces.", reason, step)
    return np.full(sum(interface.signals[name].size for name in interface.outputs), np.nan)
