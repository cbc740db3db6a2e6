"""Writes and reads incidents: JSON files that say what a fault was and how to reproduce it."""

import contextlib
import dataclasses
import datetime
import json
import os
import re
import typing
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from simduct.core.errors import InputError
from simduct.core.version import versions
from simduct.faults.failure import Failure
from simduct.io import formats
from simduct.io.files import write_atomically
from simduct.io.ownership import remove_own
from simduct.io.tagged_json import Unknown, from_plain, to_plain

Folder: TypeAlias = str | os.PathLike[str] | bool
"""The option `incidents`: a folder, True for the default one, or False to keep none."""

MOST_BYTES = 2 * 10**6
MOST_FILES = 500

_LONGEST_TEXT = 16_000
_LAST_ACTIONS = 10
_NAME = re.compile(r"\d{8}-\d{6}-[a-z]+-[0-9a-f]{8}\.json")


@dataclass(kw_only=True)
class Incident:
    """The record of one fault, in a task on a model or in any Gymnasium environment.

    Attributes:
        step: The step of the episode that faulted, counted from 1; or 0 for its reset.
        operation: "step", which includes step 0; or "call" or "close", after that step.
        signal: The first signal that was not finite, or was past its sanity bound.
        target, model: The names that find the environment again, as a command's TARGET and --model
            do.
        spec: Gymnasium's own recipe for the environment, if that is all that is known.
        seed, episode, rng, options: What the episode began from. A task's options are the start
            values that were chosen, in the model's units.
        attributes: What `set_attr` had set before the episode: each value, and how many wrappers
            deep.
        events: Later assignments and calls, each as (steps before it, "assign" or "call", what).
        schedule: What a test case changed while `actions` were taken: the "steps", and in "changes"
            each driven signal's value after each of them, which is NaN where it stayed as it was.
        snapshot: The state from which `actions` go on, if they do not begin with the episode.
        units: The model's unit for each signal in `options`, `schedule` and `snapshot`. Release
            0.1.0 left out both this and `schedule`.
        actions: What the agent sent, up to and including the step that faulted.
        signals: A task's signals at the fault, in its units; or else the last valid observation.
        log: The last lines that the simulator printed.
    """

    kind: str
    cause: str
    instance: int
    step: int
    operation: str = "step"
    signal: str | None = None
    target: str | None = None
    model: str | None = None
    spec: str | None = None
    compiled: bool = True
    seed: int | None = None
    episode: int | None = None
    rng: dict[str, Any] | None = None
    options: dict[Any, Any] | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[Any] = field(default_factory=list)
    schedule: dict[str, Any] | None = None
    snapshot: dict[str, Any] | None = None
    units: dict[str, str] | None = None
    actions: list[Any] | np.ndarray = field(default_factory=list)
    signals: dict[str, Any] = field(default_factory=dict)
    log: str = ""
    timeouts: dict[str, float] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, failure: Failure, **rest: Any) -> "Incident":
        """Return the incident of a failure. `rest` gives the fields that a failure lacks."""
        told = {part: getattr(failure, part) for part in ("kind", "cause", "signal", "log")}
        return cls(**told, **rest)

    @property
    def moment(self) -> str:
        """When the fault happened, as a phrase such as "step 3" or "a call after the reset"."""
        step = f"step {self.step}" if self.step else "the reset"
        return f"a {self.operation} after {step}" if self.operation in ("call", "close") else step

    @property
    def account(self) -> str:
        """The kind, place, cause and last output of the fault, for use in a message."""
        episode = f" of episode {self.episode}" * (self.episode is not None)
        seed = f" of seed {self.seed}" * (self.seed is not None)
        gap = "\n" if self.cause.startswith("Traceback") else " "
        told = Failure(self.kind, self.cause, self.log).account
        when = f"at {self.moment}{episode}{seed}"
        return f'"{self.kind}" in instance {self.instance}, {when}:{gap}{told}'

    @property
    def whole(self) -> bool:
        """Whether the actions reach back to the reset, or to the snapshot."""
        return len(self.actions) == self.step - (self.snapshot["step"] if self.snapshot else 0)


