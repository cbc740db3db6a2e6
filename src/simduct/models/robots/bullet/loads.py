"""Works out the forces on a robot's links in the last solver step, in the world's frame.

Bullet's own joint sensor leaves out what a motor, a joint's stop or a gear transmits. So a joint's
reaction is worked out from the change of momentum of all links beyond it.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from simduct.core.values import Floats, Value
from simduct.models.robots.bullet.world import World, cross, turned


class Reactions:
    """The forces and torques with which some joints hold the links beyond them."""

    def __init__(self, world: World, joints: Iterable[str], step: float) -> None:
        self._world, self._step = world, step
        self._beyond = {name: _links_beyond(world, world.joints[name]) for name in joints}
        self._links = {link for links in self._beyond.values() for link in links}
        self._before: dict[int, tuple[Floats, Floats]] = {}
        self._pushes: Mapping[int, Value] = {}

    def before_last_step(self, pushes: Mapping[int, Value]) -> None:
        """Note the momenta of the links, and the forces with which inputs will push them."""
        self._before = {link: _momentum(self._world, link) for link in self._links}
        self._pushes = pushes

    def of(self, joint: str, gravity: Value) -> dict[str, Floats]:
        """Return a joint's force, and its torque about the origin of its child link."""
        world, links, step = self._world, self._beyond[joint], self._step
        origin, force, torque = world.motion(links[0])["position"], np.zeros(3), np.zeros(3)
        for link in links:
            linear, angular = np.subtract(_momentum(world, link), self._before[link]) / step
            weight = world.bullet.getDynamicsInfo(world.body, link)[0] * np.asarray(gravity)
            needed = linear - weight - self._pushes.get(link, 0)
            force += needed
            torque += cross(world.centre(link)[0] - origin, needed) + angular
            for point, touch in contacts(world, link):
                force -= touch
                torque -= cross(point - origin, touch)
        return {"reaction_force": force, "reaction_torque": torque}


def contacts(world: World, link: int) -> Iterator[tuple[Floats, Floats]]:
    """Yield the point and the force of each contact of a link."""
    for point in world.bullet.getContactPoints(world.body, linkIndexA=link):
        force = np.zeros(3)
        for size, direction in ((9, 7), (10, 11), (12, 13)):  # The normal, and two frictions.
            force += np.multiply(point[size], point[direction])
        yield np.array(point[5]), force


def _links_beyond(world: World, joint: int) -> list[int]:
    """Return the child of a joint, and all links that hang from it."""
    links = [joint]
    for link in range(joint + 1, len(world.joints)):  # Bullet numbers a parent before its children.
        if world.bullet.getJointInfo(world.body, link)[16] in links:
            links.append(link)
    return links


def _momentum(world: World, link: int) -> tuple[Floats, Floats]:
    """Return a link's linear momentum, and its angular momentum about its centre of mass."""
    mass, _, moments = world.bullet.getDynamicsInfo(world.body, link)[:3]
    _, (w, x, y, z), velocity, spin = world.centre(link)
    return mass * np.array(velocity), turned((w, x, y, z), moments * turned((w, -x, -y, -z), spin))
