"""A run folder: the weights in safetensors, and everything else in JSON."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from simduct.core.errors import InputError
from simduct.core.files import damaged, require_format, write_atomically
from simduct.learn.coding import Array, space_from_json, space_to_json
from simduct.learn.policy import Form, Policy

FORMAT = "simduct run"
FORMAT_VERSION = 1
RECORD = "run.json"
BEST = "policy.safetensors"
LAST = "last.safetensors"
CHECKPOINT = "checkpoint.safetensors"
CURVES = "tensorboard"
INCIDENTS = "incidents"
REPORT = "report.html"

_STAMP = {"format": FORMAT, "format_version": FORMAT_VERSION}
_SPACES = ("observation_space", "action_space")
_NEEDED = ("target", "model", "algorithm", "settings", "seed", "steps", "finished")
_REMEDY = "Restore it from a copy, or train again."


def is_run(path: Path) -> bool:
    """Whether a command's argument means a run: as its folder, or as one of its policies."""
    return path.is_dir() or path.suffix == ".safetensors"


def folder_of(run: Path) -> Path:
    return run.parent if run.suffix == ".safetensors" and not run.is_dir() else run


def save_record(folder: Path, record: Mapping[str, Any]) -> None:
    text = json.dumps({**_STAMP, **record}, indent=2)
    write_atomically(folder / RECORD, f"{text}\n".encode())


def read_record(run: Path) -> dict[str, Any]:
    """A run's target, settings, seed, versions and results."""
    file = _existing(folder_of(run) / RECORD)
    try:
        record = _current(file, json.loads(file.read_bytes()))
        _ = [record[key] for key in _NEEDED]
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise damaged(file, error, _REMEDY) from None
    return record


def spaces_of(policy: Policy) -> dict[str, Any]:
    return {key: space_to_json(getattr(policy, key)) for key in _SPACES}


def header_of(policy: Policy) -> dict[str, Any]:
    """All that it is besides its weights, as JSON."""
    return _STAMP | spaces_of(policy) | {"form": asdict(policy.form)}


def policy_of(weights: Mapping[str, Array], header: Mapping[str, Any]) -> Policy:
    observations, actions = (space_from_json(header[key]) for key in _SPACES)
    return Policy(weights, observations, actions, Form(**header["form"]))


def serialised(policy: Policy) -> bytes:
    """The weights carry their header, so the file is whole without the record."""
    weights = {name: array.copy(order="C") for name, array in policy.weights.items()}
    return safetensors.numpy.save(weights, {"simduct": json.dumps(header_of(policy))})


def save_policy(file: Path, policy: Policy) -> None:
    write_atomically(file, serialised(policy))


def load_policy(run_dir: str | os.PathLike[str]) -> Policy:
    """The best policy that `simduct train` saved in `run_dir`. It runs without PyTorch.

    Call it with an observation, or a batch of them, for the deterministic action. For the policy
    as training left it, give the path of the run's `last.safetensors`.
    """
    run = Path(run_dir)
    file = _existing(run / BEST if folder_of(run) == run else run)
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            header = _current(file, json.loads(stored.metadata()["simduct"]))
            weights = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        return policy_of(weights, header)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        remedy = f"A run's policies are {BEST} and {LAST}." if run.name == CHECKPOINT else _REMEDY
        raise damaged(file, error, remedy) from None


def _existing(file: Path) -> Path:
    if not file.is_file():
        raise InputError(
            f"{file.parent} is not a run: it has no {file.name}. "
            "Give the folder that `simduct train` was given as --out."
        )
    return file


def _current(file: Path, content: dict[str, Any]) -> dict[str, Any]:
    require_format(file, content, FORMAT, FORMAT_VERSION)
    return content
