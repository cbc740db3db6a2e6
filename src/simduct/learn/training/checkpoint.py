"""Stores a tree of arrays, tensors and plain values as one safetensors file, with no pickle."""

from pathlib import Path
from typing import Any

import numpy as np

from simduct.core.values import Array
from simduct.io import formats
from simduct.io.files import write_atomically
from simduct.io.trees import decode_tree, encode_tree
from simduct.learn.algorithms.learner import State


def save_checkpoint(file: Path, state: State) -> None:
    write_atomically(file, checkpoint_content(state))


def checkpoint_content(state: State) -> bytes:
    arrays: dict[str, Array] = {}
    header = {"state": encode_tree(state, lambda value: _packed(value, arrays))}
    return formats.CHECKPOINT.as_safetensors(header, arrays)


def load_checkpoint(file: Path, *, tensors: bool = True) -> State:
    """Return the stored tree. Without `tensors` they become arrays, which needs no PyTorch."""
    remedy = f"Restore it from a copy, or start a new run with --from {file.parent}."
    with formats.reading(file, remedy):
        header, arrays = formats.CHECKPOINT.read_safetensors(file)
        return dict(decode_tree(header["state"], lambda node: _unpacked(node, arrays, tensors)))


def _packed(value: Any, arrays: dict[str, Array]) -> Any:
    """Tag one node with its type, as an object with one key. An array moves into `arrays`."""
    if isinstance(value, dict):
        return {"dict": [list(item) for item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": list(value)}
    if hasattr(value, "detach"):  # A tensor.
        return {"tensor": value.detach().cpu().numpy()}
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = value
        return {"array": name}
    return value.item() if isinstance(value, np.generic) else value


def _unpacked(node: Any, arrays: formats.Arrays, tensors: bool) -> Any:
    match node:
        case {"dict": pairs}:
            return dict(pairs)
        case {"tuple": parts}:
            return tuple(parts)
        case {"tensor": array} if tensors:
            import torch

            return torch.from_numpy(array)
        case {"tensor": array}:
            return array
        case {"array": name}:
            return arrays[name]
    return node
