"""Resets and steps a compiled MuJoCo model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from numpy.lib.stride_tricks import as_strided

from simduct.core.errors import log
from simduct.core.values import POSE, Floats, Value
from simduct.models.robots.guards import blown_up, require_physical, split
from simduct.models.robots.mujoco.arrays import AFTER_CONSTRAINTS, INVERSE, SUBTREE_VELOCITIES
from simduct.models.robots.mujoco.fields import Place, pose_of
from simduct.models.robots.mujoco.motors import Motors
from simduct.models.robots.mujoco.overlaps import require_agreement, require_one_mocap_pose
from simduct.models.robots.mujoco.parameters import Unstated, with_parameters
from simduct.models.robots.ports import RobotWiring
from simduct.models.robots.urdf_joints import UrdfJoint

_Warning = mujoco.mjtWarning
_BLOWN_UP = [_Warning.mjWARN_BADQPOS, _Warning.mjWARN_BADQVEL, _Warning.mjWARN_BADQACC]
_ON_DEMAND = {
    AFTER_CONSTRAINTS: mujoco.mj_rnePostConstraint,
    SUBTREE_VELOCITIES: mujoco.mj_subtreeVel,
}

Link = tuple[Floats, Any, Any]
"""A view of MuJoCo's memory, indices into it, and the matching indices in a vector of signals."""


@dataclass(frozen=True)
class Layout:
    """What a simulator and a camera need besides the compiled model.

    Attributes:
        places: Where each address in `wiring` lies in MuJoCo's arrays.
        visible: The addresses of the parameters that change a picture. Their values follow the
            state in the output `POSE`.
        joints: The joints of a URDF.
    """

    wiring: RobotWiring
    places: Mapping[str, Place]
    visible: tuple[str, ...]
    unstated: Unstated
    joints: Mapping[str, UrdfJoint]


