"""Loads the policies that a user names, and calls them with exploration and a deadline."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from simduct.core.errors import InputError, require_count
from simduct.core.formula import is_sequence, name_of
from simduct.core.values import TIME, Array, Flags
from simduct.envs.episodes import Play
from simduct.kernel.draws import uniform_array
from simduct.live.deciding.functions import BatchFunction
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.layout import signal_limits
from simduct.live.ledger.store import SAFE
from simduct.live.policies.deadline import NoAction, WithDeadline
from simduct.live.policies.deployment import BUILT_IN, RANDOM, SCRIPTED, Snapshot
from simduct.live.policies.sampling import sample
from simduct.live.tracking.rounds import Proposal
from simduct.policy.corrected import CorrectedPolicy
from simduct.policy.policy import Policy
from simduct.policy.runs import folder_of, load_policy, read_record, trained_wiring
from simduct.policy.seen import SEEN_UNTIL
from simduct.targets.changes import differences

PolicyChoice = str | os.PathLike[str] | Callable[[Array], Array] | None


def scripted(logic: TaskLogic) -> Play:
    """Return the task's scripted policy as a function from observations to actions.

    It sees what a learned policy sees, and its commands pass through the sandbox too.
    """
    if not logic.task.scripted:
        raise InputError("This task has no scripted policy. Give --policy a run, or random.")
    call = BatchFunction("The scripted policy", logic.task.scripted, logic.task.observations)
    names = logic.controls.names

    def play(observations: Array) -> Array:
        signals = logic.observer.physical(observations, call.reads)
        signals[TIME] = np.empty(len(observations))  # Only its length is read.
        result = call.raw(signals)
        if len(names) > 1 and not (is_sequence(result) and len(result) == len(names)):
            raise call.misuse(f"must return {len(names)} commands ({', '.join(names)})")
        commands = result if len(names) > 1 else [result]
        return logic.controls.actions([call.column(each, signals) for each in commands])

    return play


def snapshot_of(logic: TaskLogic, choice: PolicyChoice) -> Snapshot:
    """Load the policy that a user has named, and raise unless it fits the task."""
    if choice is None or choice in BUILT_IN:
        return Snapshot(str(choice or SCRIPTED))
    if isinstance(choice, Policy):
        name, policy, record = "policy", choice, {}
    elif callable(choice):
        version = name_of(choice)
        return Snapshot(f"{version}()" if version in (*BUILT_IN, SAFE) else version, choice)
    else:
        record = read_record(run := Path(choice).expanduser())
        now = {"live": signal_limits(logic.task)}
        if (then := trained_wiring(run)) and (found := differences(then, now)):
            raise InputError(
                f"{run} was trained with other signals or limits than this task has: {found}. "
                "Its actions would mean something else. Train it on this task."
            )
        name, policy = folder_of(run).resolve().name, load_policy(run)
    if isinstance(policy, CorrectedPolicy):
        raise InputError(
            f"{name} corrects the scripted controller of a simulated task, so a live task cannot "
            "play it. Train a policy on this task."
        )
    theirs = policy.observation_space.shape, policy.action_space
    if theirs != (logic.observer.shape, logic.controls.space):
        raise InputError(
            f"{name} takes observations of the shape {theirs[0]} and acts in {theirs[1]}, but "
            f"this task has {logic.observer.shape} and {logic.controls.space}. Train it on "
            "this task."
        )
    return Snapshot.trained(name, policy, record | {SEEN_UNTIL: dict(policy.seen_until)})


def candidate_of(logic: TaskLogic, choice: PolicyChoice) -> Snapshot:
    """Load a policy as `snapshot_of` does, and raise unless it can be put on trial."""
    snapshot = snapshot_of(logic, choice)
    if isinstance(choice, Policy):
        raise InputError(
            "A loaded policy does not know the budgets of its training, which its trial must hold "
            "it to. Give its run's folder as the shadow."
        )
    if snapshot.version == "<lambda>":
        raise InputError("A ledger knows a function by its name, so a shadow cannot be a lambda.")
    return snapshot


@dataclass(frozen=True)
class Exploration:
    """How a policy's actions are randomised. A draw depends only on the seed and the decision's id.

    Attributes:
        explore: The probability that an action is drawn uniformly from all actions.
        sampling: Whether a trained policy plays with its own noise, as in training.
    """

    seed: int = 0
    explore: float = 0.0
    sampling: bool = False

    def __post_init__(self) -> None:
        require_count("The seed", self.seed, 2**64 - 1, least=0)
        explore = self.explore
        if not (isinstance(explore, int | float | np.number) and 0 <= float(explore) <= 1):
            raise InputError(f"explore is a chance from 0 to 1, not {explore!r}.")

    def explored(self, ids: Array) -> Flags:
        """Return which of these decisions get a uniformly random action."""
        return uniform_array(self.seed, ids, 0) < self.explore


class PolicyCaller:
    """Calls a policy, adds exploration, and works out each action's propensity.

    `stall` is the seconds that a call of the user's own code may take.
    """

    def __init__(
        self,
        logic: TaskLogic,
        snapshot: Snapshot,
        exploration: Exploration,
        stall: float = math.inf,
    ) -> None:
        self.snapshot, self.version = snapshot, snapshot.version
        self._controls, self._log_std = logic.controls, logic.task.preset.log_std
        is_random = self.version == RANDOM
        self._exploration = replace(exploration, explore=1.0) if is_random else exploration
        self._play: Play
        if isinstance(policy := snapshot.policy, Policy):
            # In float32, the last bits of an action would depend on which others share its batch.
            exact = {key: each.astype(np.float64) for key, each in policy.weights.items()}
            self._play = Policy(exact, policy.observation_space, policy.action_space, policy.form)
        elif policy or self.version == SCRIPTED:
            play = policy or scripted(logic)
            self._play = play if stall == math.inf else WithDeadline(play, stall)
        else:
            idle = logic.controls.actions(logic.controls.safe)
            self._play = lambda seen: idle.repeat(len(seen), axis=0)
        self.samples = exploration.sampling and isinstance(policy, Policy)

    def __call__(self, observations: Array, ids: Array) -> Proposal:
        """Return the actions for these decisions. Raises `NoAction` for NaN or a timeout."""
        seed, chance = self._exploration.seed, float(self._exploration.explore)
        if self.samples and isinstance(self._play, Policy):
            proposal = sample(self._play, self._log_std, observations, seed, ids)
            _require_numbers(proposal.actions, proposal.propensities)
            return proposal
        _require_numbers(plain := self._controls.shaped(self._play(observations), len(ids)))
        if not chance:
            return Proposal(plain, np.ones(len(ids)), plain)
        places = 1 + np.arange(len(self._controls.names))[:, None]
        others, uniform_chance = self._controls.uniform_actions(uniform_array(seed, ids, places))
        if self.version == RANDOM:  # To be evaluated on a log, it must not repeat the log's draws.
            draws = uniform_array(seed, ids, places + len(places))
            plain, _ = self._controls.uniform_actions(draws)
        exploring = self._exploration.explored(ids)
        taken = np.where(exploring.reshape(-1, *[1] * (others.ndim - 1)), others, plain)
        if not self._controls.levels:
            return Proposal(taken, np.where(exploring, chance * uniform_chance, 1 - chance), plain)
        own = (taken == plain).reshape(len(ids), -1).all(axis=1)
        return Proposal(taken, chance * uniform_chance + (1 - chance) * own, plain)


def _require_numbers(*arrays: Array) -> None:
    for each in arrays:
        if np.count_nonzero(np.isnan(each)):
            raise NoAction("it returned NaN")
