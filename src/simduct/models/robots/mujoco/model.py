"""A MuJoCo file as a model."""

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simduct.core.errors import InputError, require_extra, suggest
from simduct.core.identity import Identity
from simduct.core.model import Simulator
from simduct.core.values import POSE, Floats, require_seconds
from simduct.models.robots.guards import require_flags
from simduct.models.robots.ports import Addresses, named_in, wire
from simduct.models.robots.urdf_joints import constrained_ports


class Mujoco:
    """A robot or a world in MJCF or URDF, which MuJoCo advances in threads.

    Args:
        file: The MJCF or URDF file.
        signals: Each signal's address, as in `{"angle": "joint.elbow.position"}`, or a list of
            addresses for an array. By default all joints, bodies, sensors and actuators, under
            names such as `elbow_position`.
        step: The solver's step in seconds. By default the file's, or 1 ms for URDF.
        floating: Whether the base of a URDF is free to move.
        floor: Whether there is a ground plane at z = 0.
        camera: Whether MuJoCo draws it even for a task that has a scene. A name chooses one of the
            file's cameras.
    """

    __identity__ = Identity(revision=2)

    def __init__(
        self,
        file: str | os.PathLike[str],
        *,
        signals: Addresses | None = None,
        step: float | None = None,
        floating: bool = False,
        floor: bool = False,
        camera: bool | str = False,
    ) -> None:
        require_extra("mujoco", "mujoco", "Mujoco")
        from simduct.models.robots.mujoco import arrays, fields, loading, overlaps, parameters
        from simduct.models.robots.mujoco.simulator import Layout

        require_flags(floating=floating, floor=floor)
        file = Path(file).expanduser().absolute()
        spec, joints = loading.read_spec(file, floating=floating, floor=floor)
        named = named_in(signals)
        if step is not None:
            require_seconds("step", step)
            spec.option.timestep = step
        plain = loading.compiled(file, spec)
        if any(f"model.{array}" in named for array in arrays.NOT_SIMPLE):
            plain = loading.compiled_in_general_form(file, spec, plain)
        cameras = [plain.camera(number).name for number in range(plain.ncam)]
        if isinstance(camera, str) and camera not in cameras:
            raise InputError(f'{file} has no camera "{camera}". {suggest(camera, cameras)}')
        self.camera = camera
        ports, places = fields.find_addresses(spec, plain, named)
        visible = sorted(named & places.keys() & {f"model.{array}" for array in arrays.VISIBLE})
        pose = [*fields.pose_of(plain), *(places[address] for address in visible)]
        wiring = wire(
            constrained_ports(ports, joints),
            signals,
            sum(len(place.indices) for place in pose),
            step=plain.opt.timestep,
            replays=True,
            shares_process=True,
            thread_safe=True,
        )
        self.interface = wiring.interface
        overlaps.require_separate(wiring, places)
        unstated = parameters.unstated_in(spec, plain)
        used = [at for name in wiring.addresses for at in wiring.of(name) if at != POSE]
        places = fields.with_sensors(spec, plain, {at: places[at] for at in used})
        self._model = loading.compiled(file, spec) if len(spec.sensors) > plain.nsensor else plain
        if any(place.array == "sensordata" for place in places.values()):
            loading.enable_sensors(self._model)
        self._layout = Layout(wiring, places, tuple(visible), unstated, joints)

    def open(self, period: float) -> Simulator:
        from simduct.models.robots.mujoco.simulator import MujocoSimulator

        substeps = self.interface.substeps(period)
        return MujocoSimulator(self._model, self._layout, substeps)

    def require_effective(self, ranges: Mapping[str, tuple[Floats, Floats]]) -> None:
        """Raise if a friction in these ranges would count in no contact."""
        from simduct.models.robots.mujoco.friction import require_frictions_count

        wiring, places = self._layout.wiring, self._layout.places
        lows = dict(wiring.scatter({name: low for name, (low, _) in ranges.items()}))
        if "model.geom_friction" not in lows:
            lowest = {
                address: (friction, float(low))
                for address, low in lows.items()
                if (friction := places[address].friction)
            }
            require_frictions_count(self._model, lowest)

    def halved(self, period: float) -> tuple["Mujoco", float]:
        finer = copy.copy(self)
        finer._model = copy.copy(self._model)
        finer._model.opt.timestep = step = self._model.opt.timestep / 2
        finer.interface = dataclasses.replace(self.interface, step=step)
        return finer, step

    def renderer(self, size: tuple[int, int]) -> Callable[[Floats], NDArray[np.uint8]]:
        from simduct.models.robots.mujoco.camera import MujocoCamera

        name = self.camera if isinstance(self.camera, str) else None
        return MujocoCamera(self._model, self._layout, size, name)
