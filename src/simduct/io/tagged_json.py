"""Arrays, tuples and non-finite numbers as JSON, and back again without loss."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Unknown:
    """Stands for a value that JSON cannot hold, or that was too large to keep."""

    description: str


def to_plain(value: Any) -> Any:
    """Whatever is not JSON already becomes an object whose first key begins with "$"."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        key = "$array" if isinstance(value, np.ndarray) else "$scalar"
        return {key: to_plain(value.tolist()), "dtype": value.dtype.name}
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is list:
        return [to_plain(each) for each in value]
    if type(value) is tuple:
        return {"$tuple": to_plain(list(value))}
    if isinstance(value, Mapping):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: to_plain(each) for key, each in value.items()}
        return {"$items": [to_plain(list(item)) for item in value.items()]}
    return {"$unknown": value.description if isinstance(value, Unknown) else type(value).__name__}


def from_plain(plain: dict[str, Any]) -> Any:
    """The `object_hook` for `json.loads`."""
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
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return next(filter(None, map(find_unknown, value)), None)
    return value if isinstance(value, Unknown) else None
