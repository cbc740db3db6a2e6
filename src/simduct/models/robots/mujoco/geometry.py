"""Recomputes what MuJoCo's compiler derives from geoms: bounding volumes and body inertias.

`mj_setConst` leaves both alone, so that a geom that has grown would pass through others.
"""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from simduct.core.errors import InputError
from simduct.core.values import Floats
from simduct.models.robots.mujoco.friction import describe_geom
from simduct.models.robots.mujoco.validity import changed_rows

_Geom = mujoco.mjtGeom
_PRIMITIVES = [
    int(getattr(_Geom, f"mjGEOM_{kind}"))
    for kind in ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX")
]
_INERTIAL = ("body_mass", "body_inertia", "body_ipos", "body_iquat")


@dataclass(frozen=True)
class Materials:
    """What the file says about the masses of geoms, which the compiled model does not keep.

    Attributes:
        inferred: For each body, whether its inertia is that of its geoms.
        geoms: For each geom, the arguments of `add_geom` that decide its mass.
    """

    inferred: tuple[bool, ...]
    geoms: tuple[dict[str, float], ...]


def materials_of(spec: Any) -> Materials:
    """Return the materials of a `spec` that has been compiled."""
    source = mujoco.mjtInertiaFromGeom
    inferred = tuple(
        body.compiler.inertiafromgeom == source.mjINERTIAFROMGEOM_TRUE
        or (
            body.compiler.inertiafromgeom == source.mjINERTIAFROMGEOM_AUTO
            and bool(np.isnan(body.ipos[0]))
        )
        for body in sorted(spec.bodies, key=lambda body: body.id)
    )
    geoms = []
    for geom in sorted(spec.geoms, key=lambda geom: geom.id):
        first, last = geom.compiler.inertiagrouprange
        given = {"mass": geom.mass, "density": geom.density, "typeinertia": int(geom.typeinertia)}
        geoms.append(given if first <= geom.group <= last else {"mass": 0.0})
    return Materials(inferred, tuple(geoms))


def reshape_bodies(model: Any, original: Any, materials: Materials) -> None:
    """Recompute the bounds and the inertia of each body whose geoms differ from `original`."""
    resized = changed_rows(model, original, "geom_size")
    for geom in np.flatnonzero(resized & ~np.isin(model.geom_type, _PRIMITIVES)).tolist():
        if model.geom_type[geom] != _Geom.mjGEOM_PLANE:
            raise InputError(
                f'"model.geom_size" changes {describe_geom(model, geom)}, whose size is that of '
                "its mesh or height field. Leave that row as it is."
            )
    moved = changed_rows(model, original, "geom_pos", "geom_quat")
    for body in np.unique(model.geom_bodyid[resized | moved]):
        geoms = np.flatnonzero((model.geom_bodyid == body) & np.isin(model.geom_type, _PRIMITIVES))
        alone = _compile_body(model, geoms, materials)
        for array in ("geom_rbound", "geom_aabb", "geom_fluid"):
            getattr(model, array)[geoms] = getattr(alone, array)
        if materials.inferred[body] and model.body_dofnum[model.body_weldid[body]]:
            _require_reproduced(original, body, _compile_body(original, geoms, materials))
            for array in _INERTIAL:
                getattr(model, array)[body] = getattr(alone, array)[1]


def resize_height_fields(model: Any) -> None:
    """Give the geoms of height fields the size and the bounds of their `hfield_size`."""
    for geom in np.flatnonzero(model.geom_type == _Geom.mjGEOM_HFIELD):
        x, y, top, base = size = model.hfield_size[model.geom_dataid[geom]]
        if not (size > 0).all():
            raise InputError(f'"model.hfield_size" must be above 0, not {size}. Narrow its start.')
        model.geom_size[geom] = x, y, top / 4 + base / 2
        model.geom_aabb[geom] = 0, 0, (top - base) / 2, x, y, (top + base) / 2
        model.geom_rbound[geom] = np.linalg.norm([x, y, max(top, base)])


def refit_bounds(model: Any, original: Any) -> None:
    """Fit the tree of bounding boxes of each body that differs from `original` to its geoms.

    The tree is stored in the body's inertial frame, so that it also changes with that frame.
    """
    bodies = changed_rows(model, original, "body_ipos", "body_iquat")
    geoms = changed_rows(model, original, "geom_aabb", "geom_pos", "geom_quat")
    bodies[model.geom_bodyid[geoms]] = True
    for body in np.flatnonzero(bodies & (model.body_bvhadr >= 0)).tolist():
        _refit(model, body, 0)
    if changed_rows(model, original, "geom_margin", "geom_gap").any():
        model.body_margin[:] = 0
        np.maximum.at(model.body_margin, model.geom_bodyid, model.geom_margin + model.geom_gap)


def _refit(model: Any, body: int, node: int) -> tuple[Floats, Floats]:
    """Fit a node and those below it. Return the lowest and the highest corner of its box."""
    at = model.body_bvhadr[body] + node
    if (geom := model.bvh_nodeid[at]) >= 0:
        inward, turn = _matrix(model.body_iquat[body]).T, _matrix(model.geom_quat[geom])
        middle = model.geom_pos[geom] + turn @ model.geom_aabb[geom, :3]
        middle = inward @ (middle - model.body_ipos[body])
        half = abs(inward @ turn) @ model.geom_aabb[geom, 3:]
        low, high = middle - half, middle + half
    else:
        corners = np.concatenate([_refit(model, body, n) for n in model.bvh_child[at] if n >= 0])
        low, high = corners.min(axis=0), corners.max(axis=0)
    model.bvh_aabb[at] = *(low + high) / 2, *(high - low) / 2
    return low, high


def _matrix(quaternion: Floats) -> Floats:
    mujoco.mju_quat2Mat(matrix := np.empty(9), quaternion)
    return matrix.reshape(3, 3)


def _compile_body(model: Any, geoms: NDArray[np.intp], materials: Materials) -> Any:
    """Return a model of one body with these geoms, so that MuJoCo's own formulas are used."""
    spec = mujoco.MjSpec()
    body = spec.worldbody.add_body()
    for geom in geoms:
        body.add_geom(
            name=model.geom(geom).name or f"number {geom}",
            type=int(model.geom_type[geom]),
            size=model.geom_size[geom],
            pos=model.geom_pos[geom],
            quat=model.geom_quat[geom],
            fluid_ellipsoid=int(model.geom_fluid[geom, 0]),
            fluid_coefs=model.geom_fluid[geom, 1:6],
            **materials.geoms[geom],
        )
    try:
        return spec.compile()
    except ValueError as error:
        reason = " ".join(str(error).split())
        raise InputError(f'MuJoCo refuses "model.geom_size": {reason}. Narrow its start.') from None


def _require_reproduced(original: Any, body: int, alone: Any) -> None:
    """Raise unless the body's primitive geoms alone account for its inertia in the file."""
    for array in ("body_mass", "body_inertia"):
        if not np.allclose(getattr(alone, array)[1], getattr(original, array)[body], 1e-6, 0):
            name = original.body(body).name or body
            raise InputError(
                f'A parameter changes the size or the pose of a geom of the body "{name}", whose '
                "inertia would have to change with it. It cannot be recomputed, because it comes "
                "from a mesh, or a <compiler> option has adjusted it. Give the body an <inertial> "
                "in the file."
            )
