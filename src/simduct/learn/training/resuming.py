"""Loads the checkpoint of a run that goes on, and deals with what has changed since it stopped."""

import json
from collections.abc import Mapping
from pathlib import Path

from simduct.core.errors import InputError
from simduct.io.fingerprint import MODEL_KIND, changed_parts, incomparable_parts
from simduct.learn.algorithms.learner import State
from simduct.learn.algorithms.listing import PPO
from simduct.learn.training.checkpoint import load_checkpoint
from simduct.learn.training.plan import RunPlan
from simduct.policy import runs
from simduct.targets.changes import differences, require_same_equations, require_unedited
from simduct.targets.target import Target


def last_checkpoint(folder: Path, plan: RunPlan) -> State | None:
    """Return a run's checkpoint, or None if the run took no step. Raises if it is lost."""
    if (folder / runs.CHECKPOINT).exists():
        return load_checkpoint(folder / runs.CHECKPOINT, tensors=plan.algorithm != PPO)
    if runs.read_record(folder)["steps"]:
        raise InputError(
            f"{folder} has lost its {runs.CHECKPOINT}, so it cannot go on. "
            f"Start a new run with --from {folder}."
        )
    return None


def adapt_to_changes(
    saved: State, digests: Mapping[str, str] | None, folder: Path, target: Target
) -> None:
    """Raise for a change that the user must allow, and drop the state that a change invalidates."""
    then = saved["facts"]["fingerprint"] or {}
    changed = changed_parts(then, digests)
    require_same_equations(folder, changed, target)
    unknown = incomparable_parts(then, digests)
    # Release 0.1.0 took no fingerprint of an environment, and one of a task only as a whole.
    if not (target.is_live or MODEL_KIND in then) and (changed or not then):
        unknown += [part for part in digests or () if part not in (*then, MODEL_KIND)]
    require_unedited(unknown, str(folder), target)
    if changed and "buffer" in (learner := saved["trainee"]["learner"]):
        learner["buffer"] = None  # Its transitions have the old rewards, ends or dynamics.


def require_same_signals(before: State, now: State, folder: Path) -> None:
    """Raise if signals or spaces changed. No option allows it: checkpoints hold scaled data."""
    found = differences(before["wiring"], now["wiring"])
    spaces = ("observation_space", "action_space")
    if found or any(json.dumps(before[key]) != json.dumps(now[key]) for key in spaces):
        raise InputError(
            f"What the policy sees or commands has changed since {folder} began, so it cannot go "
            f"on{f': {found}' if found else ''}. Undo the change, or start a new run."
        )


def changes_ranking(before: State, now: State) -> bool:
    """Return whether a change means that earlier validations no longer rank the policies."""
    budgets = [facts["settings"].get("budgets") for facts in (before, now)]
    return (
        budgets[0] != budgets[1]
        or any(before[key] != now[key] for key in ("data", "split"))
        or bool(changed_parts(before["fingerprint"], now["fingerprint"]))
    )


def changes_refinement(before: State, now: State) -> bool:
    """Return whether a setting of the last stage has changed, which outdates its result."""
    names = "refinement", "smoothness"
    return any(before["settings"].get(name) != now["settings"].get(name) for name in names)
