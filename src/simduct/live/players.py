"""Who decides in the loop, and how likely each of its actions was."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from simduct.core.errors import InputError, require_count
from simduct.core.formula import is_sequence, name_of
from simduct.core.values import TIME, Floats
from simduct.engine.episodes import Play
from simduct.engine.loop import Array
from simduct.learn.policy import Policy
from simduct.learn.runs import folder_of, load_policy, read_record
from simduct.live.chance import uniform
from simduct.live.desk import Desk
from simduct.live.functions import Call
from simduct.live.layout import signal_limits

Choice = str | os.PathLike[str] | Callable[[Array], Array] | None


def scripted(desk: Desk) -> Play:
    """It sees what a learned policy sees, and its commands pass the sandbox as any do."""
    if not desk.task.scripted:
        raise InputError("This task has no scripted policy. Give --policy a run, or random.")
    call = Call("The scripted policy", desk.task.scripted, desk.task.observations)
    names = desk.controls.names

    def play(observations: Array) -> Array:
        signals = desk.sight.physical(observations) | {TIME: np.empty(len(observations))}
        result = call.raw(signals)
        if len(names) > 1 and not (is_sequence(result) and len(result) == len(names)):
            raise call.misuse(f"must return {len(names)} commands ({', '.join(names)})")
        commands = result if len(names) > 1 else [result]
        return desk.controls.actions([call.column(each, signals) for each in commands])

    return play


class Player:
    """With the chance `explore`, an action is drawn evenly from all, by the seed and its id.

    Attributes:
        version: What the ledger says made a decision. A run's has a hash of its weights.
    """

    def __init__(self, desk: Desk, policy: Choice, explore: float, seed: int) -> None:
        if not (isinstance(explore, int | float | np.number) and 0 <= float(explore) <= 1):
            raise InputError(f"explore is a chance from 0 to 1, not {explore!r}.")
        policy = "scripted" if policy is None else policy
        self._controls = controls = desk.controls
        self._seed = require_count("The seed", seed, 2**64 - 1, least=0)
        self._explore = 1.0 if policy == "random" else float(explore)
        self._play: Play
        if policy in ("random", "idle"):
            self.version = str(policy)
            self._play = lambda seen: controls.actions(controls.safe.repeat(len(seen), axis=1))
        elif policy == "scripted":
            self.version, self._play = "scripted", scripted(desk)
        elif isinstance(policy, Policy):
            self.version, self._play = _trained("policy", policy, desk)
        elif callable(policy):
            self.version, self._play = name_of(policy), policy
        else:
            if (read_record(run := Path(policy).expanduser())["wiring"]) not in (
                None,
                {"live": signal_limits(desk.task)},
            ):
                raise InputError(
                    f"{run} was trained with other signals or limits than this task has, so its "
                    "actions would mean something else. Train it on this task."
                )
            self.version, self._play = _trained(
                folder_of(run).resolve().name, load_policy(run), desk
            )

    def __call__(self, observations: Array, ids: Array) -> tuple[Array, Floats]:
        """The actions, and each one's probability; for a random continuous one, its density."""
        actions, chance = np.asarray(self._play(observations)), self._explore
        if not chance:
            return actions, np.ones(len(ids))
        draws = uniform(self._seed, ids, np.arange(1 + len(self._controls.names))[:, None])
        others, evenly = self._controls.spread(draws[1:])
        self._controls.commands(actions, len(ids))  # It refuses a wrong shape.
        exploring = draws[0] < chance
        taken = np.where(exploring.reshape(-1, *[1] * (others.ndim - 1)), others, actions)
        if not self._controls.levels:
            return taken, np.where(exploring, chance * evenly, 1 - chance)
        own = (taken == actions).reshape(len(ids), -1).all(axis=1)
        return taken, chance * evenly + (1 - chance) * own


def _trained(name: str, policy: Policy, desk: Desk) -> tuple[str, Play]:
    theirs = policy.observation_space.shape, policy.action_space
    if theirs != (desk.sight.shape, desk.controls.space):
        raise InputError(
            f"{name} takes observations of the shape {theirs[0]} and acts in {theirs[1]}, but "
            f"this task has {desk.sight.shape} and {desk.controls.space}. Train it on this task."
        )
    digest = hashlib.sha256(b"".join(each.tobytes() for _, each in sorted(policy.weights.items())))
    # In float32, the last bits of an action would depend on which others share its batch.
    exact = {key: each.astype(np.float64) for key, each in policy.weights.items()}
    play = Policy(exact, policy.observation_space, policy.action_space, policy.form)
    return f"{name}@{digest.hexdigest()[:12]}", play