def read_folder(incidents: Folder | None) -> Path | None:
    """Return the folder that the option `incidents` stands for, or None if none are kept."""
    if incidents is True:
        incidents = os.environ.get("SIMDUCT_INCIDENT_DIR") or "simduct-incidents"
    if not incidents:
        return None
    if not isinstance(incidents, str | os.PathLike):
        raise InputError(f"incidents must be a folder, or False, not {incidents!r}.")
    return Path(incidents).expanduser().absolute()


def save_incident(folder: Path, incident: Incident) -> Path:
    """Write an incident to a new file in `folder`, and return the file.

    An incident that is too large loses its earlier actions, and then all its data. The oldest
    incidents are deleted once the folder holds more than `MOST_FILES`.
    """
    now = datetime.datetime.now(datetime.UTC)
    stamp = formats.INCIDENT.stamp | {"time": now.isoformat()}
    full = dataclasses.replace(
        incident,
        cause=incident.cause[-_LONGEST_TEXT:],
        log=incident.log[-_LONGEST_TEXT:],
        versions=versions(),
    )
    short = dataclasses.replace(full, snapshot=None, actions=full.actions[-_LAST_ACTIONS:])
    short.schedule = full.schedule if short.whole else None
    dropped = {"dropped": Unknown("too much data")}
    bare = dataclasses.replace(short, actions=[], signals={}, options=dropped, attributes={})
    bare.events, bare.spec, bare.rng = [], None, None
    for attempt in (full, short, bare):
        # A number takes at least a byte, so this spares writing out what cannot fit.
        if getattr(attempt.actions, "size", 0) <= MOST_BYTES:
            parts = {**stamp, **vars(attempt)}.items()
            lines = (f'  "{key}": {json.dumps(to_plain(part))}' for key, part in parts)
            if len(text := "{\n" + ",\n".join(lines) + "\n}\n") <= MOST_BYTES:
                break
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{now:%Y%m%d-%H%M%S}-{incident.kind}-{uuid.uuid4().hex[:8]}.json"
    write_atomically(file, text.encode())
    older = sorted(each for each in folder.iterdir() if _NAME.fullmatch(each.name) and each != file)
    for each in older[: max(0, len(older) + 1 - MOST_FILES)]:
        with contextlib.suppress(OSError):  # It is gone, or on Windows somebody has it open.
            remove_own(each, "incident")
    return file


def load_incident(file: Path) -> Incident:
    """Read an incident file. Raises `InputError` if it is missing or damaged."""
    if not file.is_file():
        problem = f"{file} is a folder" if file.is_dir() else f"There is no file {file}"
        raise InputError(f"{problem}. Give one of the .json files that faults leave.")
    with formats.reading(file, "Restore it from a copy."):
        if file.stat().st_size > 10 * MOST_BYTES:  # An editor may have spread it over many lines.
            raise ValueError("it is far larger than any incident")
        content = json.loads(file.read_bytes(), object_hook=from_plain)
        formats.INCIDENT.require(file, content)
        content = {"units": None, "schedule": None} | content
        fields = dataclasses.fields(Incident)
        for each in fields:
            if not isinstance(content[each.name], _classes(each.type)):
                raise TypeError(f'"{each.name}" is {content[each.name]!r:.40}')
        incident = Incident(**{each.name: content[each.name] for each in fields})
        _ = incident.whole  # This raises if the snapshot is damaged.
    return incident


def _classes(hint: Any) -> tuple[Any, ...]:
    """Return the classes that `isinstance` can test for a field's type annotation."""
    options = typing.get_args(hint) if isinstance(hint, type(int | None)) else (hint,)
    return tuple(typing.get_origin(option) or option for option in options)
