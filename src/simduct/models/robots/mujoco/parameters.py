"""Makes a copy of a compiled model in which parameters act as they would in the file."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from simduct.core.errors import InputError
from simduct.core.values import Floats
from simduct.models.robots.mujoco import geometry
from simduct.models.robots.mujoco.arrays import GEOMETRY
from simduct.models.robots.mujoco.fields import Place
from simduct.models.robots.mujoco.validity import (
    changed_rows,
    complete_rows,
    require_simple_sliders,
)

_RELATIVE_POSE = slice(3, 10)  # Of a weld's row of `eq_data`.


@dataclass(frozen=True)
class Unstated:
    """What the file leaves for the compiler to compute, and the compiled model shows as numbers.

    Attributes:
        materials: The masses and densities from which the inertias of bodies are computed.
        damped_servos: The actuators whose `kv` comes from `dampratio`.
        spring_dampers: The joints whose stiffness and damping come from `springdamper`.
        slack_tendons: The tendons whose spring length is their length in the reference pose.
        welds: The welds that hold their bodies as they are in the reference pose.
        inertia_scale: Whether the solver's scale of inertia is computed from the bodies.
    """

    materials: geometry.Materials
    damped_servos: tuple[int, ...]
    spring_dampers: tuple[int, ...]
    slack_tendons: tuple[int, ...]
    welds: tuple[int, ...]
    inertia_scale: bool


def unstated_in(spec: Any, model: Any) -> Unstated:
    """Return what `spec`, which has been compiled to `model`, leaves to the compiler."""
    return Unstated(
        geometry.materials_of(spec),
        tuple(
            each.id
            for each in spec.actuators
            # In the spec, a dampratio is a positive number in the place of -kv.
            if each.biasprm[2] > 0 and model.actuator_biasprm[each.id, 2] < 0
        ),
        tuple(each.id for each in spec.joints if min(each.springdamper) > 0),
        tuple(each.id for each in spec.tendons if all(each.springlength == -1)),
        tuple(
            each.id
            for each in spec.equalities
            if each.type == mujoco.mjtEq.mjEQ_WELD and not any(each.data[6:10])
        ),
        bool(np.isnan(spec.stat.meaninertia)),
    )


def with_parameters(
    original: Any, unstated: Unstated, places: Mapping[str, Place], changes: Mapping[str, Floats]
) -> Any:
    """Return a copy of `original` with the flat values in `changes` at their addresses.

    An element that keeps the file's value is not imposed: if MuJoCo computes it from another
    parameter, it follows that one.
    """
    model = copy.copy(original)
    whole = {places[at].array: value for at, value in changes.items() if at.startswith("model.")}
    # The geoms come first, as a chosen mass or inertia replaces the one that they give.
    if shapes := GEOMETRY.intersection(whole):
        _write_arrays(model, original, {array: whole.pop(array) for array in sorted(shapes)})
        geometry.reshape_bodies(model, original, unstated.materials)
    _write_arrays(model, original, whole)
    parts = {at: value for at, value in changes.items() if not at.startswith("model.")}
    for address, value in parts.items():
        place = places[address]
        array = getattr(model.opt if address == "world.gravity" else model, place.array)
        if place.array == "body_mass":
            model.body_inertia[place.indices] *= value / array[place.indices]
        array.flat[place.indices] = value
    _set_pair_frictions(model, places, parts)
    if "hfield_size" in whole:
        geometry.resize_height_fields(model)
    geometry.refit_bounds(model, original)
    _place_free_bodies(model, original)
    _set_constants(model, original, unstated)
    return model


def _write_arrays(model: Any, original: Any, arrays: Mapping[str, Floats]) -> None:
    for name, flat in arrays.items():
        array, before = getattr(model, name), getattr(original, name)
        value = flat.reshape(array.shape)
        changed = value != before
        array[changed] = value[changed]
        complete_rows(model, original, name, changed.reshape(len(array), -1).any(axis=1))


def _set_pair_frictions(
    model: Any, places: Mapping[str, Place], changes: Mapping[str, Floats]
) -> None:
    """Give explicit pairs the friction of their bodies."""
    chosen = [
        (friction, float(value[0]))
        for address, value in changes.items()
        if (friction := places[address].friction)
    ]
    # In rising order, so that the greater friction counts in a pair as it does in other contacts.
    for friction, value in sorted(chosen, key=lambda each: each[1]):
        model.pair_friction[friction.pairs, :2] = value


def _place_free_bodies(model: Any, original: Any) -> None:
    """Copy a free body's changed `body_pos` and `body_quat` to `qpos0`, which a reset reads."""
    moved = changed_rows(model, original, "body_pos", "body_quat")[model.jnt_bodyid]
    for joint in np.flatnonzero(moved & (model.jnt_type == mujoco.mjtJoint.mjJNT_FREE)):
        body, first = model.jnt_bodyid[joint], model.jnt_qposadr[joint]
        pose = slice(first, first + 7)
        stated = np.concatenate([model.body_pos[body], model.body_quat[body]])
        if (model.qpos0[pose] != original.qpos0[pose]).any():
            raise InputError(
                f'"model.qpos0" and "model.body_pos" or "model.body_quat" both place the free '
                f'body "{model.body(body).name or body}". Change only one of them.'
            )
        model.qpos0[pose] = stated
        if (model.qpos_spring[pose] == original.qpos_spring[pose]).all():
            model.qpos_spring[pose] = stated


