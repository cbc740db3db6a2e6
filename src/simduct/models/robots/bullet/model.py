"""A URDF on PyBullet, as a model."""

import copy
import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simduct.core.errors import MissingExtraError, require_extra
from simduct.core.identity import Identity
from simduct.core.model import Simulator
from simduct.core.values import Floats
from simduct.models.robots.bullet.robot import read_robot
from simduct.models.robots.guards import require_flags
from simduct.models.robots.ports import Addresses, named_in, wire

_STEP = 1e-3  # s
_FROM_SOURCE = (
    "Except for Python 3.11 on Linux, pip compiles it, which needs a C++ compiler and Python's "
    "headers (apt install g++ python3-dev). Or take it ready-made: "
    "conda install --channel conda-forge pybullet"
)


class Bullet:
    """A robot on PyBullet, without the drag, motors and speed limit that Bullet adds unasked.

    Args:
        file: The URDF.
        signals: The address of each signal, as in `{"angle": "joint.elbow.position"}`, or a list
            of addresses to stack. By default, all under names such as `elbow_position`.
        step: The solver's step in seconds; 1 ms by default.
        floating: Whether the base is free. Otherwise it is fixed at the origin.
        floor: Whether there is ground at z = 0. A free base starts on it, unless told where.
        camera: Whether Bullet draws the robot even for a task that has a scene.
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
        camera: bool = False,
    ) -> None:
        try:
            require_extra("pybullet", "bullet", "Bullet")
        except MissingExtraError as error:
            raise MissingExtraError(f"{error}\n{_FROM_SOURCE}") from None
        require_flags(floating=floating, floor=floor, camera=camera)
        path = Path(file).expanduser().absolute()
        robot = read_robot(path, floating=floating, floor=floor, named=named_in(signals))
        self.camera: bool | str = camera
        self._robot = robot
        self._wiring = wire(
            robot.ports,
            signals,
            pose=robot.pose_size,
            step=_STEP if step is None else step,
            replays=True,
            shares_process=True,
        )
        self.interface = self._wiring.interface

    def open(self, period: float) -> Simulator:
        from simduct.models.robots.bullet.simulator import BulletSimulator

        return BulletSimulator(self._robot, self._wiring, period, self.interface.substeps(period))

    def halved(self, period: float) -> tuple["Bullet", float]:
        finer, step = copy.copy(self), period / self.interface.substeps(period) / 2
        finer.interface = dataclasses.replace(self.interface, step=step)
        return finer, step

    def renderer(self, size: tuple[int, int]) -> Callable[[Floats], NDArray[np.uint8]]:
        from simduct.models.robots.bullet.camera import BulletCamera

        return BulletCamera(self._robot, size)
