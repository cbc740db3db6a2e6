"""Plays a candidate beside the incumbent. None of its actions is carried out."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Array, Flags, Floats
from simduct.live.deciding.logic import OutcomeGroup, TaskLogic
from simduct.live.ledger.store import Ledger, Row
from simduct.live.policies.calling import Exploration, PolicyCaller
from simduct.live.policies.deadline import NoAction
from simduct.live.policies.deployment import Snapshot
from simduct.live.tracking.rounds import Decisions, play_rounds
from simduct.live.tracking.states import KeyStates
from simduct.live.tracking.tracker import TrackedEvents

Played = tuple[Decisions, Sequence[OutcomeGroup]]


def needs_logged_rewards(logic: TaskLogic, varied: bool) -> bool:
    """Return whether a candidate can be evaluated only by logged rewards. Raise if not at all.

    An outcome from outside is what the world did about the real action, and so is the lack of one
    that brings the default reward. On paper, they would be the same for any candidate.
    """
    outside = [name for name, own in zip(logic.kinds, logic.known_on_paper, strict=True) if not own]
    if not (outside or logic.task.default_reward):
        return False
    if not logic.controls.levels:
        why = (
            f'the outcome "{outside[0]}" reads neither the paper executor\'s memory nor, on the '
            "stream that is decided on, an action"
            if outside
            else "its default_reward is not known on paper"
        )
        raise InputError(
            f"No candidate can be judged on this task: {why}; and logged rewards can judge only "
            "discrete actions. Work every reward out with paper=live.Paper(...), or give its "
            "actions levels."
        )
    if not varied:
        raise InputError(
            "This task's outcomes come from outside, so a candidate is judged by the rewards of "
            "the incumbent's random actions. Add --explore 0.1."
        )
    return True


class Shadow:
    """A candidate on trial, which gets the incumbent's events.

    On paper, it has an account of its own. If it is evaluated by `logged` rewards, it only says
    which actions it would take.
    """

    def __init__(
        self,
        states: KeyStates,
        snapshot: Snapshot,
        exploration: Exploration,
        stall: float,
        logged: bool,
    ) -> None:
        self._states, self._logic, self._logged = states, states.logic, logged
        exploration = replace(exploration, explore=0.0, sampling=False) if logged else exploration
        self.caller = PolicyCaller(states.logic, snapshot, exploration, stall)
        self.costs = [] if logged else [*snapshot.budgets]
        self._logic.require_signals(self.costs)

    def play(self, tracked: TrackedEvents, first: int, trial: int) -> None:
        """Decide on a batch on paper. Call it before the incumbent decides on that batch."""
        if not self._logged:
            with self._states.forked(tracked, trial) as states:
                self._own: Played = play_rounds(states, tracked, self.caller, first, self.costs)

    def rows(
        self, ledger: Ledger, tracked: TrackedEvents, real: Played, safe: Flags, plain: Array
    ) -> list[Row]:
        """Return the batch's rows of the table `shadows`, without the column `trial`.

        There are none for the time in which the safe policy decides.

        Args:
            real: What the incumbent has played.
            safe: Whether the safe policy decided before the batch, and then at each decision.
            plain: The incumbent's actions without exploration.
        """
        made, times, count = real[0], tracked.events.times, len(tracked)
        if self._logged and not len(made.ids):
            return []
        table = np.full((count, 7), None, object)
        table[:, 0], table[made.rows, 1] = times, made.ids.tolist()
        wanted = np.isin(np.arange(count), made.rows)
        if self._logged:
            commands = self._commands(made, plain)
        else:
            commands = [self._own[0].commands, made.commands]
            rewards = np.array([self._arriving(count, *each) for each in (self._own, real)])
            table[:, 4:6], wanted = rewards.T, wanted | rewards.any(axis=0)
        table[made.rows, 2], table[made.rows, 3] = map(ledger.stored, commands)
        if self.costs:
            spent = [[each.measured[name] for name in self.costs] for each in (self._own[0], made)]
            costs = np.nan_to_num(spent).transpose(2, 0, 1).tolist()
            table[made.rows, 6] = [*map(json.dumps, costs)]
        wanted &= ~safe[np.searchsorted(made.rows, np.arange(count), "right")]
        return list(table[wanted].tolist())

    def _commands(self, made: Decisions, plain: Array) -> list[Floats]:
        """Return the candidate's and the incumbent's commands, as `decisions` would store them."""
        controls, count = self._logic.controls, len(made.ids)
        own, inside = controls.commands(
            self.caller(made.observations.copy(), made.ids).plain, count
        )
        if not inside.all():
            raise NoAction("it chose an action that the task does not have")
        theirs, inside = controls.commands(plain, count)
        return [own, np.where(inside.all(axis=0), theirs, controls.safe)]

    def _arriving(self, count: int, made: Decisions, happened: Sequence[OutcomeGroup]) -> Floats:
        """Return the reward that arrives at each of the batch's events, less the penalties."""
        rewards = np.zeros(count)
        rewards[made.rows] -= self._logic.penalties(made.refusals)
        for each in happened:
            np.add.at(rewards, each.where, each.rewards)
        return rewards
