"""Tracks which of a live task's events a policy, or anything it descends from, was trained on.

The record is one time for each kind of events, and everything before it counts as seen. That holds
for every key, because keys are correlated, and for events of any age, because a policy that knows
what came later has hindsight.
"""

import math
from collections.abc import Mapping
from typing import TypeAlias

from simduct.data.store import find_dataset

SEEN_UNTIL = "seen_until"  # Its key in the files that keep it.
UNKNOWN = "unknown"  # The kind of events that stands for an ancestor which kept no record.

Seen: TypeAlias = Mapping[str, float]
"""By the kind of events, the time from which they are new. It is empty if nothing is known."""


def latest(*ancestors: Seen) -> dict[str, float]:
    """Return what a descendant of all the `ancestors` has seen.

    The result is empty if they all are, as for every task that is not live.
    """
    merged: dict[str, float] = {}
    for seen in ancestors if any(ancestors) else ():
        for kind, end in (seen or {UNKNOWN: 0.0}).items():
            merged[kind] = max(end, merged.get(kind, end))
    return merged


def is_known(seen: Seen) -> bool:
    """Return whether every ancestor has recorded what it saw."""
    return bool(seen) and UNKNOWN not in seen


def new_from(seen: Seen, events: str) -> float:
    """Return the time from which events of this kind are new."""
    return seen.get(events, -math.inf)


def seen_by_dataset(dataset_id: str) -> dict[str, float]:
    """Return what is in all recordings of a dataset, and what the policies that played had seen."""
    sources = find_dataset(dataset_id).sources.values()
    return latest(*(source.settings.get(SEEN_UNTIL, {}) for source in sources))
