"""The compiled passes over events that tell when a feed has frozen.

A *spell* is a stretch of a key's events, at fresh times, in which one field keeps its value. Each
field of each key is compared with its own earlier spells. As in `tracking.scans`, `state` has a row
for each key, which is all NaN at first.
"""

import math

import numba
import numpy as np

from simduct.core.values import Array, Flags, Floats

FEWEST_VALUES = 7  # A field that has held fewer is a constant, a tariff or a set-point.
WIDEST_CODE = 32  # Whole numbers that lie this close together are a flag or a category.
FEWEST_REPEATS = 30
MARGIN = 10  # Times the longest earlier spell.
PAUSE, PAUSE_REPEATS = 7200.0, 1000  # s, and events. A halt in trading is shorter in both.
ALONE = 86_400.0  # s, for a field beside others that still change.
AT_REST = 7 * 86_400.0  # s, for a field at zero or at an extreme: nights and weekends are shorter.
ALIKE = 0.25  # The share by which two spells' lengths may differ and still be a routine.

# A field's columns. HASHES has a bit for the hash of each value that it has held, and FRACTIONAL
# says whether any was no whole number. LONGEST is followed by the longest spell at rest.
VALUE, SINCE, REPEATS, HASHES, FRACTIONAL, LEAST, MOST, FROZEN, LAST_FROZEN, LONGEST = range(10)
FIELD_COLUMNS = 11
_HASH_BITS = 53  # A prime, and as many as a float64 holds exactly.


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def find_frozen(
    slots: Array, times: Floats, values: Floats, seconds: float, state: Floats, at: int
) -> Floats:
    """Find where one stream's fields freeze and where they change again.

    The state's columns are the time of the key's last event, and then each field's columns.

    Args:
        values: Over (field, event).
        seconds: For how long all fields together may stand still; NaN to go by earlier spells.

    Returns:
        Three rows. At each event: the change in the number of its key's frozen fields; and of a
        field that froze there, its index and the seconds for which it has stood still.
    """
    results = np.zeros((3, len(slots)))
    for event in range(len(slots)):
        row, time = state[slots[event]], times[event]
        if math.isnan(row[at]):
            row[at + 1 : at + 1 + len(values) * FIELD_COLUMNS] = 0
        first, fresh, row[at] = math.isnan(row[at]), time > row[at], time
        all_repeats, all_since = math.inf, -math.inf
        for field in range(len(values)):
            own, value = row[at + 1 + field * FIELD_COLUMNS :], values[field, event]
            if first:
                own[LEAST] = own[MOST] = value
            if first or value != own[VALUE]:
                _begin_spell(own, value, time)
            else:
                own[REPEATS] += fresh
            all_repeats, all_since = min(all_repeats, own[REPEATS]), max(all_since, own[SINCE])
        for field in range(len(values)):
            own = row[at + 1 + field * FIELD_COLUMNS :]
            if math.isnan(seconds):
                frozen = _is_unusual(own, time, all_repeats)
            else:
                frozen = time - all_since > seconds
            if frozen and not own[FROZEN]:
                results[1, event], results[2, event] = field, time - own[SINCE]
            results[0, event] += frozen - own[FROZEN]
            own[FROZEN] = frozen
    return results


@numba.njit(cache=True)  # type: ignore[untyped-decorator]
def hold_keys(
    slots: Array, deciding: Flags, changes: Floats, calm: int, state: Floats, at: int
) -> tuple[Flags, Array]:
    """Hold each key from when a field freezes until `calm` decisions after the last one changes.

    The columns are the key's number of frozen fields, and the decisions for which it is still held,
    which is NaN if it is not. Row 0 is that of the shared streams, and holds every key.

    Returns:
        Which events call for a decision that is held; and at each event, 1 if a hold began, 2 if
        that of its key ended, and 4 if the shared one did, added up.
    """
    held, switches = np.zeros(len(slots), np.bool_), np.zeros(len(slots), np.int8)
    for event in range(len(slots)):
        own = state[slots[event]]
        if changes[event]:
            own[at] = changes[event] + (0 if math.isnan(own[at]) else own[at])
            switches[event] = math.isnan(own[at + 1])
            own[at + 1] = calm
        if not deciding[event]:
            continue
        for shared in range(1 + (slots[event] != 0)):
            row = state[0] if shared else own
            if row[at] == 0 and row[at + 1] == 0:
                row[at + 1] = math.nan
                switches[event] += 4 if shared else 2
            elif not math.isnan(row[at + 1]):
                held[event] = True
                row[at + 1] -= row[at] == 0
    return held, switches


@numba.njit(cache=True, inline="always")  # type: ignore[untyped-decorator]
def _is_at_rest(own: Floats) -> int:
    """Return 1 if a field stands at zero or at an extreme, as one does that is off or saturated."""
    return int(own[VALUE] == 0 or not own[LEAST] < own[VALUE] < own[MOST])


@numba.njit(cache=True, inline="always")  # type: ignore[untyped-decorator]
def _begin_spell(own: Floats, value: float, time: float) -> None:
    """Record the spell that ends. A frozen one counts as normal if the last such was as long."""
    length, longest = own[REPEATS], LONGEST + _is_at_rest(own)
    if not own[FROZEN] or abs(length - own[LAST_FROZEN]) <= ALIKE * length:
        own[longest] = max(own[longest], length + 1)
    if own[FROZEN]:
        own[LAST_FROZEN] = length
    own[VALUE], own[SINCE], own[REPEATS] = value, time, 0
    own[LEAST], own[MOST] = min(own[LEAST], value), max(own[MOST], value)
    own[HASHES] = int(own[HASHES]) | 1 << hash(value) % _HASH_BITS
    own[FRACTIONAL] = own[FRACTIONAL] != 0 or value != np.floor(value)


@numba.njit(cache=True, inline="always")  # type: ignore[untyped-decorator]
def _is_measured(own: Floats) -> bool:
    """Return whether a field has varied as a measurement does, and not among a few settings."""
    values = 0
    for bit in range(_HASH_BITS):
        values += int(own[HASHES]) >> bit & 1
    is_code = own[FRACTIONAL] == 0 and own[MOST] - own[LEAST] <= WIDEST_CODE
    return values >= FEWEST_VALUES and not is_code


@numba.njit(cache=True, inline="always")  # type: ignore[untyped-decorator]
def _is_unusual(own: Floats, time: float, all_repeats: float) -> bool:
    """Return whether the present spell is too long, in events and in time, to be normal."""
    at_rest = _is_at_rest(own)
    repeats = max(FEWEST_REPEATS, MARGIN * max(own[LONGEST], own[LONGEST + at_rest]))
    alone = all_repeats < repeats
    if own[REPEATS] < repeats or (alone and own[VALUE] == 0):  # Rain or heating may stop for long.
        return False
    pause = PAUSE if own[REPEATS] < PAUSE_REPEATS else 0.0
    seconds = AT_REST if at_rest else ALONE if alone else pause
    return bool(time - own[SINCE] >= seconds and _is_measured(own))
