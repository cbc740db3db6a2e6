"""Finds the controls of MuJoCo's actuators, and the range within which each one acts unclamped."""

from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np

from simduct.core.values import Floats
from simduct.models.robots.mujoco.arrays import is_disabled

_Transmission = mujoco.mjtTrn
_ON_JOINT = [int(_Transmission.mjTRN_JOINT), int(_Transmission.mjTRN_JOINTINPARENT)]
_FORCE_ARRAYS = {
    *("model.actuator_forcerange", "model.actuator_gainprm", "model.actuator_gear"),
    *("model.jnt_actfrcrange", "model.tendon_actfrcrange"),
}


def controls_of(model: Any, actuator: int) -> range:
    """Return the elements of `ctrl` that belong to an actuator: one, several or none."""
    first = int(model.actuator_ctrladr[actuator])
    return range(first, first + int(model.actuator_ctrlnum[actuator]))


def actuator_refusal(model: Any, actuator: int) -> str | None:
    """Return why a control of this actuator would do nothing, or None if it acts."""
    name = model.actuator(actuator).name or actuator
    if not controls_of(model, actuator):
        return (
            f'the actuator "{name}" is passive, and has no control. Give it an input in the file.'
        )
    if _is_switched_off(model, actuator):
        return (
            f'the actuator "{name}" is in the group {model.actuator_group[actuator]}, which the '
            "file's actuatorgroupdisable switches off. Enable that group, or name only the other "
            'actuators, as in ["actuator.a", "actuator.b"].'
        )
    return None


def control_ranges(model: Any, named: Collection[str]) -> Floats:
    """Return the lowest and the highest useful value of each control, in two columns.

    A limit that depends on one of the `named` addresses is left out, as the task then chooses it.
    """
    ranges = np.tile([-np.inf, np.inf], (model.nu, 1))
    if not is_disabled(model, "clampctrl") and "model.actuator_ctrlrange" not in named:
        limited = model.actuator_ctrllimited.astype(bool)
        ranges[limited] = model.actuator_ctrlrange[limited]
    for actuator in range(model.nactuator):
        limits = [] if _FORCE_ARRAYS.intersection(named) else _force_limits(model, actuator)
        if model.actuator_dyntype[actuator] == mujoco.mjtDyn.mjDYN_MUSCLE:
            limits.append(np.array([0.0, 1.0]))  # A muscle clamps its control by itself.
        for control in controls_of(model, actuator):
            for limit in limits:
                low = max(ranges[control, 0], limit.min())
                high = min(ranges[control, 1], limit.max())
                if low < high:
                    ranges[control] = low, high
    return ranges


def _is_switched_off(model: Any, actuator: int) -> bool:
    group = int(model.actuator_group[actuator])
    return 0 <= group <= 30 and bool(model.opt.disableactuator >> group & 1)


def _force_limits(model: Any, actuator: int) -> list[Floats]:
    """Return the limits of a motor's force, each as a range of its control.

    Only a motor's force is a multiple of its control. The force of a servo depends on its state, so
    that a limit of force says nothing about its setpoint.
    """
    gain = model.actuator_gainprm[actuator, 0]
    is_motor = (
        model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED
        and model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE
        and model.actuator_dyntype[actuator] == mujoco.mjtDyn.mjDYN_NONE
        and model.actuator_plugin[actuator] < 0
    )
    if not (is_motor and gain):
        return []
    limits = []
    if model.actuator_forcelimited[actuator]:
        limits.append(model.actuator_forcerange[actuator] / gain)
    # The limit of a joint or a tendon is on a sum, and so bounds only a motor that is alone on it.
    kinds, target = model.actuator_trntype, model.actuator_trnid[actuator, 0]
    on_joint = kinds[actuator] in _ON_JOINT
    alike = np.isin(kinds, _ON_JOINT) if on_joint else kinds == kinds[actuator]
    sharing = np.flatnonzero(alike & (model.actuator_trnid[:, 0] == target))
    if sum(not _is_switched_off(model, each) for each in sharing.tolist()) != 1:
        return limits
    gear = model.actuator_gear[model.actuator_outadr[actuator], 0]
    if on_joint and gear and model.jnt_actfrclimited[target] and not model.jnt_actgravcomp[target]:
        limits.append(model.jnt_actfrcrange[target] / (gain * gear))
    if kinds[actuator] == _Transmission.mjTRN_TENDON and model.tendon_actfrclimited[target]:
        limits.append(model.tendon_actfrcrange[target] / gain)
    return limits
