"""Finds up to which time a ledger's policies, and those that learn from it, have seen events."""

import json
import math

from simduct.live.ledger.store import Ledger
from simduct.policy.seen import SEEN_UNTIL, Seen, latest


def seen_by_incumbents(ledger: Ledger) -> dict[str, Seen]:
    """Return, by its version, what each trained policy that has been the incumbent had seen."""
    rows = ledger.select(
        "SELECT version, record FROM policies WHERE version IN "
        "(SELECT policy FROM journal WHERE event IN ('appointment', 'promotion'))"
    )
    return {version: json.loads(record).get(SEEN_UNTIL, {}) for version, record in rows}


def seen_by_learners(ledger: Ledger) -> dict[str, float]:
    """Return the ledger's own events, and all that the policies which decided on them had seen."""
    if not (progress := ledger.progress()).decisions:
        return {}
    own = {ledger.kind_of_events(): math.nextafter(progress.clock, math.inf)}
    return latest(own, *seen_by_incumbents(ledger).values())
