"""Plays a case at many points of the tolerances at once, and measures each response."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import VectorWrapper

from simduct.core.values import Array, Floats, read_element
from simduct.envs.episodes import Play
from simduct.envs.steps import Steps
from simduct.envs.vector import VectorEnv
from simduct.faults.counting import FAULT_LIMIT
from simduct.faults.incidents import Folder
from simduct.learn.learned_players import learned_player
from simduct.learn.playing import Playing
from simduct.learn.requirements.cases import BoundCase
from simduct.learn.requirements.limits import Record
from simduct.learn.requirements.plan import Plan, with_task
from simduct.learn.requirements.ranges import corners
from simduct.learn.requirements.signals import written_time
from simduct.policy.policy import Policy

STOPPED = 1e6
"""The least ratio of a trial that did not run to its end. No measured ratio exceeds it."""

_MOST_SAMPLES = 2_000_000  # Of one signal in one batch.
_COMPILED_FAULT_LIMIT = 10_000  # A policy that diverges in every trial is a result, not an error.

NewPlayer: TypeAlias = Callable[[], Play]


@dataclass(frozen=True)
class Trial:
    """One episode of a case: a value for each tolerance that varies in it, and its noise's seed.

    Attributes:
        kind: How the values were chosen, such as "nominal", "corner", "sample" or "search".
        seed: A seed as the user gives it, which a `TrialRunner` spreads out for its purpose.
    """

    kind: str
    values: tuple[float, ...]
    seed: int


@dataclass(frozen=True)
class Outcomes:
    """What one player did in some trials. The arrays have a row for each trial.

    Attributes:
        values: Each limit's metric in the limit's unit, or a key of `CAUSES`; NaN after a stop.
        ratios: The ratio of each value to its limit, so that more than 1 fails. A case without
            limits has one column too, as its trials must still run to their end.
        stops: Why each trial stopped early, or "".
    """

    values: Floats
    ratios: Floats
    stops: Sequence[str]

    @classmethod
    def joined(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        values, ratios = np.vstack([p.values for p in parts]), np.vstack([p.ratios for p in parts])
        return cls(values, ratios, [stop for part in parts for stop in part.stops])


def corner_trials(plan: Plan, case: BoundCase, seed: int) -> list[Trial]:
    """Return a case's nominal trial, and then one at each corner. All have the same noise."""
    ranges = plan.ranges_of(case)
    nominal = Trial("nominal", tuple(each.nominal for each in ranges), seed)
    return [nominal, *(Trial("corner", tuple(row), seed) for row in corners(ranges).tolist())]


