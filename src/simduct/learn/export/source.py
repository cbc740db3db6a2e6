"""Reads what is to be exported: a run's policy, or a scripted controller."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.core.catalogue import PROBLEMS
from simduct.core.errors import InputError
from simduct.io import formats
from simduct.io.fingerprint import changed_parts, incomparable_parts
from simduct.learn.export.capturing import can_capture, capture
from simduct.learn.export.safe import is_available, safe_action
from simduct.policy import runs
from simduct.policy.controller.interface import FORECAST
from simduct.policy.controller.ports import PolicyPorts, ports_of_spaces, ports_of_task
from simduct.policy.controller.stored import StoredController, load_controller
from simduct.policy.controller.translated import TranslatedTask, untranslated
from simduct.policy.policy import Policy
from simduct.policy.wiring import TaskWiring, read_wiring
from simduct.spaces.nesting import Space
from simduct.spaces.signals import action_space, observation_space
from simduct.targets.changes import differences, require_alike
from simduct.targets.finding import find_target, locate_target, target_or_run
from simduct.targets.simulated import require_simulated
from simduct.targets.target import Target


class RunSource:
    """A run, which is exported from its folder alone if it has finished.

    Args:
        task: A TARGET to use in place of the run's own, wherever one is needed. A live task's safe
            commands replace those that the run has recorded.

    Attributes:
        wiring: The signals of its task, or None if it has none.
        about: The part of the metadata that comes from the run.
    """

    def __init__(
        self,
        run: Path,
        agent: str | None = None,
        task: str | None = None,
        allow_changed_task: bool = False,
    ) -> None:
        self._run, self._task, self._allow_changed_task = run, task, allow_changed_task
        self.record = record = runs.read_record(run)
        self.policy: Policy | None = (policy := runs.load_policy(run))
        self.spaces: tuple[Space, Space] = policy.observation_space, policy.action_space
        stated = record.get("wiring")
        if stated and (found := differences(runs.trained_wiring(run), stated)):
            raise InputError(
                f"{run} was trained with other signals or limits than the {runs.RECORD} beside it "
                f"states: {found}. Export it from its own run's folder."
            )
        self.ports, self.wiring = self._ports_and_wiring(agent)
        self.about = _about(record["target"], agent, self.wiring, bool(runs.trained_wiring(run)))
        if signal := policy.form.forecast:
            steps = record["settings"]["forecast_steps"]
            self.about["forecast"] = {"name": FORECAST, "signal": signal, "steps": steps}

    @functools.cached_property
    def target(self) -> Target:
        """The task, for work that needs its simulator. Raises if it is gone or has changed."""
        if self._task:
            target, model = locate_target(self._task), self.record["model"]
            target = target.with_model(model if model in target.model_names else None)
        else:
            target, _ = target_or_run(str(self._run), None)
        if not self._allow_changed_task:
            subject = f"{self._run} was trained with other signals or limits than {target.name} has"
            require_alike(
                runs.trained_wiring(self._run), target.wiring(), subject, "Train it again"
            )
        return target

    def controller(self) -> StoredController:
        """Return the task's programs: those in the run, or else those of the task as it is now."""
        assert self.wiring
        wiring, file = self.record["wiring"], runs.folder_of(self._run) / runs.CONTROLLER
        if file.exists() and self.record["finished"]:
            if found := differences((stored := load_controller(file)).wiring, wiring):
                raise InputError(f"{file} belongs to another task than the run beside it: {found}.")
            return stored
        name = self.record["target"]
        if wiring["agents"]:
            reason = "its task computes the signals of all its agents together."
        elif not (self._task or (name and is_available(name, PROBLEMS))):
            reason = "the run does not hold its task's functions. Add --target file.py:name."
        elif not can_capture(self.target):
            reason = "its target does not offer its task's functions."
        else:
            return self._captured_now()
        note = f"The export computes no derived signal and no inner loop, because {reason}"
        return StoredController(untranslated(self.wiring, reason), wiring, {}, [note])

    def _captured_now(self) -> StoredController:
        """Return the programs of the task as it is now. Raises if they may have changed."""
        run, target = self._run, self.target
        if found := differences(self.record["wiring"], target.wiring()):
            raise InputError(
                f"{run} does not hold its task's functions, and {target.name} has other signals "
                f"or limits than it was trained with: {found}. Undo the change, or train it again."
            )
        stored = capture(target, self.policy, self.record["seed"])
        if not self._allow_changed_task and (parts := self._changed_parts(stored.task)):
            raise InputError(
                f"{run} does not hold its task's functions, and the {parts[0]} of {target.name} "
                "may have changed since it was trained. Undo the change, or add "
                "--allow-changed-task."
            )
        return stored

    def _changed_parts(self, task: TranslatedTask) -> list[str]:
        """Return the parts of the target that the programs come from, and that may have changed."""
        then, now = self.record.get("fingerprint") or {}, self.target.resume_fingerprints() or {}
        parts = [part for part in now if part.startswith("derived")]
        has_parameters = bool(task.functions.keys() - task.reads.keys())
        # Start values have no fingerprint of their own. In release 0.1.0 no derived signal had one.
        if has_parameters or task.first_values or not then.keys() >= {*parts}:
            parts = [*(part for part in parts if part in then), "task"]
        parts += ["model"] * has_parameters
        unknown = {*incomparable_parts(then, now), *(now.keys() - then.keys())}
        changed = {*changed_parts(then, now), *(unknown if self.target.is_editable else ())}
        return [part for part in parts if part in changed]

    def _ports_and_wiring(self, agent: str | None) -> tuple[PolicyPorts, TaskWiring | None]:
        run, record, (observations, actions) = self._run, self.record, self.spaces
        if "wiring" not in record:
            raise InputError(
                f"{run} does not record the limits of the signals that it learned with, so its "
                "scaling is unknown. Train it again; `--from` it, a few steps are enough."
            )
        if record["wiring"] is None or "live" in record["wiring"]:
            if agent is not None:
                raise InputError(f"{run} was not trained on a task with agents. Leave out --agent.")
            trained = runs.trained_wiring(run)
            given = self._task if "live" in (trained or ()) else None
            safe = safe_action(run, trained, record["target"], given) if trained else None
            return ports_of_spaces(observations, actions, safe), None
        with formats.reading(runs.folder_of(run) / runs.RECORD, runs.REMEDY):
            wiring = read_wiring(record["wiring"], agent)
            ports = ports_of_task(wiring, np.dtype(observations.dtype))
            sizes = [sum(port.size for port in side) for side in (ports.sensors, ports.actuators)]
            if sizes != [spaces.flatdim(observations), *(actions.shape or (1,))]:
                raise ValueError("its signals do not fit the policy")
        return ports, wiring


class TaskSource:
    """A task that has not been trained on, for its scripted controller. See `RunSource`."""

    policy: Policy | None = None

    def __init__(self, name: str) -> None:
        self.target = target = require_simulated(find_target(name))
        if not can_capture(target):
            raise InputError(
                f"The scripted controller of {name} is for all of its agents together, so it "
                "cannot be exported. Train a policy, which controls one agent."
            )
        self.spaces: tuple[Space, Space] = observation_space(target.task), action_space(target.task)
        self.wiring: TaskWiring | None = (wiring := read_wiring(target.wiring()))
        self.ports = ports_of_task(wiring, target.task.dtype)
        self.about = _about(target.name, None, wiring, safe_declared=True)

    def controller(self) -> StoredController:
        return capture(self.target, None, seed=0)


def _about(
    target: str | None, agent: str | None, wiring: TaskWiring | None, safe_declared: bool
) -> dict[str, Any]:
    return {
        **formats.EXPORT.stamp,
        # The file is passed on, so it must not reveal this machine's folders.
        "target": Path(target).name if target and Path(target).is_absolute() else target,
        "agent": agent,
        "period": wiring and wiring.period,
        "safe_declared": safe_declared,
        "forecast": None,
    }
