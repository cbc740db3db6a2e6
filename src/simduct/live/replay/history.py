"""Computes the features of all events once, and lays them out key by key for a replay."""

import functools
from collections import Counter
from contextlib import closing

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.values import TIME, Array
from simduct.live.deciding.functions import Signals
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.task import is_shared
from simduct.live.sources.intake.reader_queue import SetAside
from simduct.live.sources.opening import Data, open_intake, place_in, sources_of, zone_of
from simduct.live.tracking.tracker import TrackedEvents, Tracker

MOST_BYTES = 8 << 30


class ReplayHistory:
    """All events to decide on, with their signals. A key's rows are together, in time order.

    Attributes:
        lives: For each row, the number of its key's *life*, which lasts until the key is forgotten.
        before: How many rows of the same life come before it.
        others: The signals at the outcomes of the other streams, in the same order.
        first_other: For each row, the first of those that comes after it.
        plays_last: Whether a life's last row is decided on too. That needs a task whose decisions
            have rewards of their own; otherwise only a next event could tell what it was worth.
        end: The time of the last event, of any stream.
        zone: The time zone of dates that say where in the history to split or start.
        first_seen: For each row, where its window begins in `seen`.
    """

    def __init__(self, logic: TaskLogic, data: Data, seed: int) -> None:
        batches, self.aside, zone = _track(logic, data, seed)
        self.logic, self.zone = logic, zone_of(logic.task, data) or zone
        streams, lives, before, keys = (
            np.concatenate([getattr(batch, name) for batch in batches] or [np.zeros(0, np.intp)])
            for name in ("streams", "slots", "before", "keys")
        )
        order = np.argsort(lives, kind="stable")
        if not len(rows := order[deciding := streams[order] == 0]):
            raise InputError(f'The stream "{logic.deciding}" has no event that can be used.')
        outcome_streams = [
            place
            for place, name in enumerate(logic.task.streams)
            if place and name in logic.outcome_streams and not is_shared(logic.task, name)
        ]
        others = order[is_outcome := np.isin(streams[order], outcome_streams)]
        self.lives, self.before, self.keys = lives[rows], before[rows], keys[rows]
        self.first_other, self.other_streams = np.cumsum(is_outcome)[deciding], streams[others]
        self.other_lives, self.plays_last = lives[others], bool(logic.immediate)
        self.end = max(float(batch.events.times[-1]) for batch in batches if len(batch))
        self.signals: Signals = {}
        self.others: Signals = {}
        for name in batches[0].signals:
            values = np.concatenate([batch.signals[name] for batch in batches])
            self.signals[name], self.others[name] = values[rows], values[others]
        self.times, self.other_times = self.signals[TIME], self.others[TIME]
        names = np.concatenate([b.events.text(logic.task.business_id) for b in batches])
        self.business_ids, self.other_business_ids = names[rows], names[others]
        self._lay_out(np.concatenate([batch.seen for batch in batches])[rows], logic.observer.depth)

    def _lay_out(self, seen: Array, depth: int) -> None:
        """Store the observed rows, with zeros before each life so that windows are contiguous."""
        gaps = np.cumsum(self.before == 0) * (depth - 1)
        width, ends = seen.shape[1], np.arange(len(seen)) + gaps
        _require_room((ends[-1] + 1) * seen[0].nbytes)
        self.seen = np.zeros((ends[-1] + 1, width), np.float32)
        self.seen[ends], self.first_seen = seen, ends - (depth - 1)


def _track(
    logic: TaskLogic, data: Data, seed: int
) -> tuple[list[TrackedEvents], Counter[str], str | None]:
    """Compute all batches' features. No slot is freed here, so a slot identifies a key's life."""
    tracker, batches, size = Tracker(logic), [], 0
    aside, first = Counter[str](), list[SetAside]()
    with closing(open_intake(logic.task, data, seed)) as intake:
        for taken in intake.batches():
            aside.update(each.cause for each in taken.aside)
            first = first or taken.aside[:1]
            batches.append(batch := tracker.add(taken.events, taken.streams))
            _require_room(
                size := size + batch.seen.nbytes + 16 * len(batch) * (len(batch.signals) + 4)
            )
    for each in first:
        source = sources_of(logic.task, data).get(each.stream)
        generated = f'row {each.place} of the generated "{each.stream}"'
        _warn_once(
            ", ".join(f"{count:,} {cause}" for cause, count in aside.items()),
            place_in(source, each.place) if source else generated,
            each.reason.rstrip("."),
        )
    return batches, aside, intake.zone


@functools.lru_cache
def _warn_once(*parts: str) -> None:
    """Warn only once, as a command replays its data to train, to validate and to evaluate."""
    log.warning("simduct: the replay leaves out events: %s. The first is at %s: %s.", *parts)


def _require_room(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"A replay of this data would need over {MOST_BYTES >> 30} GiB. Cut it.")
