"""Arrays, tuples and non-finite numbers as JSON, and back again without loss."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simduct.io.trees import encode_tree


@dataclass(frozen=True)
class Unknown:
    """Stands for a value that JSON cannot hold, or that was too large to keep."""

    description: str


def to_plain(value: Any) -> Any:
    """Return `value` as JSON. What JSON lacks becomes an object whose first key begins with "$"."""
    return encode_tree(value, _tagged)


def _tagged(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        key = "$array" if isinstance(value, np.ndarray) else "$scalar"
        return {key: value.tolist(), "dtype": value.dtype.name}
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if value is None or type(value) in (bool, int, str, list):
        return value
    if type(value) is tuple:
        return {"$tuple": list(value)}
    if isinstance(value, Mapping):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return dict(value)
        return {"$items": [list(item) for item in value.items()]}
    return {"$unknown": value.description if isinstance(value, Unknown) else type(value).__name__}


def from_plain(plain: dict[str, Any]) -> Any:
    """Restore one object that `to_plain` wrote. Pass this to `json.loads` as `object_hook`."""
    match plain:
        case {"$array": value, "dtype": dtype} | {"$scalar": value, "dtype": dtype}:
            if np.dtype(dtype).kind not in "biuf":
                raise ValueError(f"{dtype} is no type of number")
            return np.array(value, dtype) if "$array" in plain else np.array(value, dtype)[()]
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(items)
        case {"$items": items}:
            return dict(items)
        case {"$unknown": description}:
            return Unknown(description)
    return plain


def find_unknown(value: Any) -> Unknown | None:
    """Return the first `Unknown` within nested dicts, lists and tuples, if there is one."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return next(filter(None, map(find_unknown, value)), None)
    return value if isinstance(value, Unknown) else None
