"""Writes the policy of a run to an ONNX file, and verifies that file."""

import json
from pathlib import Path
from typing import Any

import onnx
from gymnasium import spaces

from simduct.core.errors import FaultError, InputError
from simduct.core.version import VERSION
from simduct.io import formats
from simduct.io.files import write_atomically
from simduct.learn.export.safe import safe_action
from simduct.policy import runs
from simduct.policy.export.graph import write_graph
from simduct.policy.export.nodes import Nodes
from simduct.policy.export.ports import FLAGS, FORECAST, GraphPorts, ports_of_spaces, ports_of_task
from simduct.policy.export.verification import reference_cases
from simduct.policy.guard.guard import Guard, require_same_spaces
from simduct.policy.policy import Policy
from simduct.policy.wiring import read_wiring
from simduct.targets.changes import differences

DTYPES = "float32", "float64"

_GUARD_SETTINGS = "dataset_id", "threshold", "avoid_ends"


class Exporter:
    """Exports a run from its folder alone, so the task and its simulator need not be there.

    Args:
        task: A live task's TARGET, whose safe commands replace those that the run has recorded.
            If it has recorded none, they are by default those of its own target.
    """

    def __init__(self, run: Path, agent: str | None = None, task: str | None = None) -> None:
        record = runs.read_record(run)
        self.policy = runs.load_policy(run)
        stated = record.get("wiring")
        if stated and (found := differences(runs.trained_wiring(run), stated)):
            raise InputError(
                f"{run} was trained with other signals or limits than the {runs.RECORD} beside it "
                f"states: {found}. Export it from its own run's folder."
            )
        self._ports, period = _ports_and_period(run, record, self.policy, agent, task)
        target = record["target"] and Path(record["target"])
        self._about = {
            **formats.EXPORT.stamp,
            # The file is passed on, so it must not reveal this machine's folders.
            "target": target.name if target and target.is_absolute() else record["target"],
            "agent": agent,
            "period": period,
            "safe_declared": bool(runs.trained_wiring(run)),
            "forecast": None,
        }

        if signal := self.policy.form.forecast:
            steps = record["settings"]["forecast_steps"]
            self._about["forecast"] = {"name": FORECAST, "signal": signal, "steps": steps}

    def write(
        self, file: Path, tolerance: float, dtype: str | None = None, guard: Guard | None = None
    ) -> dict[str, Any]:
        """Save the graph in the first type that is within `tolerance`, and return its metadata."""
        if guard:
            both = self.policy.observation_space, self.policy.action_space
            require_same_spaces(guard, *both, "the policy")
        cases = reference_cases(self._ports, self.policy, guard)
        for each in [dtype] if dtype else DTYPES:
            model, metadata = self._model(each, guard)
            if (error := cases.error(model.SerializeToString(), each)) <= tolerance:
                break
        else:
            remedy = "Add --dtype float64, or accept" if each == "float32" else "Accept"
            raise FaultError(
                f"In {each} the graph differs from the trained policy by {error:.2g} of an "
                f"action's range, and {tolerance:g} is allowed, so nothing was written. "
                f"{remedy} that with a larger --tolerance."
            )
        metadata["verified"] = {"error": error, "tolerance": tolerance, "rows": cases.rows}
        onnx.helper.set_model_props(model, {"simduct": json.dumps(metadata, allow_nan=False)})
        onnx.checker.check_model(model, full_check=True)
        write_atomically(file, model.SerializeToString())
        return metadata

    def _model(self, dtype: str, guard: Guard | None) -> tuple[onnx.ModelProto, dict[str, Any]]:
        ports, nodes = self._ports, Nodes(dtype)
        flags = write_graph(nodes, ports, self.policy, guard)
        metadata = self._about | {
            "dtype": dtype,
            "inputs": [port.describe(dtype) for port in ports.inputs],
            "outputs": [port.describe(dtype) for port in ports.actuators],
            "flags": [{"name": ports.flags[flag], "meaning": FLAGS[flag]} for flag in flags],
            "guard": guard and {key: getattr(guard, key) for key in _GUARD_SETTINGS},
        }
        return nodes.model("policy", producer_name="simduct", producer_version=VERSION), metadata


def _ports_and_period(
    run: Path, record: dict[str, Any], policy: Policy, agent: str | None, task: str | None
) -> tuple[GraphPorts, float | None]:
    if "wiring" not in record:
        raise InputError(
            f"{run} does not record the limits of the signals that it learned with, so its "
            "scaling is unknown. Train it again; `--from` it, a few steps are enough."
        )
    trained = runs.trained_wiring(run)
    if task and "live" not in (trained or ()):
        raise InputError(f"{run} was not trained on a live task. Leave out --target.")
    if record["wiring"] is None or "live" in record["wiring"]:
        if agent is not None:
            raise InputError(f"{run} was not trained on a task with agents. Leave out --agent.")
        safe = safe_action(run, trained, record["target"], task) if trained else None
        return ports_of_spaces(policy.observation_space, policy.action_space, safe), None
    with formats.reading(runs.folder_of(run) / runs.RECORD, runs.REMEDY):
        wiring = read_wiring(record["wiring"], agent)
        ports = ports_of_task(wiring, policy.observation_space)
        sizes = [sum(port.size for port in side) for side in (ports.sensors, ports.actuators)]
        shape = policy.action_space.shape or (1,)
        if sizes != [spaces.flatdim(policy.observation_space), *shape]:
            raise ValueError("its signals do not fit the policy")
    return ports, wiring.period
