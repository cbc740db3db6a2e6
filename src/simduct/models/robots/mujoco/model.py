"""A MuJoCo file as a model."""

import copy
import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simduct.core.errors import InputError, require_extra, suggest
from simduct.core.model import Simulator
from simduct.core.values import POSE, Floats, require_seconds
from simduct.models.robots.guards import require_flags
from simduct.models.robots.ports import Addresses, wire


class Mujoco:
    """A robot or a world in MJCF or URDF, which MuJoCo advances in threads.

    Args:
        file: The description.
        signals: Each signal's address, as in `{"angle": "joint.elbow.position"}`, or a list of
            addresses for an array. By default all joints, bodies, sensors and actuators, under
            names such as `elbow_position`.
        step: The solver's, in seconds. By default the file's, or 1 ms for URDF.
        floating: Whether the base of a URDF is free to move.
        floor: Adds a plane at z = 0.
        camera: Draws it even for a task that has a scene. A name chooses one of the file's cameras.
    """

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
        from simduct.models.robots.mujoco import fields, loading

        require_flags(floating=floating, floor=floor)
        file = Path(file).expanduser().absolute()
        spec = loading.read_spec(file, floating=floating, floor=floor)
        if step is not None:
            require_seconds("step", step)
            spec.option.timestep = step
        plain = loading.compiled(file, spec)
        cameras = [plain.camera(number).name for number in range(plain.ncam)]
        if isinstance(camera, str) and camera not in cameras:
            raise InputError(f'{file} has no camera "{camera}". {suggest(camera, cameras)}')
        self.camera = camera
        ports, places = fields.survey(plain)
        self._wiring = wire(
            ports,
            signals,
            sum(len(place.indices) for place in fields.pose_of(plain)),
            step=plain.opt.timestep,
            replays=True,
            shares_process=True,
            thread_safe=True,
        )
        self.interface = self._wiring.interface
        used = [at for name in self._wiring.addresses for at in self._wiring.of(name) if at != POSE]
        self._places = fields.with_sensors(spec, plain, {at: places[at] for at in used})
        self._model = loading.compiled(file, spec) if len(spec.sensors) > plain.nsensor else plain

    def open(self, period: float) -> Simulator:
        from simduct.models.robots.mujoco.simulator import MujocoSimulator

        substeps = self.interface.substeps(period)
        return MujocoSimulator(self._model, self._wiring, self._places, substeps)

    def halved(self, period: float) -> tuple["Mujoco", float]:
        finer = copy.copy(self)
        finer._model = copy.copy(self._model)
        finer._model.opt.timestep = step = self._model.opt.timestep / 2
        finer.interface = dataclasses.replace(self.interface, step=step)
        return finer, step

    def photographer(self, size: tuple[int, int]) -> Callable[[Floats], NDArray[np.uint8]]:
        from simduct.models.robots.mujoco.camera import Camera

        return Camera(self._model, size, self.camera if isinstance(self.camera, str) else None)
