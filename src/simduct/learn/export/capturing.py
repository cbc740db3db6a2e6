"""Translates a task's functions and records some episodes, so that exporting needs no task."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from simduct.core.errors import log, quietly
from simduct.envs.episodes import Play
from simduct.envs.make import make_vec
from simduct.io.files import write_atomically
from simduct.io.ownership import remove_own
from simduct.kernel.binding import Binding
from simduct.learn.seeds import evaluation_seed
from simduct.policy import runs
from simduct.policy.controller.recording import Recording, as_on_a_device, record
from simduct.policy.controller.stored import (
    LEARNED,
    SCRIPTED,
    StoredController,
    controller_content,
)
from simduct.policy.controller.translated import TranslatedTask, translate_task
from simduct.policy.policy import Policy
from simduct.policy.scripted import ScriptedPolicy
from simduct.targets.simulated import SimulatedTarget
from simduct.targets.target import Target

_EPISODES = 4  # A model that is not compiled plays one.
_ON_WALL_CLOCK = (
    "It is verified on made-up inputs alone. Its model follows the wall clock, and so may be a "
    "real machine, on which no episodes are played for an export."
)


def can_capture(target: Target) -> bool:
    """Return whether a target is a task whose functions lie before a single policy."""
    return isinstance(target, SimulatedTarget) and not target.task.agents


def capture(target: Target, policy: Policy | None, seed: int) -> StoredController:
    """Return the programs of a target that `can_capture`, with episodes of its controllers."""
    assert isinstance(target, SimulatedTarget)
    problem = target.problem
    with quietly():  # Its warnings were given when the task was first made.
        scripted = ScriptedPolicy(problem.task, problem.scripted) if problem.scripted else None
        task = translate_task(Binding(problem.task, target.chosen), scripted)
        if target.traits.wall_clock:
            return StoredController(task, target.wiring(), {}, [_ON_WALL_CLOCK])
        players: dict[str, Play] = {LEARNED: policy.start()} if policy else {}
        if scripted and not isinstance(task.scripted, str):
            players[SCRIPTED] = scripted
        recordings = _recordings(target, players, task, evaluation_seed(seed)) if players else {}
    notes = [
        f"The {name} policy is verified on made-up inputs alone, because each of its episodes "
        "faulted in the first step."
        for name in players
        if name not in recordings
    ]
    return StoredController(task, target.wiring(), recordings, notes)


def _recordings(
    target: SimulatedTarget, players: Mapping[str, Play], task: TranslatedTask, seed: int
) -> dict[str, Recording]:
    count = _EPISODES if target.traits.cheap else 1
    options = {"compile": target.problem.compile, "incidents": False, **target.supervision}
    with closing(make_vec(as_on_a_device(target.task), target.chosen, count, **options)) as envs:
        played = {name: record(envs, each, task.signals, seed) for name, each in players.items()}
    return {name: recording for name, recording in played.items() if recording}


def save_controller(folder: Path, target: Target, policy: Policy, seed: int) -> None:
    """Keep a finished run's programs in its folder. The run is usable without them."""
    if not can_capture(target):
        return
    try:
        content = controller_content(capture(target, policy, seed))
        write_atomically(folder / runs.CONTROLLER, content)
    except Exception as error:  # Whatever the cause, the training itself has succeeded.
        log.warning(
            "simduct: the run could not keep its task's functions, so exporting its whole "
            "controller will need the task. %s: %s",
            type(error).__name__,
            error,
        )


def remove_controller(folder: Path) -> None:
    """Remove the programs of a run that goes on, as its task may have changed."""
    remove_own(folder / runs.CONTROLLER, runs.FILES[runs.CONTROLLER])
