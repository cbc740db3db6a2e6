"""Checks and completes the changed rows of an array of the model, as the compiler would."""

from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from simduct.core.errors import InputError

_RANGES = {  # The flag without which MuJoCo ignores each range.
    "jnt_range": "jnt_limited",
    "jnt_actfrcrange": "jnt_actfrclimited",
    "tendon_range": "tendon_limited",
    "tendon_actfrcrange": "tendon_actfrclimited",
    "actuator_ctrlrange": "actuator_ctrllimited",
    "actuator_forcerange": "actuator_forcelimited",
    "actuator_actrange": "actuator_actlimited",
}
_HISTORIES = {
    "actuator_delay": "actuator_history",
    "sensor_delay": "sensor_history",
    "sensor_interval": "sensor_history",
}
# The compiler sets memory aside for each element of these that is not zero.
_ALLOCATING = ("jnt_springyield", "tendon_springyield", "wrap_capstan")
_WITH_OPTIONAL_STATES = [int(mujoco.mjtGain.mjGAIN_PID), int(mujoco.mjtGain.mjGAIN_DCMOTOR)]
_WRAPS_WITH_FACTOR = [int(mujoco.mjtWrap.mjWRAP_JOINT), int(mujoco.mjtWrap.mjWRAP_PULLEY)]
_WRAP_OWNERS = {
    int(mujoco.mjtWrap.mjWRAP_JOINT): "jnt_bodyid",
    int(mujoco.mjtWrap.mjWRAP_SITE): "site_bodyid",
    int(mujoco.mjtWrap.mjWRAP_SPHERE): "geom_bodyid",
    int(mujoco.mjtWrap.mjWRAP_CYLINDER): "geom_bodyid",
}


def changed_rows(model: Any, original: Any, *arrays: str) -> NDArray[np.bool_]:
    """Return for each row whether `model` differs from `original` there in one of the `arrays`."""
    differences = [getattr(model, each) != getattr(original, each) for each in arrays]
    return np.asarray(np.column_stack(differences).any(axis=1))


def complete_rows(model: Any, original: Any, name: str, changed: NDArray[np.bool_]) -> None:
    """Normalise directions and switch on ranges in the `changed` rows of the array `name`.

    Raises:
        InputError: A row holds what the file could not, or what the compiled model would ignore.
    """
    array, before = getattr(model, name), getattr(original, name)

    def refuse(rows: NDArray[np.bool_], reason: str) -> None:
        for row in np.flatnonzero(rows & changed)[:1]:
            raise InputError(f'Row {row} of "model.{name}" cannot be {array[row]}: {reason}')

    if name.endswith("quat") or name in ("jnt_axis", "light_dir"):
        lengths = np.linalg.norm(array, axis=1)
        refuse(lengths == 0, "it has no direction. Narrow its start.")
        array[changed] /= lengths[changed, None]
    elif name in _RANGES:
        limited = getattr(model, _RANGES[name])
        refuse(array.any(axis=1) & (array[:, 0] >= array[:, 1]), "its ends must rise.")
        refuse(
            before.any(axis=1) & (limited == 0), "the file switches that limit off. Switch it on."
        )
        limited[changed] = array[changed].any(axis=1)
    elif name in _HISTORIES:
        samples = getattr(model, _HISTORIES[name])[:, 0]
        refuse(samples == 0, "it needs a history. Give that element an nsample in the file.")
    elif name == "body_mass":
        refuse(array <= 0, "a mass must be above 0. Narrow its start.")
    elif name == "body_inertia":
        lopsided = 2 * array.max(axis=1) > array.sum(axis=1) * (1 + 1e-9)
        impossible = lopsided | (array.min(axis=1) <= 0)
        refuse(impossible, "each moment must be above 0, and at most the sum of the other two.")
    elif name == "wrap_prm":
        refuse(~np.isin(model.wrap_type, _WRAPS_WITH_FACTOR), "it is no coefficient or divisor.")
    elif name == "geom_fluid":
        toggled = (array[:, 0] != before[:, 0]) | (before[:, 0] == 0)
        refuse(toggled, 'the fluidshape of a geom is settled in the file, and must be "ellipsoid".')
    elif name in (*_ALLOCATING, "actuator_dynprm", "actuator_gainprm"):
        toggled = ((array == 0) != (before == 0)).reshape(len(array), -1).any(axis=1)
        if name not in _ALLOCATING:
            toggled &= np.isin(model.actuator_gaintype, _WITH_OPTIONAL_STATES)
        refuse(toggled, "a change from or to 0 would add or remove a state. Make it in the file.")


def require_simple_sliders(model: Any, original: Any) -> None:
    """Raise if a body that was compiled as "simple", with a diagonal inertia, no longer is."""
    broken = model.body_ipos.any(axis=1) | ~np.isclose(abs(model.body_iquat[:, 0]), 1, 0, 1e-14)
    broken[model.jnt_bodyid[changed_rows(model, original, "jnt_axis", "jnt_pos")]] = True
    for tendon in np.flatnonzero(model.tendon_armature != original.tendon_armature):
        wraps = slice(first := model.tendon_adr[tendon], first + model.tendon_num[tendon])
        parts = zip(model.wrap_type[wraps], model.wrap_objid[wraps], strict=True)
        for kind, part in parts:
            if owners := _WRAP_OWNERS.get(kind):
                broken[getattr(model, owners)[part]] = True
    for body in np.flatnonzero(broken & (model.body_simple > 0)):
        raise InputError(
            f'MuJoCo has simplified the inertia of the body "{model.body(body).name or body}", '
            'which these parameters would undo. Give that body simple="false" in the file.'
        )