class MujocoSimulator:
    """One running MuJoCo simulation. It shares `model` with others until a parameter changes."""

    def __init__(self, model: Any, layout: Layout, substeps: int) -> None:
        # Without a handler, MuJoCo writes MUJOCO_LOG.TXT into the working folder.
        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(_warn)
        self._shared = self._model = model
        self._layout, self._wiring, self._places = layout, layout.wiring, layout.places
        self._substeps, self._step = substeps, mujoco.mj_step
        self._data = mujoco.MjData(model)
        self._warnings = self._data.warning.number
        self._changes: dict[str, list[float]] = {}
        interface = layout.wiring.interface
        written, read = map(self._places_of, (interface.inputs, interface.outputs))
        self._inputs, self._outputs = self._link(written), self._link(read)
        self._lagging = self._link(read, lagging=True)
        self._flat = np.empty(sum(interface.signals[name].size for name in interface.outputs))
        self._appearance = self._flat[sum(len(place.indices) for place in read) :]
        arrays = {place.array for place in read}
        self._on_demand = [work for made, work in _ON_DEMAND.items() if arrays.intersection(made)]
        self._needs_inverse = INVERSE in arrays
        self._driven = {i for p in written if p.array == "qfrc_applied" for i in p.indices.tolist()}

    def reset(self, values: Mapping[str, Value], seed: int) -> Mapping[str, Value]:
        interface, data = self._wiring.interface, self._data
        self._set_parameters({name: values[name] for name in interface.parameters})
        mujoco.mj_resetData(self._model, data)
        self._start({n: v for n, v in values.items() if n not in interface.parameters})
        if self._layout.joints and self._driven:
            motors = Motors(self._model, data, self._layout.joints, self._driven)
            motors.limit_efforts()
            self._step = motors.step
        mujoco.mj_forward(self._model, data)
        for work in self._on_demand:
            work(self._model, data)
        self._read(self._outputs)
        self._read_lagging()
        return interface.named(self._checked())

    def advance(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        flat = [np.ravel(inputs[name]) for name in self._wiring.interface.inputs]
        return self._wiring.interface.named(self.advance_flat(np.concatenate([*flat, []])))

    def advance_flat(self, inputs: Floats) -> Floats:
        if self._inputs:
            memory, elements, _ = self._inputs
            memory[elements] = inputs
        self._step(self._model, self._data, self._substeps)
        for work in self._on_demand:
            work(self._model, self._data)
        self._read(self._outputs)
        if self._lagging:
            mujoco.mj_forward(self._model, self._data)
            self._read_lagging()
        return self._checked()

    def close(self) -> None:
        """Do nothing, as MuJoCo's memory is freed with this object."""

    def _read(self, link: Link | None) -> None:
        if link:
            memory, elements, where = link
            self._flat[where] = memory[elements]

    def _read_lagging(self) -> None:
        """Read the outputs that `mj_step` leaves out of date. Call `mj_forward` first."""
        if self._needs_inverse:
            mujoco.mj_inverse(self._model, self._data)
        self._read(self._lagging)

    def _checked(self) -> Floats:
        """Return the outputs, or NaN after a blow-up. Raise for any other warning of MuJoCo.

        After a blow-up MuJoCo resets itself, and only its count of warnings shows that.
        """
        if np.count_nonzero(self._warnings):
            if self._warnings[[*map(int, _BLOWN_UP)]].any():
                reason = "MuJoCo blew up, and has started anew by itself"
                return blown_up(self._wiring.interface, reason, self._model.opt.timestep)
            kind = int(self._warnings.argmax())
            raise RuntimeError(mujoco.mju_warningText(kind, self._data.warning.lastinfo[kind]))
        return self._flat

    def _set_parameters(self, parameters: Mapping[str, Value]) -> None:
        wiring, layout = self._wiring, self._layout
        given = dict(wiring.scatter(parameters))
        defaults = dict(wiring.scatter({n: wiring.interface.defaults[n] for n in parameters}))
        changes = {
            address: np.ravel(require_physical(address, value)).tolist()
            for address, value in given.items()
            if np.any(value != defaults[address])
        }
        if changes != self._changes:
            model = self._shared
            if changes:
                arrays = {at: np.array(value, np.float64) for at, value in changes.items()}
                model = with_parameters(model, layout.unstated, self._places, arrays)
            self._model, self._changes = model, changes
        if layout.visible:
            self._appearance[:] = np.concatenate([np.ravel(given[at]) for at in layout.visible])

    def _start(self, values: Mapping[str, Value]) -> None:
        """Write the inputs and the chosen states, and start each mimic joint with its leader."""
        model, data, starts = self._model, self._data, dict(self._wiring.scatter(values))
        if model.nmocap:
            require_one_mocap_pose(model, self._shared, starts)
        # A spin is stored in the body's own frame, so it comes after the orientation.
        for address in sorted(starts, key=lambda address: split(address)[2] == "spin"):
            place, value = self._places[address], require_physical(address, starts[address])
            if place.start and split(address)[2] == "spin":
                mujoco.mj_kinematics(model, data)
                value = value @ data.xmat[place.body].reshape(3, 3)
            place, value = place.start or place, np.ravel(value)
            require_agreement(address, place, value, starts)
            getattr(data, place.array).flat[place.indices] = value
        for name, joint in self._layout.joints.items():
            if mimic := joint.mimic:
                follower, leader = data.joint(name), data.joint(mimic.leader)
                if "data.qpos" not in starts:
                    follower.qpos = mimic.multiplier * leader.qpos + mimic.offset
                if "data.qvel" not in starts:
                    follower.qvel = mimic.multiplier * leader.qvel

    def _places_of(self, names: Iterable[str]) -> list[Place]:
        addresses = (address for name in names for address in self._wiring.of(name))
        each = (pose_of(self._shared) if at == POSE else [self._places[at]] for at in addresses)
        return [place for places in each for place in places]

    def _link(self, places: list[Place], *, lagging: bool = False) -> Link | None:
        """Return one view of MuJoCo's memory through which all `places` are read or written.

        MuJoCo's arrays lie in one buffer, so a single indexing operation replaces one for each
        array.
        """
        wanted = np.repeat([p.lags == lagging for p in places], [len(p.indices) for p in places])
        if not wanted.any():
            return None
        arrays = [getattr(self._data, place.array) for place in places]
        first = min(arrays, key=lambda array: array.ctypes.data)
        offsets = ((array.ctypes.data - first.ctypes.data) // first.itemsize for array in arrays)
        elements = np.concatenate([o + p.indices for o, p in zip(offsets, places, strict=True)])
        memory = as_strided(first, (elements.max() + 1,), (first.itemsize,))
        where = slice(len(wanted)) if wanted.all() else np.flatnonzero(wanted)
        return memory, elements[wanted], where


def _warn(message: str) -> None:
    log.warning("MuJoCo: %s", message)
