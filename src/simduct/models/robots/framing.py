"""Where a camera stands and looks, so that a robot fills its picture and stays in it."""

import math
from collections.abc import Callable

import numpy as np

from simduct.core.values import Floats

Box = tuple[Floats, Floats]  # The lowest corner and the highest.

_SLOPE = math.tan(math.radians(35 / 2))  # Of the view's edge, across the picture's shorter side.
_TRIALS = 64


class Framing:
    """It takes in all that the robot's hinges can reach, and follows a robot that leaves that.

    `bent` turns the hinges at random, and gives a box about the robot. It leaves slides as they
    are, as one may be a rail that is far longer than the robot.
    """

    def __init__(
        self, bent: Callable[[np.random.Generator], Box], size: tuple[int, int], *, floating: bool
    ) -> None:
        random = np.random.default_rng(0)
        corners = np.concatenate([bent(random) for _ in range(_TRIALS)])
        low, high = corners.min(axis=0), corners.max(axis=0)
        self._centre = (low + high) / 2
        self._half = max((high - low).max() / 2, 1e-3) * (1.4 if floating else 1.05)
        self.distance = 1.25 * self._half / _SLOPE
        self.upright_degrees = 2 * math.degrees(math.atan(_SLOPE * max(size[1] / size[0], 1)))

    def target(self, robot: Box, moved: Floats) -> Floats:
        """The point to look at, when the robot's base has `moved` from where it was bent."""
        low, high = robot
        target: Floats = np.clip(self._centre + moved, high - self._half, low + self._half)
        return target
