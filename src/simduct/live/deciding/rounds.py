"""Decides on a batch of events in rounds. Each has one event of every key that has one left."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from simduct.core.values import PREVIOUS, Array, Flags, Floats
from simduct.live.deciding.dealer import Dealer
from simduct.live.deciding.desk import Desk, Happened
from simduct.live.deciding.functions import Signals
from simduct.live.policies.sampling import Move
from simduct.live.tracking.tracker import Tracked


@dataclass(frozen=True)
class Decided:
    """Decisions in the order of their events. Commands are over (action, decision).

    Attributes:
        rows: Their events' places in the batch.
        ends: For each, the index into `EndConditions.names` of the end that its key has met, or 0.
        ending: Whether its key met that at this very event.
        gauged: The signals that were asked for, just before each decision.
    """

    ids: Array
    rows: Array
    observations: Array
    previous: Floats
    proposed: Floats
    commands: Floats
    propensities: Floats
    refusals: Array
    significant: Flags
    ends: Array
    ending: Flags
    gauged: Signals


def calling(tracked: Tracked, warmup: int) -> Flags:
    """The events that call for a decision."""
    return np.asarray((tracked.streams == 0) & (tracked.before >= warmup))


def play_rounds(
    dealer: Dealer,
    tracked: Tracked,
    player: Callable[[Array, Array], Move],
    first_id: int,
    gauged: Iterable[str] = (),
) -> tuple[Decided, list[Happened]]:
    """After the dealer's welcome. The outcomes' places are rows of `tracked`."""
    desk, names = dealer.desk, dealer.desk.controls.names
    deciding, wanted = tracked.streams == 0, calling(tracked, desk.task.warmup)
    places, count = np.cumsum(wanted) - 1, int(wanted.sum())
    previous, proposed, commands = np.empty((3, len(names), count))
    made = Decided(
        ids=first_id + np.arange(count),
        rows=np.flatnonzero(wanted),
        observations=np.empty((count, *desk.observer.shape), np.float32),
        previous=previous,
        proposed=proposed,
        commands=commands,
        propensities=np.empty(count),
        refusals=np.empty(count, np.intp),
        significant=np.empty(count, np.bool_),
        ends=np.zeros(count, np.intp),
        ending=np.zeros(count, np.bool_),
        gauged={name: np.empty(count) for name in gauged},
    )
    kept, happened = np.empty((count, len(desk.fresh))), list[Happened]()
    for rows in _rounds(tracked):
        if mixed := np.count_nonzero(wanted[rows]) < len(rows):
            happened += dealer.hear(tracked, rows[~deciding[rows]])
            if not len(rows := rows[deciding[rows]]):
                continue
        signals, slots = dealer.signals(tracked, rows), tracked.slots[rows]
        desk.execute(signals)
        observations = dealer.look(tracked, rows, signals)
        if mixed and not (ready := wanted[rows]).all():
            dealer.keep(slots, signals)
            signals = {name: values[ready] for name, values in signals.items()}
            rows, slots, observations = rows[ready], slots[ready], observations[ready]
            if not len(rows):
                continue
        made.observations[own := places[rows]] = observations
        for row, name in enumerate(names):
            previous[row][own] = signals[name]
        if desk.ends and _note_ends(desk, signals, made, own):
            move = _move_of_running(desk, player, observations, made.ids[own], made.ends[own] == 0)
        else:
            move = player(observations, made.ids[own])
        made.propensities[own] = move.propensities
        proposed[:, own], made.refusals[own] = desk.decide(signals, move.actions)
        kept[own] = dealer.keep(slots, signals)
    if count:
        happened += _complete(dealer, tracked, made, kept)
    return made, happened


def _note_ends(desk: Desk, signals: Signals, made: Decided, own: Array) -> bool:
    """Test the end conditions for the decisions `own`, and return whether any key has ended."""
    before = signals.copy()
    desk.ends.test(signals)
    if not desk.ends.any_met(signals):
        return False
    made.ends[own] = ends = desk.ends.met(signals)
    made.ending[own] = ends != desk.ends.met(before)
    return True


def _move_of_running(
    desk: Desk,
    player: Callable[[Array, Array], Move],
    observations: Array,
    ids: Array,
    running: Flags,
) -> Move:
    """Ask the player only about the keys that are `running`. The desk overrules the others."""
    actions, propensities = (
        np.zeros((len(ids), *(desk.controls.space.shape or ()))),
        np.ones(len(ids)),
    )
    if running.any():
        actions[running], propensities[running], *_ = player(observations[running], ids[running])
    return Move(actions, propensities, actions)


def _complete(dealer: Dealer, tracked: Tracked, made: Decided, kept: Floats) -> list[Happened]:
    """Fill in the rest of `made`, and return the outcomes and the rewards at its events.

    No later decision depends on any of this, so it is done once for all rounds.
    """
    desk, names = dealer.desk, dealer.desk.controls.names
    after = dealer.signals(tracked, made.rows, kept)
    previous = dict(zip(names, made.previous.copy(), strict=True))
    before = after | previous
    made.commands[:] = [after[name] for name in names]
    for name, values in made.gauged.items():
        values[:] = before[name] if name in desk.memory else tracked.signals[name][made.rows]
    after |= {PREVIOUS + name: previous[name] for name in names}
    made.significant[:] = desk.significant(after)
    found = [*desk.outcomes(desk.deciding, before), *desk.rewards(after)]
    return [each._replace(where=made.rows[each.where]) for each in found]


def _rounds(tracked: Tracked) -> Iterator[Array]:
    """Other events change nothing at the desk, so they join the round of their key's next one."""
    _, firsts, owners = np.unique(tracked.slots, return_index=True, return_inverse=True)
    numbers = tracked.before - tracked.before[firsts][owners]
    order = np.argsort(numbers, kind="stable")
    bounds = np.flatnonzero(np.diff(numbers[order])) + 1
    for start, end in itertools.pairwise([0, *bounds.tolist(), len(order)]):
        if end > start:
            yield order[start:end]
