"""Reads and writes a run's folder: the weights in safetensors, and everything else in JSON."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from simduct.core.errors import InputError
from simduct.core.values import Array
from simduct.io import formats
from simduct.io.files import write_atomically
from simduct.policy.corrected import CorrectedPolicy
from simduct.policy.embedded import EmbeddedController
from simduct.policy.policy import Form, Policy
from simduct.policy.seen import SEEN_UNTIL, Seen, latest
from simduct.spaces.coding import space_from_json, space_to_json

RECORD = "run.json"
BEST = "policy.safetensors"
LAST = "last.safetensors"
CHECKPOINT = "checkpoint.safetensors"
CONTROLLER = "controller.safetensors"
CURVES = "tensorboard"
INCIDENTS = "incidents"
REPORT = "report.html"

FILES = {
    CHECKPOINT: "checkpoint",
    BEST: "run",
    LAST: "run",
    CONTROLLER: "controller",
    RECORD: "run",
}
"""The files that make up a run, each with its kind as `ownership.kind_of` names it."""

FROM_SCRIPTED = "scripted"  # What a record's "from" holds in place of a run's absolute path.

_SPACES = ("observation_space", "action_space")
_NEEDED = ("target", "model", "algorithm", "settings", "seed", "steps", "finished")
_CONSTANTS = "controller."  # It begins the names of a controller's arrays in a policy's file.
_MOST_ANCESTORS = 20  # An overwritten run may name itself as its own ancestor.
REMEDY = "Restore it from a copy, or train again."


def is_run(path: Path) -> bool:
    """Return whether a command's argument names a run, by its folder or by one of its policies."""
    return path.is_dir() or path.suffix == ".safetensors"


def folder_of(run: Path) -> Path:
    """Return the folder of a run that is named by its folder or by one of its policies."""
    return run.parent if run.suffix == ".safetensors" and not run.is_dir() else run


def save_record(folder: Path, record: Mapping[str, Any]) -> None:
    write_atomically(folder / RECORD, formats.RUN.as_json(record))


def read_record(run: Path) -> dict[str, Any]:
    """Return a run's `run.json`: its target, settings, seed, versions and results."""
    file = _existing(folder_of(run) / RECORD)
    with formats.reading(file, REMEDY):
        formats.RUN.require(file, record := json.loads(file.read_bytes()))
        _ = [record[key] for key in _NEEDED]
    return dict(record)


def spaces_of(policy: Policy) -> dict[str, Any]:
    return {key: space_to_json(getattr(policy, key)) for key in _SPACES}


def header_of(policy: Policy) -> dict[str, Any]:
    """Return everything about a plain policy except its weights, as JSON."""
    return formats.RUN.stamp | spaces_of(policy) | {"form": asdict(policy.form)}


def policy_of(weights: Mapping[str, Array], header: Mapping[str, Any]) -> Policy:
    """Build a policy from its weights and from what `header_of` returned."""
    observations, actions = (space_from_json(header[key]) for key in _SPACES)
    return Policy(weights, observations, actions, Form(**header["form"]))


def serialised(policy: Policy) -> bytes:
    """Return a plain policy as the bytes of a safetensors file, which loads without a record."""
    return formats.RUN.as_safetensors(header_of(policy), policy.weights)


def save_policy(
    file: Path, policy: Policy, wiring: Mapping[str, Any] | None = None, seen: Seen | None = None
) -> None:
    """Write a policy with its `wiring` and `seen` events, so that a copy can be checked as well."""
    write_atomically(file, policy_content(policy, wiring, seen))


def policy_content(policy: Policy, wiring: Mapping[str, Any] | None, seen: Seen | None) -> bytes:
    """Return the bytes that `save_policy` writes."""
    header, constants = header_of(policy), dict[str, Array]()
    if isinstance(policy, CorrectedPolicy):
        header = header_of(policy.network) | {"controller": policy.controller.to_json(constants)}
    header |= {"wiring": wiring, SEEN_UNTIL: dict(seen or {})}
    constants = {_CONSTANTS + name: each for name, each in constants.items()}
    return formats.RUN.as_safetensors(header, {**policy.weights, **constants})


def trained_wiring(run: Path) -> Mapping[str, Any] | None:
    """Return the signals and limits that a policy was trained with, if they are known.

    The policy's own file is asked first, as it may have been copied beside another run's record.
    """
    with formats.reading(file := _policy_file(run), REMEDY):
        wiring: Mapping[str, Any] | None = formats.RUN.read_safetensors(file)[0].get("wiring")
    if wiring or not (folder_of(file := file.resolve()) / RECORD).exists():
        return wiring
    return read_record(file).get("wiring")


def load_policy(run_dir: str | os.PathLike[str]) -> Policy:
    """Load the best policy that `simduct train` saved in `run_dir`. It runs without PyTorch.

    Call it with an observation, or a batch of them, for the deterministic action. A policy with
    memory is played through its `start` instead. For the policy as training left it, give the path
    of the run's `last.safetensors`.
    """
    run = Path(run_dir)
    file = _policy_file(run)
    remedy = f"A run's policies are {BEST} and {LAST}." if run.name == CHECKPOINT else REMEDY
    with formats.reading(file, remedy):
        header, arrays = formats.RUN.read_safetensors(file)
        weights = {name: each for name, each in arrays.items() if not name.startswith(_CONSTANTS)}
        policy = policy_of(weights, header)
        if "controller" in header:
            constants = {name.removeprefix(_CONSTANTS): each for name, each in arrays.items()}
            controller = EmbeddedController.from_json(header["controller"], constants)
            policy = CorrectedPolicy(policy, controller)
    policy.seen_until = header[SEEN_UNTIL] if SEEN_UNTIL in header else _seen_by_records(file)
    return policy


def _seen_by_records(file: Path) -> Seen:
    """Return what a policy of release 0.1.0 has seen, which only the records of its runs tell.

    Such a record does not show that a run which it descends from has none, so those are read too.
    """
    run, found = file.resolve(), list[Seen]()
    with suppress(InputError):
        while len(found) < _MOST_ANCESTORS:
            found.append((record := read_record(run)).get(SEEN_UNTIL, {}))
            if not record.get("from"):
                break
            run = Path(record["from"])
    return latest(*found)


def _policy_file(run: Path) -> Path:
    return _existing(run / BEST if folder_of(run) == run else run)


def _existing(file: Path) -> Path:
    if not file.is_file():
        raise InputError(
            f"{file.parent} is not a run: it has no {file.name}. "
            "Give the folder that `simduct train` was given as --out."
        )
    return file
