"""What stands between a task and an engine that would take any number, and hide a blow-up."""

import functools
import sys

import numpy as np

from simduct.core.errors import InputError
from simduct.core.model import Interface
from simduct.core.values import Value

FASTEST = 1e6  # m/s or rad/s. No robot moves so; a solver that has lost its hold does.


@functools.cache
def split(address: str) -> tuple[str, str, str]:
    """Its kind, name and part. A name may hold dots, and the world has none."""
    kind, _, rest = address.partition(".")
    name, _, part = rest.rpartition(".")
    return kind, name, part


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


def blown_up(interface: Interface, reason: str, step: float) -> dict[str, Value]:
    """Outputs that are a fault. What is printed goes into the incident's log."""
    print(f"{reason}. Try a step below {step:g} s, or weaker forces.", file=sys.stderr, flush=True)
    return {name: np.full(interface.signals[name].shape, np.nan)[()] for name in interface.outputs}
