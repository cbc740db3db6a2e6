"""Searches the first events of a task's data for look-ahead."""

import re
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from simduct.core.errors import SimductError
from simduct.core.values import TIME, Array, Floats
from simduct.live.deciding.functions import BatchFunction, Signals
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.features import Ahead, Category, inputs_of
from simduct.live.definition.task import Task, is_shared, number_fields
from simduct.live.lookahead.series import FEWEST, foreseen_change, shifted_copy
from simduct.live.sources.opening import Data, open_intake
from simduct.live.tracking.tracker import TrackedEvents, Tracker

MIXED, LOOK_AHEAD = "mixed-events", "look-ahead"

_EVENTS = 100_000
_KEYS = 3  # How many keys are tested. Those with the most decisions are chosen.
_FIELDS, _SIGNALS = 16, 64
_STALE = 0.1  # The age of a field's value, as a share of the time over which its change is judged.
# A bar's close predicts these fields of the next bar, and any value its lagged copy, with no leak.
_TRAILING = re.compile(
    r"open|high|low|vwap|twap|prev|lag|yesterday|avg|average|mean|(^|_)([ohl]|vw|min|max)($|_)",
    re.IGNORECASE,
)


def find_look_ahead(logic: TaskLogic, data: Data) -> tuple[dict[str, str], dict[str, str]]:
    """Return the evidence for each finding, and why each skipped check was skipped, by code."""
    task, tracker = logic.task, Tracker(logic)
    batches = _first_batches(task, tracker, data)
    signals = {n: np.concatenate([b.signals[n] for b in batches]) for n in batches[0].signals}
    streams = np.concatenate([batch.streams for batch in batches])
    slots = np.concatenate([batch.slots for batch in batches])
    found = {}
    if evidence := next(_mixing_features(tracker.functions, signals), None):
        found[MIXED] = evidence
    counts = np.bincount(slots[streams == 0], minlength=1)
    busiest = [s for s in np.argsort(-counts)[:_KEYS] if counts[s] > FEWEST + task.warmup + 1]
    if not busiest:
        return found, {LOOK_AHEAD: f"no key has over {FEWEST} decisions in the first events"}
    seen = _seen_signals(task)
    leads = (e for slot in busiest for e in _leads(task, signals, seen, streams, slots == slot))
    if evidence := next(leads, None):
        found[LOOK_AHEAD] = evidence
    return found, {}


def _first_batches(task: Task, tracker: Tracker, data: Data) -> list[TrackedEvents]:
    batches = []
    with closing(open_intake(task, data)) as intake:
        for taken in intake.batches():
            batches.append(tracker.add(taken.events, taken.streams))
            if sum(map(len, batches)) >= _EVENTS:
                break
    return batches


def _mixing_features(calls: dict[str, BatchFunction], signals: Signals) -> Iterator[str]:
    """Describe each function whose value for an event changes with the events beside it."""

    def values(call: BatchFunction, start: int, stop: int) -> Floats:
        part = {name: signals[name][start:stop].copy() for name in {TIME, *call.reads}}
        try:
            return np.asarray(call(part), np.float64)
        except (SimductError, IndexError):
            return np.full(stop - start, np.inf)

    count = min(len(signals[TIME]), 4096)
    singles = np.unique(np.linspace(0, count - 1, 64).astype(int)).tolist()
    for name, call in calls.items():
        whole = values(call, 0, count)
        if not np.array_equal(whole, values(call, 0, count), equal_nan=True):
            continue  # It draws random numbers, which the check of seeds reports.
        rounding = 1e-9 * np.abs(whole[np.isfinite(whole)]).max(initial=0)
        for start, stop in ((0, count // 2), (count // 2, count), *((k, k + 1) for k in singles)):
            part = values(call, start, stop) if stop > start else whole[:0]
            same = np.isclose(part, whole[start:stop], 1e-6, rounding, equal_nan=True)
            if not same.all():
                row = int(same.argmin())
                yield (
                    f'The feature "{name}" is {whole[start + row]:.6g} for one event in a batch of '
                    f"{count:,}, and {part[row]:.6g} for the same event in a batch of "
                    f"{stop - start:,}."
                )
                break


def _seen_signals(task: Task) -> list[str]:
    """Return the signals that are observed or go into an observation, and could leak the future.

    Categories, `Ahead` features and whatever is computed from them are left out.
    """
    inputs = {name: inputs_of(name, feature) for name, feature in task.features.items()}
    exempt: set[str] = set()
    for name, feature in task.features.items():
        if isinstance(feature, Ahead | Category) or inputs[name] & exempt:
            exempt.add(name)
    seen = set(task.observations)
    for name in reversed(inputs):
        seen |= inputs[name] if name in seen else set()
    return [n for n in (*number_fields(task), *task.features) if n in seen - exempt][:_SIGNALS]


def _leads(
    task: Task, signals: Signals, seen: list[str], streams: Array, own: Array
) -> Iterator[str]:
    """Describe each field whose future one of the `seen` signals knows, at one key's decisions."""
    decisions = np.flatnonzero(own & (streams == 0))[task.warmup :]
    for field in [name for name in number_fields(task) if not _TRAILING.search(name)][:_FIELDS]:
        rows = decisions[np.isfinite(signals[field][decisions])]
        names = [n for n in seen if n != field and np.isfinite(signals[n][rows]).any()]
        if len(rows) <= FEWEST or not names:
            continue
        times, target = signals[TIME][rows], signals[field][rows]
        table = np.column_stack([_filled(signals[name][rows]) for name in names])
        # A fresher signal predicts how a stale field will catch up, which is no leak.
        updates = signals[TIME][_updates(task, field, streams, own)]
        age = np.median(times - updates[np.searchsorted(updates, times, "right") - 1])
        shortest = age / _STALE / max(np.median(np.diff(times)), 1e-9)
        if (lead := shifted_copy(target, table)) and lead.steps >= shortest:
            yield (
                f'"{names[lead.column]}" is a copy of what "{field}" will do {lead.steps:,} '
                f"decision{'s' * (lead.steps > 1)} later (correlation {lead.correlation:.2f})."
            )
        elif lead := foreseen_change(target, table, times, shortest):
            span = f"{lead.steps:,} decisions" if lead.steps > 1 else "decision"
            yield (
                f'"{names[lead.column]}" predicts the change of "{field}" over the next {span} '
                f"(correlation {lead.correlation:.2f}), which its own past does not."
            )


def _updates(task: Task, field: str, streams: Array, own: Array) -> Array:
    """Return which events give a field a new value for the key whose events are `own`."""
    updates = np.zeros(len(streams), np.bool_)
    for place, (name, stream) in enumerate(task.streams.items()):
        if field in stream.numbers:
            updates |= (streams == place) & (own | is_shared(task, name))
    return updates


def _filled(values: Floats) -> Floats:
    """Replace each NaN by the value before it, or at the start by the first."""
    finite = np.isfinite(values)
    return values[np.maximum.accumulate(np.where(finite, np.arange(len(values)), finite.argmax()))]