class TrialRunner:
    """A batch in which the cases of a plan are played. Close it when it is no longer needed.

    Args:
        trials: How many trials are usually played in one call.
        spread: Turns a trial's seed into that of its instance, as `evaluation_seed` does.
        incidents: Where faults leave their files, as for `simduct.make_vec`.
    """

    def __init__(
        self, plan: Plan, trials: int, spread: Callable[[int], int], incidents: Folder = True
    ) -> None:
        self.plan, self._spread = plan, spread
        traits = plan.target.traits
        fitting = _MOST_SAMPLES // max(case.length for case in plan.cases.values())
        widest = min(traits.widest, traits.peers or trials, fitting)
        width = math.ceil(trials / math.ceil(trials / widest))  # The batches are equally full.
        options = {"threads": 1} if traits.cheap else {}  # Only one thread plays compiled.
        limit = _COMPILED_FAULT_LIMIT if traits.cheap else FAULT_LIMIT
        prepared = with_task(plan.target, plan.task)
        self.envs = prepared.make(width, incidents, details=True, fault_limit=limit, **options)

    def learned(self, policy: Policy) -> NewPlayer:
        return lambda: learned_player(policy, self.envs, compiled=self.plan.target.traits.cheap)

    def scripted(self) -> NewPlayer:
        return lambda: self.plan.target.scripted_policy_for(self.envs.num_envs)

    def play(
        self,
        case: BoundCase,
        trials: Sequence[Trial],
        new_player: NewPlayer,
        observe: Callable[[Record], None] = lambda _: None,
    ) -> Outcomes:
        """Play and measure the trials. `observe` gets the record of each batch of them, in order.

        A record has the signals that are limited, driven or actuated, with NaN after a stop.
        """
        parts, limits, width = [], self.plan.limits[case.name], self.envs.num_envs
        for first in range(0, len(trials), width):
            record, stops, lasted = self._record(case, trials[first : first + width], new_player())
            observe(record)
            whole = np.array([not stop for stop in stops])
            values = np.full((len(stops), len(limits) or 1), np.nan)
            # The sooner a trial stops, the worse it is.
            ratios = np.zeros_like(values) + np.where(whole, 0, STOPPED * (2 - lasted))[:, None]
            complete = {name: each[:, whole] for name, each in record.items()}
            for column, limit in enumerate(limits):
                values[whole, column], ratio = limit.measure(complete)
                ratios[whole, column] = ratio.clip(max=STOPPED)
            parts.append(Outcomes(values, ratios, stops))
        return Outcomes.joined(parts)

    def close(self) -> None:
        self.envs.close()

    def _record(
        self, case: BoundCase, trials: Sequence[Trial], player: Play
    ) -> tuple[Record, list[str], Floats]:
        """Return one batch's record, why each trial stopped, and what share of it was played."""
        plan, envs, count = self.plan, self.envs, len(trials)
        padded = [*trials, *[trials[0]] * (envs.num_envs - count)]
        start = plan.start_of(case)
        for column, each in enumerate(plan.ranges_of(case)):
            start[each.name] = np.array([trial.values[column] for trial in padded])
        units = {name: slot.unit for name, slot in plan.binding.slots.items()}
        options = {n: (v, units[n]) if units.get(n) else v for n, v in start.items()}
        seeds = {seed: self._spread(seed) for seed in {trial.seed for trial in trials}}
        starting = _Starting(envs, [seeds[trial.seed] for trial in padded], options)

        names, ends = self._recorded_names(case), plan.target.end_names
        playing, faults = Playing(starting, 0, names, ends), envs.faults
        at_reset = envs.signals()
        steps = playing.take(player, case.length, np.arange(envs.num_envs) < count)
        samples = np.concatenate(
            [[np.transpose([read_element(at_reset, n) for n in names])], steps.signals]
        )
        stopped = (steps.terminated | steps.faulted | steps.outside)[:, :count]
        stops, lasted = [""] * count, np.ones(count)
        for trial in np.flatnonzero(stopped.any(axis=0)).tolist():
            step = int(stopped[:, trial].argmax())
            samples[step + 1 + int(steps.valid[step, trial]) :, trial] = np.nan
            cause = _cause(steps, step, trial, list(envs.faults - faults))
            stops[trial] = f"{cause} at {written_time((step + 1) * plan.task.period)}"
            lasted[trial] = step / case.length
        return {name: samples[:, :count, k] for k, name in enumerate(names)}, stops, lasted

    def _recorded_names(self, case: BoundCase) -> list[str]:
        limits, actions = self.plan.limits[case.name], self.plan.task.actions
        names = [limit.signal for limit in limits]
        names += [limit.reference for limit in limits if isinstance(limit.reference, str)]
        names += [name for name, signal in actions.items() if not signal.shape]
        return list(dict.fromkeys([*names, *case.courses])) or ["time"]


def _cause(steps: Steps, step: int, trial: int, fault_kinds: Sequence[str]) -> str:
    if steps.faulted[step, trial]:
        return f"fault ({' or '.join(fault_kinds)})"
    if steps.terminated[step, trial]:
        held = zip(steps.end_names, steps.ends[step, trial], strict=True)
        return f"trip ({', '.join(name for name, holds in held if holds)})"
    return "outside the model's region"


class _Starting(VectorWrapper[Array, Array, Array]):
    """A batch whose `reset` always takes these seeds and start values."""

    def __init__(self, envs: VectorEnv, seeds: list[int], options: Mapping[str, Any]) -> None:
        super().__init__(envs)
        self.play_compiled = envs.play_compiled
        self._reset = functools.partial(envs.reset, seed=seeds, options=dict(options))

    def reset(self, **_: Any) -> tuple[Array, dict[str, Any]]:
        return self._reset()
