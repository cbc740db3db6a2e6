"""Decides on a batch of events in rounds. Each has one event of every key that has one left."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from simduct.core.values import PREVIOUS, Floats
from simduct.engine.loop import Array, Flags
from simduct.live.deciding.dealer import Dealer
from simduct.live.deciding.desk import Happened
from simduct.live.deciding.functions import Signals
from simduct.live.policies.sampling import Move
from simduct.live.tracking.tracker import Tracked


@dataclass(frozen=True)
class Decided:
    """Decisions in the order of their events. Commands are over (action, decision).

    Attributes:
        rows: Their events' places in the batch.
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
    desk, task, names = dealer.desk, dealer.desk.task, dealer.desk.controls.names
    deciding = tracked.streams == 0
    places = np.cumsum(wanted := calling(tracked, task.warmup)) - 1
    count = int(wanted.sum())
    previous, proposed, commands = np.empty((3, len(names), count))
    made = Decided(
        first_id + np.arange(count),
        np.flatnonzero(wanted),
        np.empty((count, *desk.observer.shape), np.float32),
        *(previous, proposed, commands, np.empty(count)),
        *(np.empty(count, np.intp), np.empty(count, np.bool_)),
        {n: tracked.signals.get(n, tracked.events.times)[wanted] for n in gauged},
    )
    happened: list[Happened] = []
    kept = made.gauged.keys() & desk.fresh.keys()
    for rows in _rounds(tracked):
        if not (chosen := deciding[rows]).all():
            happened += dealer.hear(tracked, rows[~chosen])
        if not len(rows := rows[chosen]):
            continue
        signals, slots = dealer.signals(tracked, rows), tracked.slots[rows]
        desk.execute(signals)
        observations = dealer.look(tracked, rows, signals)
        if not (ready := wanted[rows]).all():
            dealer.keep(slots, signals)
            signals = {name: values[ready] for name, values in signals.items()}
            rows, slots, observations = rows[ready], slots[ready], observations[ready]
            if not len(rows):
                continue
        happened += (h._replace(where=rows[h.where]) for h in desk.outcomes(desk.deciding, signals))
        made.observations[own := places[rows]] = observations
        for name in kept:
            made.gauged[name][own] = signals[name]
        move = player(observations, made.ids[own])
        made.propensities[own] = move.propensities
        proposed[:, own], made.refusals[own] = desk.decide(signals, move.actions)
        previous[:, own] = [signals[PREVIOUS + name] for name in names]
        commands[:, own] = [signals[name] for name in names]
        made.significant[own] = desk.significant(signals)
        dealer.keep(slots, signals)
    return made, happened


def _rounds(tracked: Tracked) -> Iterator[Array]:
    """Other events change nothing at the desk, so they join the round of their key's next one."""
    _, firsts, owners = np.unique(tracked.slots, return_index=True, return_inverse=True)
    numbers = tracked.before - tracked.before[firsts][owners]
    order = np.argsort(numbers, kind="stable")
    yield from np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
