"""Stores a tree of arrays, tensors and plain values as one safetensors file, with no pickle."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from simduct.core.errors import InputError
from simduct.core.files import damaged, require_format, write_atomically
from simduct.learn.coding import Array
from simduct.learn.learner import State

FORMAT = "simduct checkpoint"
FORMAT_VERSION = 1


def save_checkpoint(file: Path, state: State) -> None:
    arrays: dict[str, Array] = {}
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "state": _packed(state, arrays)}
    write_atomically(file, safetensors.numpy.save(arrays, {"simduct": json.dumps(header)}))


def load_checkpoint(file: Path) -> State:
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            header = json.loads(stored.metadata()["simduct"])
            require_format(file, header, FORMAT, FORMAT_VERSION)
            return dict(_unpacked(header["state"], stored))
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        remedy = f"Restore it from a copy, or start a new run with --from {file.parent}."
        raise damaged(file, error, remedy) from None


def _packed(value: Any, arrays: dict[str, Array]) -> Any:
    """JSON in which each object has one key: the type that it stands for."""
    if isinstance(value, dict):
        return {"dict": [[key, _packed(each, arrays)] for key, each in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": _packed(list(value), arrays)}
    if isinstance(value, list):
        return [_packed(each, arrays) for each in value]
    if isinstance(value, torch.Tensor):
        return {"tensor": _packed(value.detach().cpu().numpy(), arrays)}
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = np.asarray(value, order="C")
        return {"array": name}
    return value.item() if isinstance(value, np.generic) else value


def _unpacked(value: Any, stored: Any) -> Any:
    match value:
        case {"dict": pairs}:
            return {key: _unpacked(each, stored) for key, each in pairs}
        case {"tuple": parts}:
            return tuple(_unpacked(parts, stored))
        case [*parts]:
            return [_unpacked(each, stored) for each in parts]
        case {"tensor": array}:
            return torch.from_numpy(_unpacked(array, stored))
        case {"array": name}:
            return stored.get_tensor(name)
    return value
