"""Describes, as JSON, the parts of a live task that give its stored numbers their meaning."""

from collections.abc import Mapping
from typing import Any

from simduct.core.signal import Signal
from simduct.live.definition.features import Feature
from simduct.live.definition.task import Task, memory_of
from simduct.policy.wiring import SAFE_COMMANDS, as_json


def layout_of(task: Task) -> dict[str, Any]:
    """Return what must not change for a ledger to go on. The task's functions may change."""
    return {
        "streams": [
            {"name": name, "key": each.key, "numbers": [*each.numbers]}
            for name, each in task.streams.items()
        ],
        "features": [
            {"name": name, **_described(feature)} for name, feature in task.features.items()
        ],
        **_spaces(task),
        "memory": [*memory_of(task)],
        "waits": {"wait": task.wait, "most_waiting": task.most_waiting},
    }


def signal_limits(task: Task) -> dict[str, Any]:
    """Return what a run or a dataset keeps of the task's observations and actions."""
    safe = {name: float(signal.rest[0]) for name, signal in task.actions.items()}
    return _spaces(task) | {SAFE_COMMANDS: safe}


def _spaces(task: Task) -> dict[str, Any]:
    return {
        "window": task.window and int(task.window),
        "observations": _limits(task.observations),
        "actions": _limits(task.actions),
    }


def _described(feature: object) -> dict[str, Any]:
    """Return a feature's kind and arguments. A function may change, so it is not described."""
    if not isinstance(feature, Feature):
        return {"kind": "function"}
    return {"kind": type(feature).__name__, **vars(feature)}


def _limits(signals: Mapping[str, Signal]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "unit": signal.unit,
            **{end: as_json(signal.flat(end), ()) for end in ("low", "high")},
            "scaled": bool(signal.scaled),
            "levels": signal.levels and [*signal.levels],
        }
        for name, signal in signals.items()
    ]
