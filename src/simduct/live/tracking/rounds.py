"""Decides on a batch of events in rounds. A round takes the next event of every key."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simduct.core.values import PREVIOUS, Array, Flags, Floats
from simduct.live.deciding.functions import Signals
from simduct.live.deciding.logic import OutcomeGroup, TaskLogic
from simduct.live.tracking.states import KeyStates
from simduct.live.tracking.tracker import TrackedEvents


class Proposal(NamedTuple):
    """The actions that a policy proposes for a batch, before the sandbox checks them.

    Attributes:
        propensities: Each action's probability; for a random continuous one, its density.
        plain: The actions that the policy takes when it neither explores nor samples.
        drawn: If the policy samples, the network's own values, before any was clipped.
    """

    actions: Array
    propensities: Floats
    plain: Array
    drawn: Array | None = None


@dataclass(frozen=True)
class Decisions:
    """Decisions in the order of their events. Commands are over (action, decision).

    Attributes:
        rows: The indices of their events in the batch.
        ends: For each, the index into `EndConditions.names` of the end that its key has met, or 0.
        ending: Whether its key met that at this very event.
        measured: The signals that the caller asked for, just before each decision.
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
    measured: Signals


def needs_decision(tracked: TrackedEvents, warmup: int) -> Flags:
    """Return which events call for a decision: those of the first stream, after the warmup."""
    return np.asarray((tracked.streams == 0) & (tracked.before >= warmup))


def play_rounds(
    states: KeyStates,
    tracked: TrackedEvents,
    policy: Callable[[Array, Array], Proposal],
    first_id: int,
    measured: Iterable[str] = (),
) -> tuple[Decisions, list[OutcomeGroup]]:
    """Decide on a batch, and return the decisions and the outcomes by their rows of `tracked`.

    Call `states.initialise_new_keys` first. The decisions get the ids from `first_id` on.
    """
    logic, names = states.logic, states.logic.controls.names
    deciding, wanted = tracked.streams == 0, needs_decision(tracked, logic.task.warmup)
    places, count = np.cumsum(wanted) - 1, int(wanted.sum())
    previous, proposed, commands = np.empty((3, len(names), count))
    made = Decisions(
        ids=first_id + np.arange(count),
        rows=np.flatnonzero(wanted),
        observations=np.empty((count, *logic.observer.shape), np.float32),
        previous=previous,
        proposed=proposed,
        commands=commands,
        propensities=np.empty(count),
        refusals=np.empty(count, np.intp),
        significant=np.empty(count, np.bool_),
        ends=np.zeros(count, np.intp),
        ending=np.zeros(count, np.bool_),
        measured={name: np.empty(count) for name in measured},
    )
    kept, happened = np.empty((count, len(logic.initial))), list[OutcomeGroup]()
    for rows in _rounds(tracked):
        if mixed := np.count_nonzero(wanted[rows]) < len(rows):
            happened += states.other_outcomes(tracked, rows[~deciding[rows]])
            if not len(rows := rows[deciding[rows]]):
                continue
        signals, slots = states.signals(tracked, rows), tracked.slots[rows]
        logic.execute(signals)
        observations = states.observe(tracked, rows, signals)
        if mixed and not (ready := wanted[rows]).all():
            states.keep(slots, signals)
            signals = {name: values[ready] for name, values in signals.items()}
            rows, slots, observations = rows[ready], slots[ready], observations[ready]
            if not len(rows):
                continue
        made.observations[own := places[rows]] = observations
        for row, name in enumerate(names):
            previous[row][own] = signals[name]
        if logic.ends and _note_ends(logic, signals, made, own):
            proposal = _propose_for_running(
                logic, policy, observations, made.ids[own], made.ends[own] == 0
            )
        else:
            proposal = policy(observations, made.ids[own])
        made.propensities[own] = proposal.propensities
        proposed[:, own], made.refusals[own] = logic.decide(signals, proposal.actions)
        kept[own] = states.keep(slots, signals)
    if count:
        happened += _complete(states, tracked, made, kept)
    return made, happened


def _note_ends(logic: TaskLogic, signals: Signals, made: Decisions, own: Array) -> bool:
    """Test the end conditions for the decisions `own`, and return whether any key has ended."""
    before = signals.copy()
    logic.ends.test(signals)
    if not logic.ends.any_met(signals):
        return False
    made.ends[own] = ends = logic.ends.met(signals)
    made.ending[own] = ends != logic.ends.met(before)
    return True


def _propose_for_running(
    logic: TaskLogic,
    policy: Callable[[Array, Array], Proposal],
    observations: Array,
    ids: Array,
    running: Flags,
) -> Proposal:
    """Ask the policy only about the keys that are `running`. The others get the safe action."""
    actions = np.zeros((len(ids), *(logic.controls.space.shape or ())))
    propensities = np.ones(len(ids))
    if running.any():
        actions[running], propensities[running], *_ = policy(observations[running], ids[running])
    return Proposal(actions, propensities, actions)


def _complete(
    states: KeyStates, tracked: TrackedEvents, made: Decisions, kept: Floats
) -> list[OutcomeGroup]:
    """Fill in the rest of `made`, and return the outcomes and the rewards at its events.

    No later decision depends on any of this, so it is done once for all rounds.
    """
    logic, names = states.logic, states.logic.controls.names
    after = states.signals(tracked, made.rows, kept)
    previous = dict(zip(names, made.previous.copy(), strict=True))
    before = after | previous
    made.commands[:] = [after[name] for name in names]
    for name, values in made.measured.items():
        values[:] = before[name] if name in logic.memory else tracked.signals[name][made.rows]
    after |= {PREVIOUS + name: previous[name] for name in names}
    made.significant[:] = logic.significant(after)
    found = [*logic.outcomes(logic.deciding, before), *logic.rewards(after)]
    return [each._replace(where=made.rows[each.where]) for each in found]


def _rounds(tracked: TrackedEvents) -> Iterator[Array]:
    """Yield each round's rows. Events of other streams join the round of their key's next one."""
    _, firsts, owners = np.unique(tracked.slots, return_index=True, return_inverse=True)
    numbers = tracked.before - tracked.before[firsts][owners]
    order = np.argsort(numbers, kind="stable")
    bounds = np.flatnonzero(np.diff(numbers[order])) + 1
    for start, end in itertools.pairwise([0, *bounds.tolist(), len(order)]):
        if end > start:
            yield order[start:end]
