"""Reads and writes a run's `controller.safetensors`: the task's programs, and their recordings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simduct.core.values import Array
from simduct.io import formats
from simduct.policy.controller.recording import Recording
from simduct.policy.controller.translated import TranslatedTask
from simduct.policy.wiring import as_json, read_signals, signal_as_json
from simduct.program.program import Program
from simduct.program.storage import from_json, to_json

LEARNED, SCRIPTED = "learned", "scripted"

_PROGRAMS = "functions", "first_values"
_PLAYED = "observations", "actions", "lengths"
_REMEDY = "Restore it from a copy, or delete it: export then reads the functions from the task."


@dataclass(frozen=True)
class StoredController:
    """What exporting needs of a task besides its wiring, so that it does not need the task.

    Attributes:
        wiring: That of the task, to notice a policy of another task beside this file.
        recordings: The episodes of the `LEARNED` policy, and of the `SCRIPTED` controller.
        notes: Sentences for the user, on what is missing from it and why.
    """

    task: TranslatedTask
    wiring: Mapping[str, Any]
    recordings: Mapping[str, Recording]
    notes: Sequence[str] = ()


def controller_content(stored: StoredController) -> bytes:
    task, arrays = stored.task, dict[str, Array]()
    fields = dict(vars(task))
    fields["signals"] = [
        signal_as_json(name, each) | {"safe": as_json(each.rest, each.shape)}
        for name, each in task.signals.items()
    ]
    for part in _PROGRAMS:
        fields[part] = {name: to_json(each, arrays) for name, each in fields[part].items()}
    if isinstance(task.scripted, Program):
        fields["scripted"] = to_json(task.scripted, arrays)
    for player, recording in stored.recordings.items():
        arrays |= {f"{player}.{part}": getattr(recording, part) for part in _PLAYED}
        arrays |= {f"{player}.signals.{name}": each for name, each in recording.signals.items()}
    header = {"task": fields, "wiring": stored.wiring, "recordings": list(stored.recordings)}
    return formats.CONTROLLER.as_safetensors(header | {"notes": stored.notes}, arrays)


def load_controller(file: Path) -> StoredController:
    with formats.reading(file, _REMEDY, AttributeError):
        header, arrays = formats.CONTROLLER.read_safetensors(file)
        fields = header["task"]
        fields["signals"] = read_signals(fields["signals"])
        for part in _PROGRAMS:
            fields[part] = {name: from_json(each, arrays) for name, each in fields[part].items()}
        if not isinstance(fields["scripted"], str):
            fields["scripted"] = from_json(fields["scripted"], arrays)
        recordings = {
            player: Recording(
                {name: arrays[f"{player}.signals.{name}"] for name in fields["signals"]},
                *(arrays[f"{player}.{part}"] for part in _PLAYED),
            )
            for player in header["recordings"]
        }
        task = TranslatedTask(**fields)
        _require_consistent(task, recordings.values())
        return StoredController(task, header["wiring"], recordings, header["notes"])


def _require_consistent(task: TranslatedTask, recordings: Iterable[Recording]) -> None:
    """Raise `ValueError` or `KeyError` unless the programs and the episodes fit the signals."""
    for name, program in (*task.functions.items(), *task.first_values.items()):
        ends = {name: program.outputs[name], **program.inputs}
        if any(task.signals[task.signal_of(n)].shape != end.shape for n, end in ends.items()):
            raise ValueError(f'the function of "{name}" does not fit its signals')
    for each in recordings:
        steps, episodes, _ = each.actions.shape
        due = [(values, task.signals[name].size) for name, values in each.signals.items()]
        if each.lengths.max() != steps or any(v.shape != (steps + 1, episodes, n) for v, n in due):
            raise ValueError("its episodes do not fit its signals")
