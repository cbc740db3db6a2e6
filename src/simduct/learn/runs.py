"""A run folder: the weights in safetensors, and everything else in JSON."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from simduct.core.errors import InputError
from simduct.core.files import damaged, require_format, write_atomically
from simduct.learn.coding import Array, space_from_json
from simduct.learn.policy import Policy

FORMAT = "simduct run"
FORMAT_VERSION = 1
RECORD = "run.json"
WEIGHTS = "policy.safetensors"
INCIDENTS = "incidents"

_REMEDY = "Restore it from a copy, or train again."


def save_run(folder: Path, record: Mapping[str, Any], weights: Mapping[str, Array]) -> None:
    """The weights carry their spaces, so the policy is whole whenever a save is cut short."""
    stamp = {"format": FORMAT, "format_version": FORMAT_VERSION}
    header = stamp | {key: record[key] for key in ("observation_space", "action_space")}
    data = safetensors.numpy.save(dict(weights), {"simduct": json.dumps(header)})
    write_atomically(folder / WEIGHTS, data)
    text = json.dumps({**stamp, **record}, indent=2, allow_nan=False)
    write_atomically(folder / RECORD, f"{text}\n".encode())


def read_record(folder: Path) -> dict[str, Any]:
    """A run's target, settings, seed, versions and results."""
    file = _existing(folder, RECORD)
    try:
        record = _current(file, json.loads(file.read_bytes()))
        _ = record["target"], record["model"]
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise damaged(file, error, _REMEDY) from None
    return record


def load_policy(run_dir: str | os.PathLike[str]) -> Policy:
    """The policy that `simduct train` saved in `run_dir`. It runs without PyTorch.

    Call it with an observation, or a batch of them, for the deterministic action.
    """
    file = _existing(Path(run_dir), WEIGHTS)
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            header = _current(file, json.loads(stored.metadata()["simduct"]))
            weights = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        spaces = (space_from_json(header[key]) for key in ("observation_space", "action_space"))
        return Policy(weights, *spaces)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise damaged(file, error, _REMEDY) from None


def _existing(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise InputError(
            f"{folder} is not a run: it has no {name}. "
            "Give the folder that `simduct train` was given as --out."
        )
    return folder / name


def _current(file: Path, content: dict[str, Any]) -> dict[str, Any]:
    require_format(file, content, FORMAT, FORMAT_VERSION)
    return content
