"""Judges one policy after another at the corners, quickly enough to rank them during training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from simduct.faults.incidents import Folder
from simduct.learn.requirements.cases import BoundCase
from simduct.learn.requirements.plan import Plan
from simduct.learn.requirements.points import worst_points
from simduct.learn.requirements.ranges import Point, as_point
from simduct.learn.requirements.signals import read_value
from simduct.learn.requirements.trials import NewPlayer, Trial, TrialRunner, corner_trials
from simduct.learn.seeds import validation_seed
from simduct.policy.policy import Policy
from simduct.targets.simulated import SimulatedTarget


@dataclass(frozen=True)
class Verdict:
    """How a player meets the requirements. Each limit counts once for each case that it is in.

    Attributes:
        failed: How many of the `total` limits are exceeded in at least one trial.
        worst_ratio: The largest ratio of a value to its limit, which is at most 1 if none fails.
            It is always finite, and above `STOPPED` if an episode trips or faults.
        points: Where limits are exceeded, with the worst point first.
        exceeded: The worst ratio of each limit that failed, by a description of it and its case.
    """

    failed: int
    total: int
    worst_ratio: float
    points: list[Point]
    exceeded: Mapping[str, float] = field(default_factory=dict)


class Judge:
    """Plays every case at its nominal point and at its corners. Close it after the last policy.

    Its noise comes from the seeds of validation, which `simduct verify` does not use.

    Args:
        points: Further points to try, such as those at which an earlier policy failed. Each is
            moved into the present tolerances.
        incidents: Where faults leave their files, as for `simduct.make_vec`.
    """

    def __init__(
        self,
        target: SimulatedTarget,
        seed: int,
        points: Sequence[Point] = (),
        incidents: Folder = False,
    ) -> None:
        self._plan = plan = Plan(target)
        self._trials = {}
        for name, case in plan.cases.items():
            given = [Trial("given", _values_of(plan, case, point), seed) for point in points]
            trials = {each.values: each for each in (*corner_trials(plan, case, seed), *given)}
            self._trials[name] = list(trials.values())
        widest = max(map(len, self._trials.values()))
        self._runner = TrialRunner(plan, widest, validation_seed, incidents)

    @property
    def num_envs(self) -> int:
        """The size of the batch that a player is given."""
        return self._runner.envs.num_envs

    def learned(self, policy: Policy) -> Verdict:
        return self.verdict(self._runner.learned(policy))

    def scripted(self) -> Verdict:
        return self.verdict(self._runner.scripted())

    def close(self) -> None:
        self._runner.close()

    def verdict(self, new_player: NewPlayer) -> Verdict:
        """Judge the player that `new_player` makes anew, with a fresh memory, for each batch."""
        worst, labels, failures = [], [], []
        for name, case in self._plan.cases.items():
            ranges, trials = self._plan.ranges_of(case), self._trials[name]
            ratios = self._runner.play(case, trials, new_player).ratios
            worst += ratios.max(axis=0).tolist()
            limits = [f"{each.label} (limit {each.size})" for each in self._plan.limits[name]]
            labels += [f'{each} in "{name}"' for each in limits or ["running to the end"]]
            for trial, ratio in zip(trials, ratios.max(axis=1).tolist(), strict=True):
                if ratio > 1:
                    failures.append((ratio, as_point(ranges, trial.values)))
        exceeded = {
            label: ratio for ratio, label in sorted(zip(worst, labels, strict=True)) if ratio > 1
        }
        failed = sum(ratio > 1 for ratio in worst)
        return Verdict(failed, len(worst), max(worst), worst_points(failures), exceeded)


def _values_of(plan: Plan, case: BoundCase, point: Point) -> tuple[float, ...]:
    values = []
    for each in plan.ranges_of(case):
        what, value = f'The failing value of "{each.name}"', np.array(each.nominal)
        if each.name in point:
            value = read_value(plan.binding, what, each.name, point[each.name])
        values.append(float(value.clip(each.low, each.high)))
    return tuple(values)
