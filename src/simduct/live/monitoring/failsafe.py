"""Declares when the safe policy takes over from the incumbent, and when it hands back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simduct.core.errors import InputError, require_count
from simduct.live.policies.calling import PolicyChoice
from simduct.live.policies.deployment import RANDOM


@dataclass(frozen=True, eq=False, kw_only=True)
class Failsafe:
    """The limits beyond which the loop stops trusting its policy. `math.inf` turns one off.

    Args:
        policy: The safe policy, which decides during an alarm. "idle" gives the safe commands.
        drift: Multiplies how far observations and rewards may stray from those of training.
        stale: The seconds that the stream that is decided on may go without an event; or those of
            each stream by name. By default, ten times the longest gap that a run was trained on.
        frozen: The seconds for which all numbers of a key's events may stay the same, in every
            stream; or those of each stream by name. By default a field's own past sets its limit.
        stall: The seconds that a scripted policy or a function may take for an answer.
        calm: The incumbent comes back after so many decisions without an alarm.
    """

    policy: PolicyChoice = "idle"
    drift: float = 1.0
    stale: float | Mapping[str, float] | None = None
    frozen: float | Mapping[str, float] | None = None
    stall: float = 10.0
    calm: int = 100

    def __post_init__(self) -> None:
        if self.policy == RANDOM:
            raise InputError("The safe policy cannot be random. Give idle, scripted or a run.")
        require_count("calm", self.calm, 10**9)
        limits = [
            (name, each)
            for name, given in (("stale", self.stale), ("frozen", self.frozen))
            if given is not None
            for each in (given.values() if isinstance(given, Mapping) else [given])
        ]
        for name, limit in (("drift", self.drift), ("stall", self.stall), *limits):
            if not (isinstance(limit, int | float | np.number) and float(limit) > 0):
                raise InputError(f"{name} must be a number above 0, or inf; not {limit!r}.")
        if 86_400 < self.stall < math.inf:
            raise InputError(f"stall must be a day at most, or inf; not {self.stall!r}.")
