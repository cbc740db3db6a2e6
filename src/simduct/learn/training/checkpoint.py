"""Stores a tree of arrays, tensors and plain values as one safetensors file, with no pickle."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from simduct.core.values import Array
from simduct.io import formats
from simduct.io.files import write_atomically
from simduct.learn.algorithms.learner import State


def save_checkpoint(file: Path, state: State) -> None:
    arrays: dict[str, Array] = {}
    header = {"state": _packed(state, arrays)}
    write_atomically(file, formats.CHECKPOINT.as_safetensors(header, arrays))


def load_checkpoint(file: Path) -> State:
    remedy = f"Restore it from a copy, or start a new run with --from {file.parent}."
    with formats.reading(file, remedy):
        header, arrays = formats.CHECKPOINT.read_safetensors(file)
        return dict(_unpacked(header["state"], arrays))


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
        arrays[name := str(len(arrays))] = value
        return {"array": name}
    return value.item() if isinstance(value, np.generic) else value


def _unpacked(value: Any, arrays: formats.Arrays) -> Any:
    match value:
        case {"dict": pairs}:
            return {key: _unpacked(each, arrays) for key, each in pairs}
        case {"tuple": parts}:
            return tuple(_unpacked(parts, arrays))
        case [*parts]:
            return [_unpacked(each, arrays) for each in parts]
        case {"tensor": array}:
            return torch.from_numpy(_unpacked(array, arrays))
        case {"array": name}:
            return arrays[name]
    return value
