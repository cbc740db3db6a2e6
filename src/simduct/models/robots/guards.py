"""What stands between a task and an engine that would take any number, and hide a blow-up."""

import functools

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.model import Interface
from simduct.core.values import Floats, Value

FASTEST = 1e6  # m/s or rad/s. No robot moves so; a solver that has lost its hold does.


@functools.cache
def split(address: str) -> tuple[str, str, str]:
    """Its kind, name and part. A name may hold dots, and the world has none."""
    kind, _, rest = address.partition(".")
    name, _, part = rest.rpartition(".")
    return kind, name, part


def require_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if flag not in (True, False):
            raise InputError(f"{name} must be True or False, not {flag!r}.")


def require_physical(address: str, value: Value) -> Value:
    """`value` if an episode can start with it; an orientation is scaled to a length of 1."""
    part = split(address)[2]
    if part == "mass" and not value > 0:
        raise InputError(f'"{address}" must be above 0, not {value:g}. Narrow its start.')
    if part in ("damping", "friction") and not value >= 0:
        raise InputError(f'"{address}" must be 0 or more, not {value:g}. Narrow its start.')
    if part == "orientation":
        if not (length := np.linalg.norm(value)):
            raise InputError(f'"{address}" is all zeros. Upright is (1, 0, 0, 0).')
        return np.divide(value, length)
    return value


def blown_up(interface: Interface, reason: str, step: float) -> Floats:
    """All outputs in one vector, as a fault. A worker's warning goes into the incident's log."""
    log.warning("simduct: %s. Try a step below %g s, or weaker forces.", reason, step)
    return np.full(sum(interface.signals[name].size for name in interface.outputs), np.nan)
