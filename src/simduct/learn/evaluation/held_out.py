"""Chooses the period on which policies of a live task are scored, and says which it is."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from simduct.core.errors import InputError
from simduct.io.times.text import as_text
from simduct.policy.seen import Seen, is_known, latest, new_from
from simduct.targets.period import ScoredPeriod
from simduct.targets.target import Target


class NothingUnseenError(InputError):
    """No period is left that the policies have not seen."""


def on_unseen_events(target: Target, seen: Sequence[Seen], *, allow_seen: bool = False) -> Target:
    """Return the target with its `scored` period: from its split on, less what any policy has seen.

    A target that is no live task is returned as it is. The result is for scoring and not for
    training, as its split may have moved.

    Args:
        seen: What each of the policies has seen.
        allow_seen: Keep the period from the split on, and only mark it if it is not held out.
    """
    all_seen = latest(*seen)
    if not (found := target.held_out_period({} if allow_seen else all_seen)):
        return target
    target, period = found
    until = new_from(all_seen, period.events)
    overlaps = period.start < until
    if overlaps and not allow_seen:
        raise NothingUnseenError(_refusal(target, period, until))
    held_out = False if overlaps else True if all(map(is_known, seen)) else None
    period = dataclasses.replace(
        period, held_out=held_out, seen_until=until if math.isfinite(until) else None
    )
    return dataclasses.replace(target, scored=period)


def for_showing(target: Target, seen: Sequence[Seen]) -> Target:
    """Return the target for a film: on unseen events if there are any, and else marked as seen."""
    try:
        return on_unseen_events(target, seen)
    except NothingUnseenError:
        return on_unseen_events(target, seen, allow_seen=True)


def description(period: Mapping[str, Any]) -> str:
    """Return a sentence that names a period, given as JSON, and calls it held-out only if it is."""
    kind = "generated events, of which none is real" if period["generated"] else "the data"
    span = f"{as_text(period['start'])} to {as_text(period['end'])}"
    if period["held_out"]:
        return f"The episodes are from the held-out end of {kind}: {span}."
    if period["held_out"] is None:
        return (
            f"The episodes are from the end of {kind}: {span}. They may be in-sample, as a policy "
            "descends from a dataset, search or file that does not say which events it has seen."
        )
    return (
        f"The episodes are in-sample, from {kind}: {span}. A policy has learned from events up to "
        f"{as_text(period['seen_until'])}, so this does not tell how it does on new ones."
    )


def _refusal(target: Target, period: ScoredPeriod, until: float) -> str:
    remedy = target.how_to_get_later_events(period, until)
    return (
        f"No unseen episode is left: events up to {as_text(until)} have been learned from, "
        "directly or through an earlier run, a dataset or a search, and the period to be scored "
        f"is {as_text(period.start)} to {as_text(period.end)}. {remedy}. "
        "`simduct eval --allow-seen` gives an in-sample score."
    )
