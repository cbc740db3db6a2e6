"""Reads a recorded CSV file as stretches at the task's period."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from simduct.core.errors import InputError, suggest
from simduct.core.model import Interface
from simduct.core.signal import Signal
from simduct.core.values import TIME, Array, Floats
from simduct.fit.excite import describe
from simduct.fit.recordings import Recordings, Stretch, Unfitted
from simduct.io.tables.sheet import Sheet
from simduct.io.tables.timestamps import elapsed, holds_timestamps
from simduct.io.times.parts import DATE
from simduct.kernel.binding import Binding
from simduct.kernel.names import quantity
from simduct.kernel.state import Indices
from simduct.targets.simulated import SimulatedTarget
from simduct.targets.userfile import NO_MODEL

EPISODE = "episode"

_CLOCKS = (TIME, "timestamp", "t", "datetime", "date")
_NOTHING = Interface(inputs={}, outputs={})
_GAP = 3.5  # Sampling intervals. After a longer one, a new stretch begins.
_SPARSEST = 1.5  # Periods between samples.


def describe_log(
    target: SimulatedTarget, outputs: Sequence[str], inputs: Sequence[str]
) -> Recordings:
    """Return empty recordings that list a log's signals.

    They are the named ones and the actions or, if no outputs are named, those of the model.
    """
    task = target.task
    if not outputs:
        if inputs or NO_MODEL in target.problem.models:
            raise InputError(
                "Say which signals the plant gives with --outputs NAME,... and which it takes "
                "besides the actions with --inputs NAME,..."
            )
        return describe(Binding(task, target.chosen))
    taken = list(
        dict.fromkeys([*inputs, *(() if set(inputs) & set(task.derived) else task.actions)])
    )
    # What the task says of each signal: its unit and its shape.
    declared = {name: quantity(name, task, _NOTHING) for name in (*outputs, *taken)}
    signals = {name: Signal(each.unit, shape=each.shape) for name, each in declared.items()}
    given, takes = ({name: signals[name] for name in part} for part in (outputs, taken))
    Binding(task, Unfitted(Interface(inputs=takes, outputs=given, states=list(given))))
    return Recordings(task.period, given, takes, {}, list(given), ())


def read_log(file: Path, layout: Recordings, headings: Mapping[str, str]) -> Recordings:
    """Read a CSV file whose rows hold the outputs at their time, and the inputs from then on.

    `headings` names the columns that do not go by their signal's name.
    """
    for name in headings:
        if name not in (known := [*layout.signals, TIME, EPISODE]):
            raise InputError(f'--columns names "{name}", which is not read. {suggest(name, known)}')
    columns = {
        name: _elements(headings.get(name, name), signal) for name, signal in layout.signals.items()
    }
    clocks = [headings[TIME]] if TIME in headings else [c for c in _CLOCKS if c not in columns]
    episode = headings.get(EPISODE, EPISODE)
    elements = [each for part in columns.values() for each in part]
    sheet = Sheet(file, [*clocks, episode, *elements], spare=[DATE])
    taken = {c.heading for each in elements for c in sheet.columns(each)}
    taken.discard(headings.get(TIME, ""))
    clock = next((n for n in clocks if {c.heading for c in sheet.columns(n)} - taken), None)
    if clock is None:
        raise InputError(f"{sheet.lacks(clocks[0])} Name the times with --columns time=HEADING.")
    times = _times(sheet, clock)
    signals = {
        name: np.column_stack(
            [sheet.numbers(sheet.column(each), layout.signals[name].unit) for each in part]
        )
        for name, part in columns.items()
    }
    for name, values in signals.items():
        if not np.isfinite(values).any():
            raise InputError(f'In {file}, the column of "{name}" has no numbers.')
    whole = np.isfinite(np.column_stack([times, *signals.values()])).all(axis=1)
    labelled = sheet.columns(episode) or EPISODE in headings
    cells = sheet.cells(sheet.column(episode)) if labelled else [""] * len(times)
    labels = np.array([" ".join(cell.split()) for cell in cells])
    rows = _by_episode(np.flatnonzero(whole), labels)
    if (np.diff(times[rows]) < 0).sum() > len(rows) / 2:  # The newest comes first.
        rows = rows[::-1]
    stretches = [
        _resampled(times[part], {n: values[part] for n, values in signals.items()}, layout)
        for part in _parts(file, rows, times, labels, layout.period)
    ]
    if not (kept := [stretch for stretch in stretches if len(stretch)]):
        raise InputError(
            f"No recording in {file} lasts one period of {layout.period:g} s. If its time is not "
            'in seconds, give the unit, as in "time [day]".'
        )
    return dataclasses.replace(layout, states=list(layout.outputs), stretches=kept)


def _elements(heading: str, signal: Signal) -> list[str]:
    """Return a signal's column headings: one for each element of an array, as "position_0"."""
    return ["_".join([heading, *map(str, place)]) for place in np.ndindex(signal.shape)]


