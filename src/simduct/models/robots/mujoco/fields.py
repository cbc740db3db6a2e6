"""Finds the elements of MuJoCo's arrays that each address refers to."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from simduct.core.signal import MOST_ELEMENTS
from simduct.models.robots.guards import split
from simduct.models.robots.mujoco.actuators import actuator_refusal, control_ranges, controls_of
from simduct.models.robots.mujoco.arrays import (
    INVERSE,
    ROLES,
    data_refusal,
    flag_refusal,
    model_refusal,
)
from simduct.models.robots.mujoco.friction import Friction, friction_of
from simduct.models.robots.ports import IMMOVABLE, Port, body_ports, gravity_port, joint_ports

_Joint, _Sensor = mujoco.mjtJoint, mujoco.mjtSensor
_LOAD_CELLS = [int(_Sensor.mjSENS_FORCE), int(_Sensor.mjSENS_TORQUE)]
_MEASURED = {"velocity": _Sensor.mjSENS_FRAMELINVEL, "spin": _Sensor.mjSENS_FRAMEANGVEL}
_UNITS = {
    "m": "RANGEFINDER TENDONPOS FRAMEPOS SUBTREECOM GEOMDIST",
    "m/s": "VELOCIMETER TENDONVEL FRAMELINVEL SUBTREELINVEL",
    "m/s^2": "ACCELEROMETER FRAMELINACC",
    "rad/s": "GYRO BALLANGVEL FRAMEANGVEL",
    "N": "TOUCH FORCE",
    "N*m": "TORQUE",
    "s": "CLOCK",
}
_SENSOR_UNITS = {
    int(getattr(_Sensor, f"mjSENS_{kind}")): unit
    for unit, kinds in _UNITS.items()
    for kind in kinds.split()
}


@dataclass(frozen=True)
class Place:
    """Some elements of a flattened array, which is in `MjModel` for a parameter, else in `MjData`.

    Attributes:
        start: Where a reset sets the quantity, if that is not where it is read.
        lags: Whether `mj_step` leaves the quantity one solver step out of date.
        body: The index of the body to which the quantity belongs.
        friction: For a body's friction, the contacts in which it counts.
    """

    array: str
    indices: NDArray[np.intp]
    start: "Place | None" = None
    lags: bool = False
    body: int = 0
    friction: Friction | None = None


Found = Iterator[tuple[str, Port, Place]]


def find_addresses(
    spec: Any, model: Any, named: Collection[str]
) -> tuple[dict[str, Port], dict[str, Place]]:
    """Return the port and the place of every address of `model`, which is `spec` compiled.

    `named` has the addresses that the user has asked for.
    """
    data = mujoco.MjData(model)
    controls = _controls(model, data, named)
    found = [*_joints(model), *_actuators(model, controls), *_sensors(model), *_bodies(model)]
    found += _raw(spec, model, data, controls, named)
    found += [(*each, _span("gravity", 0, 3)) for each in gravity_port(model.opt.gravity).items()]
    flagged = {array: flag_refusal(model, array) for array in {place.array for *_, place in found}}
    ports = {at: port.refused(flagged[place.array]) for at, port, place in found}
    return ports, {at: place for at, _, place in found}


def pose_of(model: Any) -> list[Place]:
    """Return the places of the state that decides the picture."""
    sizes = {"qpos": model.nq, "mocap_pos": 3 * model.nmocap, "mocap_quat": 4 * model.nmocap}
    return [_span(array, 0, size) for array, size in sizes.items() if size]


def with_sensors(spec: Any, model: Any, places: Mapping[str, Place]) -> dict[str, Place]:
    """Add a sensor to `spec` for each body velocity in `places`, and return the new places.

    MuJoCo does not otherwise keep the velocity of a body's origin.
    """
    placed, first = dict(places), model.nsensordata
    for address, place in places.items():
        if place.array in _MEASURED:
            body = next(body for body in spec.bodies if body.id == place.body)
            body.name = body.name or f"simduct_{place.body}"
            kind = mujoco.mjtObj.mjOBJ_XBODY
            spec.add_sensor(type=_MEASURED[place.array], objtype=kind, objname=body.name)
            indices = np.arange(first, first := first + 3)
            placed[address] = dataclasses.replace(place, array="sensordata", indices=indices)
    return placed


def _span(array: str, first: int, size: int = 1, **more: Any) -> Place:
    return Place(array, np.arange(first, first + size), **more)


def _joints(model: Any) -> Found:
    for joint in map(model.joint, range(model.njnt)):
        name = _name(model, "joint", joint.id)
        if (kind := joint.type[0]) == _Joint.mjJNT_FREE or not name:
            continue
        at, dof, ball = joint.qposadr[0], joint.dofadr[0], int(kind == _Joint.mjJNT_BALL)
        turns, damping = kind != _Joint.mjJNT_SLIDE, float(model.dof_damping[dof])
        ports = joint_ports(name, turns=turns, damping=damping)
        places = {
            "position": _span("qpos", at, 1 + 3 * ball),
            "velocity": _span("qvel", dof, 1 + 2 * ball),
            "force": _span("qfrc_applied", dof, 1 + 2 * ball),
            "damping": _span("dof_damping", dof, 1 + 2 * ball),
        }
        for address, port in ports.items():
            place = places[part := split(address)[2]]
            if ball and part != "damping":
                unit = "" if part == "position" else port.unit
                default = np.zeros(3) if part == "force" else None
                port = Port(port.role, unit, place.indices.shape, default)
            yield address, port, place


def _actuators(model: Any, controls: Port) -> Found:
    """Yield the actuators' addresses. One with several controls also has one for each control."""

    def part(index: int | slice, *, unasked: bool = True) -> Port:
        default = controls.default[index]
        low, high = controls.low[index], controls.high[index]
        return Port("input", None, default.shape, default, unasked, low, high, refusal)

    for actuator in range(model.nactuator):
        if not (name := _name(model, "actuator", actuator)):
            continue
        own, refusal = controls_of(model, actuator), actuator_refusal(model, actuator)
        port = part(own[0] if len(own) == 1 else slice(own.start, own.stop))
        yield f"actuator.{name}", port, _span("ctrl", own.start, len(own))
        for number, control in enumerate(own if len(own) > 1 else ()):
            label = mujoco.mj_actuatorInputName(model, actuator, number) or number
            if _is_unused(model, "actuator", whole := f"{name}.{label}"):
                yield f"actuator.{whole}", part(control, unasked=False), _span("ctrl", control)


