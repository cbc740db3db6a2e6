"""Where in MuJoCo's arrays each address lies."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from simduct.core.signal import MOST_ELEMENTS
from simduct.models.robots.guards import split
from simduct.models.robots.ports import Port, body_ports, gravity_port, joint_ports

_Joint, _Sensor = mujoco.mjtJoint, mujoco.mjtSensor
_STATES = ("qpos", "qvel", "act")
_INPUTS = ("ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat")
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
    """Some elements of a flattened array: of the model for a parameter, else of the data.

    Attributes:
        start: Where a reset sets it, if not where it is read.
        lags: A step leaves it as it was one solver step earlier.
        body: Whose quantity it is.
    """

    array: str
    indices: NDArray[np.intp]
    start: "Place | None" = None
    lags: bool = False
    body: int = 0


Found = Iterator[tuple[str, Port, Place]]


def survey(model: Any) -> tuple[dict[str, Port], dict[str, Place]]:
    """All addresses. A part without a name goes by its number."""
    found = [*_joints(model), *_actuators(model), *_sensors(model), *_bodies(model), *_raw(model)]
    ((address, port),) = gravity_port(model.opt.gravity).items()
    found.append((address, port, _span("gravity", 0, 3)))
    return {at: port for at, port, _ in found}, {at: place for at, _, place in found}


def pose_of(model: Any) -> list[Place]:
    """All that decides the picture."""
    sizes = {"qpos": model.nq, "mocap_pos": 3 * model.nmocap, "mocap_quat": 4 * model.nmocap}
    return [_span(array, 0, size) for array, size in sizes.items() if size]


def with_sensors(spec: Any, model: Any, places: Mapping[str, Place]) -> dict[str, Place]:
    """MuJoCo keeps no velocities of bodies' origins, so `spec` gets a sensor for each one used."""
    placed, first = dict(places), model.nsensordata
    for address, place in places.items():
        if place.array in _MEASURED:
            body = spec.bodies[place.body]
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
        if (kind := joint.type[0]) == _Joint.mjJNT_FREE:
            continue
        at, dof, ball = joint.qposadr[0], joint.dofadr[0], int(kind == _Joint.mjJNT_BALL)
        turns, damping = kind != _Joint.mjJNT_SLIDE, float(model.dof_damping[dof])
        ports = joint_ports(joint.name or str(joint.id), turns=turns, damping=damping)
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


def _actuators(model: Any) -> Found:
    for actuator in map(model.actuator, range(model.nu)):
        address = f"actuator.{actuator.name or actuator.id}"
        yield address, Port("input", None, default=0.0), _span("ctrl", actuator.id)


def _sensors(model: Any) -> Found:
    for sensor in map(model.sensor, range(model.nsensor)):
        size, unit = int(sensor.dim[0]), _SENSOR_UNITS.get(int(sensor.type[0]))
        port = Port("output", unit, (size,) * (size > 1))
        place = _span("sensordata", sensor.adr[0], size, lags=True)
        yield f"sensor.{sensor.name or sensor.id}", port, place


def _bodies(model: Any) -> Found:
    for body in map(model.body, range(model.nbody)):
        number, joint = body.id, body.jntadr[0]
        free = bool(joint >= 0 and model.jnt_type[joint] == _Joint.mjJNT_FREE)
        at, dof = (model.jnt_qposadr[joint], body.dofadr[0]) if free else (0, 0)
        touching = (model.geom_contype | model.geom_conaffinity) != 0
        geoms = np.flatnonzero((model.geom_bodyid == number) & touching)
        friction = float(model.geom_friction[geoms[0], 0]) if len(geoms) else None
        own = {"lags": True, "body": number}
        places = {
            "position": _span("xpos", 3 * number, 3, start=_span("qpos", at, 3), **own),
            "orientation": _span("xquat", 4 * number, 4, start=_span("qpos", at + 3, 4), **own),
            "velocity": _span("velocity", 0, start=_span("qvel", dof, 3), **own),
            "spin": _span("spin", 0, start=_span("qvel", dof + 3, 3), **own),
            "force": _span("xfrc_applied", 6 * number, 3),
            "mass": _span("body_mass", number),
            "friction": Place("geom_friction", 3 * geoms),
        }
        mass = float(body.mass[0]) * bool(number)
        ports = body_ports(body.name or str(number), free=free, mass=mass, friction=friction)
        for address, port in ports.items():
            if (part := split(address)[2]) == "friction" or number:
                yield address, port, places[part]


def _raw(model: Any) -> Found:
    """Whole arrays, under MuJoCo's own names, and as its step leaves them."""
    data = mujoco.MjData(model)
    buffer = range(data.qpos.ctypes.data, data.qpos.ctypes.data + data.nbuffer * bool(model.nq))
    for owner, holder in (("model", model), ("data", data)):
        for name in dir(holder):
            array = getattr(holder, name, None)
            if not (isinstance(array, np.ndarray) and array.dtype == np.float64):
                continue
            if holder is data and array.ctypes.data not in buffer:  # A step may move the others.
                continue
            if 0 < array.size <= MOST_ELEMENTS and np.isfinite(array).all():
                role: Any = "input" if name in _INPUTS else "state" if name in _STATES else "output"
                role = "parameter" if holder is model else role
                default = array.copy() if role in ("input", "parameter") else None
                port = Port(role, None, array.shape, default, unasked=False)
                yield f"{owner}.{name}", port, _span(name, 0, array.size)