def _times(sheet: Sheet, name: str) -> Floats:
    """Return a column of numbers or timestamps in seconds."""
    column = sheet.column(name)
    if not holds_timestamps(sheet, column):
        return sheet.numbers(column, "s")
    try:
        return elapsed(sheet, column)
    except InputError:
        # Only the steps count, and a leap or a step back merely begins a new recording. So the
        # clock is read as it stands, and the day is first if that keeps the times closer together.
        readings = []
        for day_first in (False, True):
            with contextlib.suppress(InputError):
                readings.append(elapsed(sheet, column, day_first=day_first, as_shown=True))
        if not readings:
            raise
        return min(readings, key=lambda times: float(np.nanstd(times)))


def _by_episode(rows: Indices, labels: Array) -> Indices:
    """Group the rows by episode, if episodes that ran side by side take turns in the file."""
    if (labels[rows][1:] != labels[rows][:-1]).sum() <= len(rows) / 2:
        return rows
    _, first, label = np.unique(labels[rows], return_index=True, return_inverse=True)
    return rows[np.argsort(first[label], kind="stable")]


def _parts(
    file: Path, rows: Indices, times: Floats, labels: Array, period: float
) -> Iterator[Indices]:
    """Yield the rows of each unbroken recording. Of two rows with one time, the later is kept."""
    steps, other = np.diff(times[rows]), labels[rows][1:] != labels[rows][:-1]
    within = steps[~other]
    mixed = " If recordings take turns in it, name their labels with --columns episode=HEADING."
    mixed *= bool((within <= 0).any() and not other.any())
    if (within > 0).sum() <= len(within) / 2:
        raise InputError(
            f"In {file}, the time does not advance from one complete row to the next. "
            f"Save it with more digits, and with all signals in each row.{mixed}"
        )
    usual = float(np.median(within[within > 0]))
    if usual > _SPARSEST * period:
        raise InputError(
            f"{file} has a sample every {usual:g} s, but the task's period is {period:g} s. "
            f'Record faster, or give the time its unit, as in "time [ms]".{mixed}'
        )
    breaks = other | (steps < 0) | (steps > max(_GAP * usual, period))
    for part in np.split(rows, np.flatnonzero(breaks) + 1):
        yield part[np.append(np.diff(times[part]) > 0, True)]


def _resampled(times: Floats, signals: Mapping[str, Floats], layout: Recordings) -> Stretch:
    """Resample to the period: interpolate the outputs, and average the inputs."""
    times = (times - times[0]) / layout.period
    # Times are rounded, and a clock jitters: if there is a sample for each period, take it as is.
    if np.abs(times - np.arange(len(times))).max() < 0.25:
        times = np.arange(len(times), dtype=np.float64)
    grid = np.arange(int(times[-1] + 1e-6) + 1)

    def at_grid(values: Floats) -> Floats:
        return np.column_stack([np.interp(grid, times, column) for column in values.T])

    rows = {}
    for name, values in signals.items():
        if name in layout.outputs:
            rows[name] = at_grid(values)
        else:
            moved = np.cumsum((values[:-1] - values[0]) * np.diff(times)[:, None], axis=0)
            means = np.diff(at_grid(np.vstack([0 * values[:1], moved])), axis=0)
            rows[name] = values[0] + np.vstack([means[:1] if len(means) else 0 * values[:1], means])
    return Stretch({n: each.reshape(-1, *layout.signals[n].shape) for n, each in rows.items()})
