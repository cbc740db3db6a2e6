"""Places and aims a camera so that a robot fills the picture and stays in it."""

import math
from collections.abc import Callable

import numpy as np

from simduct.core.values import Floats

Box = tuple[Floats, Floats]  # The lowest corner and the highest.

# The slope of the view's edge, across the picture's shorter side.
_SLOPE = math.tan(math.radians(35 / 2))
_TRIALS = 64


class Framing:
    """A view that covers all that the robot's hinges can reach, and follows it if it leaves.

    `random_extent` turns the hinges to random angles, and returns the robot's bounding box. It
    leaves sliding joints alone, because one may be a rail that is far longer than the robot.
    """

    def __init__(
        self,
        random_extent: Callable[[np.random.Generator], Box],
        size: tuple[int, int],
        *,
        floating: bool,
    ) -> None:
        random = np.random.default_rng(0)
        corners = np.concatenate([random_extent(random) for _ in range(_TRIALS)])
        low, high = corners.min(axis=0), corners.max(axis=0)
        self._centre = (low + high) / 2
        self._half = max((high - low).max() / 2, 1e-3) * (1.4 if floating else 1.05)
        self.distance = 1.25 * self._half / _SLOPE
        self.upright_degrees = 2 * math.degrees(math.atan(_SLOPE * max(size[1] / size[0], 1)))

    def target(self, robot: Box, moved: Floats) -> Floats:
        """Return the point to look at, given the robot's box and how far its base has `moved`."""
        low, high = robot
        target: Floats = np.clip(self._centre + moved, high - self._half, low + self._half)
        return target
