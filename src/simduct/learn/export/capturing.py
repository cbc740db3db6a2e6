"""Translates a task's functions and records some episodes, so that exporting needs no task."""

from contextlib import closing
from pathlib import Path

from simduct.core.errors import FaultError, SimductError, WriteError, log, quietly
from simduct.envs.episodes import Play
from simduct.envs.make import make_vec
from simduct.io.files import write_atomically
from simduct.io.ownership import remove_own
from simduct.kernel.binding import Binding
from simduct.learn.seeds import evaluation_seed
from simduct.policy import runs
from simduct.policy.controller.recording import as_on_a_device, record
from simduct.policy.controller.stored import (
    LEARNED,
    SCRIPTED,
    StoredController,
    controller_content,
)
from simduct.policy.controller.translated import translate_task
from simduct.policy.policy import Policy
from simduct.policy.scripted import ScriptedPolicy
from simduct.targets.simulated import SimulatedTarget
from simduct.targets.target import Target

_EPISODES = 4  # A model that is not compiled plays one.


def can_capture(target: Target) -> bool:
    """Return whether a target is a task whose functions lie before a single policy."""
    return isinstance(target, SimulatedTarget) and not target.task.agents


def capture(target: Target, policy: Policy | None, seed: int) -> StoredController:
    """Return the programs of a target that `can_capture`, with episodes of its controllers."""
    assert isinstance(target, SimulatedTarget)
    problem, model = target.problem, target.chosen
    scripted = ScriptedPolicy(problem.task, problem.scripted) if problem.scripted else None
    with quietly():  # Its warnings were given when the task was first made.
        task = translate_task(Binding(problem.task, model), scripted)
        players: dict[str, Play] = {LEARNED: policy} if policy else {}
        if scripted and not isinstance(task.scripted, str):
            players[SCRIPTED] = scripted
        count = _EPISODES if target.traits.cheap else 1
        options = {"compile": problem.compile, "incidents": False, **target.supervision}
        recordings = {}
        with closing(make_vec(as_on_a_device(problem.task), model, count, **options)) as envs:
            for name, player in players.items():
                if not (recording := record(envs, player, task.signals, evaluation_seed(seed))):
                    raise FaultError(
                        f"Each episode of the {name} policy faulted in its first step."
                    )
                recordings[name] = recording
    return StoredController(task, target.wiring(), recordings)


def save_controller(folder: Path, target: Target, policy: Policy, seed: int) -> None:
    """Keep a finished run's programs in its folder. The run is usable without them."""
    remove_own(file := folder / runs.CONTROLLER, runs.FILES[runs.CONTROLLER])
    try:
        if can_capture(target):
            write_atomically(file, controller_content(capture(target, policy, seed)))
    except WriteError:
        raise
    except SimductError as error:
        log.warning("simduct: exporting this run as C or an FMU will need its task. %s", error)
