"""Settles a test case on a model: its length, its start values and the course of what it drives."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Floats, whole_steps
from simduct.core.verification.cases import Case, Profile, Step, seconds
from simduct.kernel.binding import Binding
from simduct.learn.requirements.signals import (
    in_task_unit,
    read_value,
    scalar_slot,
    settable_slot,
    written_time,
)

LONGEST_CASE = 100_000  # Periods.
SHORTEST_RESPONSE = 10  # Periods.

_ROUNDING = 1e-6  # Periods. A profile's time that is this close to a period's end is at that end.


@dataclass(frozen=True)
class Response:
    """The samples from a step to the next, or to the end. Sample k is taken after k periods.

    Attributes:
        stepped: The signals that jump at the sample `first`, with those computed from them.
        is_start: Whether nothing is driven, so that this is the response to the start values.
    """

    first: int
    stop: int
    stepped: frozenset[str] = frozenset()
    is_start: bool = False


@dataclass(frozen=True)
class BoundCase:
    """A case on a model, with all values in the task's units.

    Attributes:
        length: The number of periods.
        start: The first value of each signal that the case names.
        courses: For each signal that it drives, the value at each sample.
    """

    name: str
    length: int
    start: Mapping[str, Floats]
    courses: Mapping[str, Floats]
    responses: list[Response]


def bind_case(binding: Binding, name: str, case: Case) -> BoundCase:
    """Return what a case means on a model, or raise for a wrong name, unit or time."""
    period, label = binding.task.period, f'The case "{name}"'
    length, start, courses = _length(binding, name, case), {}, {}
    jumps: dict[int, list[str]] = {}
    for signal, given in case.start.items():
        settable_slot(binding, label, signal)
        what = f'In the case "{name}", "{signal}"'
        if not isinstance(given, Step | Profile):
            start[signal] = read_value(binding, what, signal, given)
            continue
        _require_drivable(binding, label, signal)
        if isinstance(given, Profile):
            values = in_task_unit(binding, what, signal, np.array(given.values, float), given.unit)
            courses[signal] = _sampled(given, values, length, period)
        else:
            before, after = (
                read_value(binding, what, signal, v) for v in (given.before, given.after)
            )
            if before == after:
                raise InputError(f"{what} steps to the value that it has already. Change one.")
            timing = f'In the case "{name}", the time of the step of "{signal}"'
            periods = _jump_periods(timing, given, length, period)
            courses[signal] = np.full(length + 1, before)
            courses[signal][periods[0] : periods[1] if len(periods) > 1 else None] = after
            for each in periods:
                jumps.setdefault(each, []).append(signal)
        start[signal] = np.array(courses[signal][0])

    profiles = [each for each in case.start.values() if isinstance(each, Profile)]
    firsts = sorted(jumps) or [min((int(_periods(p, period)[0]) for p in profiles), default=0)]
    if (shortest := np.diff([*firsts, length]).min()) < SHORTEST_RESPONSE:
        raise InputError(
            f"{label} leaves a response only {max(shortest, 0)} periods, and it takes "
            f"{SHORTEST_RESPONSE} to judge one. Give it a longer duration, or move its steps apart."
        )
    responses = []
    for first, stop in itertools.pairwise([*firsts, length + 1]):
        stepped = jumps.get(first, [])
        moved = frozenset([*stepped, *binding.affected_by(stepped, after_step=True)])
        responses.append(Response(first, stop, moved, is_start=not courses))
    return BoundCase(name, length, start, courses, responses)


def _length(binding: Binding, name: str, case: Case) -> int:
    what, period = f'The duration of the case "{name}"', binding.task.period
    ends = [_periods(each, period)[-1] for each in case.start.values() if isinstance(each, Profile)]
    if case.duration is not None:
        duration = seconds(what, case.duration)
    elif ends or binding.task.horizon:
        duration = period * max(ends or [binding.task.horizon])
    else:
        raise InputError(f'The task has no horizon, so give the case "{name}" a duration.')
    return whole_steps(what, duration, "periods", period, LONGEST_CASE)


def _require_drivable(binding: Binding, label: str, name: str) -> None:
    interface, task = binding.interface, binding.task
    is_free = name in interface.inputs or name not in interface.signals
    if not is_free or name in task.actions or name in task.derived:
        raise InputError(
            f'{label} changes "{name}" during the episode, which only works for a target, or for '
            "an input of the model that nothing else drives. Give it one value, or make it such "
            "an input."
        )
    scalar_slot(binding, label, name)


def _jump_periods(what: str, step: Step, length: int, period: float) -> list[int]:
    times = [seconds(what, each) for each in (step.at, step.until) if each is not None]
    if times[-1] > (length - 0.5) * period:
        raise InputError(
            f"{what} ({written_time(times[-1])}) is not before the end "
            f"({written_time(length * period)}). Move the step, or give the case a longer duration."
        )
    return [whole_steps(what, each, "periods", period, length) for each in times]


def _periods(profile: Profile, period: float) -> Floats:
    """Return for each time of a profile the first sample that is not before it."""
    return np.ceil(np.array(profile.times, np.float64) / period - _ROUNDING).astype(np.float64)


def _sampled(profile: Profile, values: Floats, length: int, period: float) -> Floats:
    samples = np.arange(length + 1)
    if not profile.hold:
        return np.asarray(np.interp(samples * period, np.array(profile.times, float), values))
    rows = np.searchsorted(_periods(profile, period), samples, side="right") - 1
    return np.asarray(values[np.maximum(rows, 0)])
