"""Runs the last stage of a training, and decides whether its policy replaces PPO's best."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from simduct.core.errors import SimductError
from simduct.core.preset import Preset
from simduct.core.values import Array
from simduct.faults.incidents import Folder
from simduct.learn.evaluation.scoring import Score
from simduct.learn.refinement.refiner import Refiner, Window
from simduct.learn.requirements.ranges import Point
from simduct.learn.seeds import refinement_seed
from simduct.learn.training.plan import RunPlan
from simduct.learn.training.selection import Baseline, Selection
from simduct.learn.training.validation import Validated, Validation, with_failing_points
from simduct.policy.policy import Policy
from simduct.targets.simulated import SimulatedTarget

WIDEST_LAYER = 256
MOST_OUTPUTS = 16
FEWEST_UPDATES, MOST_UPDATES = 20, 5000

_VALIDATED_AT = 0.6, 0.8, 0.9, 0.95, 1.0  # Shares of the updates. Earlier steps are too large.
_GOAL_SHARE = 0.5  # An end that the policy meets in more episodes than this is what it aims for.
_NEGLIGIBLE_LOSS = 0.05  # Of the standard deviation of the episodes' returns.


@dataclass
class Refinement:
    """What the stage did, as a run's record holds it.

    Attributes:
        steps: Its transitions.
        validation: The transitions so far and the mean return, at each validation.
        kept: Whether its policy is the run's best.
        problem: Why it could not go on, if it could not.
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
    preset, target, began = plan.settings, plan.target, time.perf_counter()
    assert isinstance(preset, Preset)
    assert isinstance(target, SimulatedTarget)
    before, record, updates = validation.played(start), Refinement(), planned_updates(plan, start)
    trips = [name for name, share in before.score.ends.items() if share <= _GOAL_SHARE]
    failing: Sequence[Point] = [*validation.points, *before.failing_points]
    window, selection, best = Window.of(preset.discount), Selection({}, None, baseline), None
    marks = {math.ceil(share * updates) for share in _VALIDATED_AT}
    with closing(with_failing_points(target, failing).make(window.instances, incidents)) as envs:
        try:
            refiner = Refiner(envs, start, preset, updates, refinement_seed(plan.seed), trips)
            for update in range(1, updates + 1):
                refiner.update(update - 1)
                record.steps += math.prod(window)
                if update in marks:
                    played = validation.played(policy := refiner.policy())
                    if played.score.mean_return is not None:
                        record.validation.append([record.steps, played.score.mean_return])
                    best = played if selection.offer(policy.weights, played) else best
                if not go_on(update / updates):
                    return None
        except SimductError as error:  # PPO's policy is still good, so the run does not fail.
            record.problem = str(error).splitlines()[0].rstrip(".")
        record.faults = envs.faults.total()
    record.kept = bool(best and is_improvement(best, before))
    record.seconds = time.perf_counter() - began
    return record, selection.best["weights"] if selection.best and record.kept else None


def is_improvement(refined: Validated, start: Validated) -> bool:
    """Return whether a refined policy should replace the one that it started from.

    It must fault no more often. It must then meet requirements that the other does not, or have a
    higher return, or be calmer at a loss that is negligible beside the differences of episodes.
    """
    new, old = refined.score, start.score
    if new.mean_return is None or new.faults > old.faults:
        return False
    if refined.passes != start.passes:
        return refined.passes
    if old.mean_return is None or new.mean_return > old.mean_return:
        return True
    loss = old.mean_return - new.mean_return
    return loss <= _NEGLIGIBLE_LOSS * (old.std_return or 0) and _is_calmer(new, old)


def _is_calmer(new: Score, old: Score) -> bool:
    changes = [(new.chatter[name].change, each.change) for name, each in old.chatter.items()]
    return math.prod(now / then for now, then in changes if then) < 1
