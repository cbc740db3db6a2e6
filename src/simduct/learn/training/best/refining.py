"""Runs the last stage of a training, and decides whether its policy replaces PPO's best."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from simduct.core.errors import SimductError
from simduct.core.preset import Preset
from simduct.core.values import Array
from simduct.faults.incidents import Folder
from simduct.learn.evaluation.scoring import Score
from simduct.learn.refinement.refiner import (
    Refiner,
    UnrefinableError,
    Window,
    trips_among,
    worth_validating,
)
from simduct.learn.requirements.points import starting_at
from simduct.learn.requirements.ranges import Point
from simduct.learn.seeds import refinement_seed
from simduct.learn.training.best.selection import Baseline, Selection
from simduct.learn.training.best.validation import Validated, Validation
from simduct.learn.training.plan import RunPlan
from simduct.policy.corrected import CorrectedPolicy
from simduct.policy.policy import Policy
from simduct.targets.simulated import SimulatedTarget

WIDEST_LAYER = 256
MOST_OUTPUTS = 16
FEWEST_UPDATES, MOST_UPDATES = 20, 5000

# The return that may be given up for all travel, in standard deviations of the episodes' returns.
_WORTH_OF_CALM = 0.1


@dataclass
class Refinement:
    """What the stage did, as a run's record holds it.

    Attributes:
        steps: Its transitions.
        validation: The transitions so far and the mean return, at each validation.
        kept: Whether its policy is the run's best.
        problem: Why it gave up, or why its policy is unsafe to keep.
    """

    steps: int = 0
    seconds: float = 0.0
    faults: int = 0
    validation: list[list[float]] = field(default_factory=list)
    kept: bool = False
    problem: str | None = None


def planned_updates(plan: RunPlan, policy: Policy) -> int:
    """Return how many updates refine a plan's policy; 0 if the stage does not apply to it."""
    preset, target = plan.settings, plan.target
    if not (isinstance(preset, Preset) and isinstance(target, SimulatedTarget)):
        return 0
    task, form = target.task, policy.form
    applies = (
        target.traits.cheap
        and plan.validations
        and not (task.discrete or task.agents or preset.budgets)
        and not (policy.attention or form.squashed or form.activation != "tanh")
        and max(policy.hidden, default=0) <= WIDEST_LAYER
        and sum(signal.size for signal in task.actions.values()) <= MOST_OUTPUTS
    )
    updates = int(preset.refinement * preset.steps / math.prod(Window.of(preset.discount)))
    return min(updates, MOST_UPDATES) if applies and updates >= FEWEST_UPDATES else 0


def refine(
    plan: RunPlan,
    start: Policy,
    validation: Validation,
    baseline: Baseline | None,
    incidents: Folder,
    go_on: Callable[[float], bool],
) -> tuple[Refinement, dict[str, Array] | None] | None:
    """Refine a policy. Return the record, and the weights to keep if they are not the `start`.

    `go_on` is told the share that is done after each update. If it says no, the result is None.
    """
    record, began = Refinement(), time.perf_counter()
    selection, before, best = Selection({}, None, baseline), None, None
    updates = planned_updates(plan, start)
    marks = worth_validating(updates)
    try:
        before = validation.played(start)
        points = [*validation.points, *before.failing_points]
        with _refiner(plan, start, before.score, points, incidents, record) as refiner:
            for update in range(1, updates + 1):
                record.steps += refiner.update()
                if update in marks:
                    played = _played(validation, policy := refiner.policy())
                    if played.score.mean_return is not None:
                        record.validation.append([record.steps, played.score.mean_return])
                    best = played if selection.offer(policy.weights, played) else best
                if not go_on(update / updates):
                    return None
    except SimductError as error:  # PPO's policy is still good, so the run does not fail.
        record.problem = str(error).partition("\n")[0].rstrip(".:")
    if best and before:
        record.kept = is_improvement(best, before)
        record.problem = record.problem or _objection(best, before)
    record.seconds = time.perf_counter() - began
    return record, selection.best["weights"] if selection.best and record.kept else None


@contextmanager
def _refiner(
    plan: RunPlan,
    start: Policy,
    score: Score,
    points: Sequence[Point],
    incidents: Folder,
    record: Refinement,
) -> Iterator[Refiner]:
    """Yield a refiner of the policy with that `score`, and then `record` its batch's faults."""
    preset, target = plan.settings, plan.target
    assert isinstance(preset, Preset)
    assert isinstance(target, SimulatedTarget)
    trips = trips_among(score.ends)
    updates, seed = planned_updates(plan, start), refinement_seed(plan.seed)
    instances = Window.of(preset.discount).instances
    with closing(starting_at(target, points).make(instances, incidents)) as envs:
        try:
            yield Refiner(envs, start, preset, updates, seed, trips)
        finally:
            record.faults = envs.faults.total()


def _played(validation: Validation, policy: Policy) -> Validated:
    """Validate a refined policy, which may lead its controller to where that has never been."""
    try:
        return validation.played(policy)
    except Exception as error:  # A scripted controller raises its user's own errors.
        if isinstance(error, SimductError) or not isinstance(policy, CorrectedPolicy):
            raise
        raise UnrefinableError(f"the scripted controller then raised {error!r}") from error


def is_improvement(refined: Validated, start: Validated) -> bool:
    """Return whether a refined policy should replace the one that it started from.

    It must fault no more often. It must then meet requirements that the other does not, or have a
    higher return, or be calmer at a loss that is small beside the differences of episodes and that
    does not come from more trips.
    """
    new, old = refined.score, start.score
    if new.mean_return is None or _objection(refined, start):
        return False
    if (
        refined.passes > start.passes
        or old.mean_return is None
        or new.mean_return > old.mean_return
    ):
        return True
    if any(new.ends[name] > old.ends[name] for name in trips_among(old.ends)):
        return False
    saved = 1 - _travel_ratio(new, old)
    allowed = _WORTH_OF_CALM * saved * (old.std_return or 0)
    return saved > 0 and old.mean_return - new.mean_return <= allowed


def _objection(refined: Validated, start: Validated) -> str | None:
    """Return what rules a refined policy out whatever its return, as a clause."""
    if (new := refined.score.faults) > (old := start.score.faults):
        return f"{new} episodes of validation then faulted, against {old} before"
    return "it then failed a requirement" if refined.passes < start.passes else None


def _travel_ratio(new: Score, old: Score) -> float:
    """Return the ratio of the travels, as the geometric mean over the actions that moved."""
    moved = [name for name in new.chatter if name in old.chatter and old.chatter[name].change]
    ratios = [new.chatter[name].change / old.chatter[name].change for name in moved]
    return float(math.prod(ratios) ** (1 / len(ratios))) if ratios else 1.0
