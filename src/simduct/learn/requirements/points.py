"""The points at which a policy fails: their file in a run, and episodes that begin at them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from simduct.core.errors import InputError
from simduct.core.verification.cases import one_quantity
from simduct.core.verification.prepared import PreparedTask
from simduct.io import formats
from simduct.io.files import write_atomically
from simduct.kernel.binding import Binding
from simduct.learn.requirements.plan import with_task
from simduct.learn.requirements.ranges import Point
from simduct.learn.requirements.signals import read_value
from simduct.policy.runs import folder_of
from simduct.targets.simulated import SimulatedTarget

FILE = "failures.json"
SHARE = 0.25  # Of the episodes of training, which begin at failing points.
MOST_POINTS = 64  # For each model. The worst are kept.

Failure: TypeAlias = tuple[float, Point]
"""The worst ratio of a value to its limit at a point, and that point."""

_REMEDY = "Delete it, and run `simduct verify` again."


def worst_points(failures: Iterable[Failure]) -> list[Point]:
    """Return the points of the worst failures, each once, with the worst first."""
    return [point for _, point in _worst(failures)]


def save_failures(run: Path, found: Mapping[str, Iterable[Failure]]) -> Path | None:
    """Store in a run's folder what was `found` on each model, and keep what other models found.

    Returns the file, or None if there is none because nothing has ever failed.
    """
    file = folder_of(run) / FILE
    failures = _read(file) | {model: _worst(each) for model, each in found.items()}
    if not (any(failures.values()) or file.exists()):
        return None
    models = {
        model: [{"ratio": ratio, "point": dict(point)} for ratio, point in each]
        for model, each in failures.items()
    }
    write_atomically(file, formats.FAILURES.as_json({"models": models}))
    return file


def read_failing_points(run: Path) -> list[Point]:
    """Return the points at which `simduct verify` saw a run fail on any model, the worst first."""
    stored = _read(folder_of(run) / FILE).values()
    return worst_points(failure for each in stored for failure in each)


def starting_at(
    target: SimulatedTarget, points: Sequence[Point], share: float = SHARE
) -> SimulatedTarget:
    """Return the target with a `share` of its episodes beginning at one of `points`.

    The other episodes, and all other start values, are drawn exactly as before. Which episodes are
    chosen depends only on their seeds. A name that the target's model lacks is left out.
    The result is for making batches: a run records the fingerprints of `target` itself.
    """
    if not 0 <= share <= 1:
        raise InputError(f"The share of episodes must be from 0 to 1, not {share!r}.")
    if not points:
        return target
    binding, values = Binding(target.task, target.chosen), {}
    for name in binding.settable:
        if any(name in point for point in points):
            what, drawn = (
                f'The failing value of "{name}"',
                np.full(binding.slots[name].shape, np.nan),
            )
            each = [
                read_value(binding, what, name, p[name]) if name in p else drawn for p in points
            ]
            values[name] = np.array(each)
    if not values:
        return target
    return with_task(target, PreparedTask.of(target.task, points=values, share=share))


def _worst(failures: Iterable[Failure]) -> list[Failure]:
    distinct: dict[frozenset[tuple[str, str]], Failure] = {}
    for failure in sorted(failures, key=lambda each: -each[0]):
        distinct.setdefault(frozenset(failure[1].items()), failure)
    return [failure for failure in distinct.values() if failure[1]][:MOST_POINTS]


def _read(file: Path) -> dict[str, list[Failure]]:
    if not file.exists():
        return {}
    with formats.reading(file, _REMEDY, AttributeError):
        formats.FAILURES.require(file, content := json.loads(file.read_bytes()))
        return {
            model: [(float(each["ratio"]), _point(file, each["point"])) for each in failures]
            for model, failures in content["models"].items()
        }


def _point(file: Path, stored: Mapping[str, Any]) -> Point:
    for name, value in stored.items():
        one_quantity(f'In {file}, "{name}"', value)
    return {name: str(value) for name, value in stored.items()}