def _sensors(model: Any) -> Found:
    for sensor in map(model.sensor, range(model.nsensor)):
        size, unit = int(sensor.dim[0]), _SENSOR_UNITS.get(int(sensor.type[0]))
        port = Port("output", unit, (size,) * (size > 1))
        if sensor.type[0] == _Sensor.mjSENS_USER and mujoco.get_mjcb_sensor() is None:
            port = port.refused("nothing computes a <user> sensor. Make it a derived signal.")
        if name := _name(model, "sensor", sensor.id):
            yield f"sensor.{name}", port, _span("sensordata", sensor.adr[0], size, lags=True)


def _bodies(model: Any) -> Found:
    # A force or torque sensor measures a force on a fixed body too.
    weighs = np.isin(model.sensor_type, _LOAD_CELLS).any()
    for body in map(model.body, range(model.nbody)):
        if not (name := _name(model, "body", body.id)):
            continue
        number, joint = body.id, body.jntadr[0]
        free = bool(joint >= 0 and model.jnt_type[joint] == _Joint.mjJNT_FREE)
        at, dof = (model.jnt_qposadr[joint], body.dofadr[0]) if free else (0, 0)
        own = {"lags": True, "body": number}
        places = {
            "position": _span("xpos", 3 * number, 3, start=_span("qpos", at, 3), **own),
            "orientation": _span("xquat", 4 * number, 4, start=_span("qpos", at + 3, 4), **own),
            "velocity": _span("velocity", 0, start=_span("qvel", dof, 3), **own),
            "spin": _span("spin", 0, start=_span("qvel", dof + 3, 3), **own),
            "force": _span("xfrc_applied", 6 * number, 3),
            "mass": _span("body_mass", number, body=number),
        }
        moves = model.body_dofnum[model.body_weldid[number]] > 0
        refusals = {"force": None if moves or weighs else IMMOVABLE}
        if friction := friction_of(model, number):
            places["friction"] = Place("geom_friction", 3 * friction.geoms, friction=friction)
            refusals["friction"] = friction.refusal
        mass = float(body.mass[0]) * bool(number)
        ports = body_ports(
            name, free=free, mass=mass, friction=friction.default if friction else None
        )
        for address, port in ports.items():
            if (part := split(address)[2]) == "friction" or number:
                yield address, port.refused(refusals.get(part)), places[part]


def _controls(model: Any, data: Any, named: Collection[str]) -> Port:
    """Return the port of all controls as one array. Its default is 0, except in a quaternion."""
    low, high = control_ranges(model, named).T
    driven = (each for each in range(model.nactuator) if controls_of(model, each))
    refusal = next(filter(None, (actuator_refusal(model, each) for each in driven)), None)
    return Port("input", None, (model.nu,), data.ctrl.copy(), False, low, high, refusal)


def _raw(spec: Any, model: Any, data: Any, controls: Port, named: Collection[str]) -> Found:
    """Yield the addresses of whole arrays, such as "data.qpos". They are read after `mj_step`."""
    for owner, holder in (("model", model), ("data", data)):
        for name in dir(holder):
            array, address = getattr(holder, name, None), f"{owner}.{name}"
            if not (isinstance(array, np.ndarray) and array.size):
                continue
            if array.dtype.kind != "f" and address not in named:
                continue
            refusal = model_refusal(spec, model, name) if holder is model else data_refusal(name)
            if array.size > MOST_ELEMENTS:
                refusal = f"it has {array.size:,} elements, and the limit is {MOST_ELEMENTS:,}."
            elif not np.isfinite(array).all():
                refusal = "the file has an infinite value in it. Write a large number instead."
            if refusal:
                yield address, Port("output", None, refusal=refusal), _span(name, 0, 0)
                continue
            role: Any = "parameter" if holder is model else ROLES.get(name, "output")
            default = array.astype(np.float64) if role in ("input", "parameter") else None
            port = Port(role, None, array.shape, default, unasked=False)
            place = _span(name, 0, array.size, lags=name == INVERSE)
            yield address, controls if address == "data.ctrl" else port, place


def _name(model: Any, kind: str, number: int) -> str | None:
    """Return a part's name, or else its number, unless another part has that number as its name."""
    name: str = getattr(model, kind)(number).name
    return name or (str(number) if _is_unused(model, kind, str(number)) else None)


def _is_unused(model: Any, kind: str, name: str) -> bool:
    return bool(mujoco.mj_name2id(model, mujoco.mju_str2Type(kind), name) < 0)