def _set_constants(model: Any, original: Any, unstated: Unstated) -> None:
    """Have MuJoCo compute again what the file left to it, unless a parameter has replaced that."""

    def kept(array: str, rows: Iterable[int], columns: slice = slice(None)) -> list[int]:
        same: NDArray[np.bool_] = getattr(model, array) == getattr(original, array)
        return [row for row in rows if same.reshape(len(same), -1)[row, columns].all()]

    model.eq_data[kept("eq_data", unstated.welds, _RELATIVE_POSE), _RELATIVE_POSE] = 0
    require_simple_sliders(model, original)
    try:
        mujoco.mj_setConst(model, data := mujoco.MjData(model))
    except mujoco.FatalError as error:
        raise InputError(f"MuJoCo refuses these parameters: {error}") from None
    if tendons := kept("tendon_lengthspring", unstated.slack_tendons):
        data.qpos = model.qpos_spring
        mujoco.mj_fwdKinematics(model, data)
        model.tendon_lengthspring[tendons] = data.ten_length[tendons, None]
    if servos := kept("actuator_biasprm", unstated.damped_servos, slice(2, 3)):
        scales = _damping_scales(model, servos) / _damping_scales(original, servos)
        model.actuator_biasprm[servos, 2] *= scales
    for joint in unstated.spring_dampers:
        dofs = np.flatnonzero(model.dof_jntid == joint)
        heavier = original.dof_invweight0[dofs].sum() / model.dof_invweight0[dofs].sum()
        model.jnt_stiffness[kept("jnt_stiffness", [joint])] *= heavier
        model.dof_damping[kept("dof_damping", dofs)] *= heavier
    # These scale the camera's view, which stays the same so that sizes can be compared.
    for name in ("extent", "center", "meansize"):
        setattr(model.stat, name, getattr(original.stat, name))
    if not unstated.inertia_scale:
        model.stat.meaninertia = original.stat.meaninertia


def _damping_scales(model: Any, actuators: list[int]) -> Floats:
    """Return for each servo the root of its stiffness times the inertia that it moves.

    The `kv` of a given damping ratio is in proportion to that.
    """
    mujoco.mj_fwdPosition(model, data := mujoco.MjData(model))
    moments = np.zeros((model.nout, model.nv))
    rows = data.moment_rownnz, data.moment_rowadr, data.moment_colind
    mujoco.mju_sparse2dense(moments, data.actuator_moment, *rows)
    mujoco.mj_solveM(model, data, responses := np.empty_like(moments), moments)
    mobilities = (moments * responses).sum(axis=1)
    outputs = zip(model.actuator_outadr[actuators], model.actuator_outnum[actuators], strict=True)
    inertias = [1 / mobilities[first : first + count].mean() for first, count in outputs]
    return np.asarray(np.sqrt(abs(model.actuator_biasprm[actuators, 1]) * inertias))
