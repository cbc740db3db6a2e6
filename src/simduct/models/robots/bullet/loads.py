"""The forces on a robot's links in the last solver step, in the world's frame.

Bullet's own joint sensor leaves out what a motor, a joint's stop or a gear transmits. So a joint's
reaction is worked out from the change of momentum of all links beyond it.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from simduct.core.values import Floats, Value
from simduct.models.robots.bullet.world import World, cross, turned

Momenta = dict[int, tuple[Floats, Floats]]
"""For some links, the linear momentum, and the angular momentum about the centre of mass."""


def links_beyond(world: World, joint: int) -> list[int]:
    """Return the child of a joint, and all links that hang from it."""
    links = [joint]
    for link in range(joint + 1, len(world.joints)):  # Bullet numbers a parent before its children.
        if world.bullet.getJointInfo(world.body, link)[16] in links:
            links.append(link)
    return links


def momenta(world: World, links: Iterable[int]) -> Momenta:
    """Return the present momenta of `links`."""
    found = {}
    for link in links:
        mass, _, moments = world.bullet.getDynamicsInfo(world.body, link)[:3]
        _, (w, x, y, z), velocity, spin = world.centre(link)
        angular = turned((w, x, y, z), moments * turned((w, -x, -y, -z), spin))
        found[link] = mass * np.array(velocity), angular
    return found


def contacts(world: World, link: int) -> Iterator[tuple[Floats, Floats]]:
    """Yield the point and the force of each contact of a link."""
    for point in world.bullet.getContactPoints(world.body, linkIndexA=link):
        force = np.zeros(3)
        for size, direction in ((9, 7), (10, 11), (12, 13)):  # The normal, and two frictions.
            force += np.multiply(point[size], point[direction])
        yield np.array(point[5]), force


def reaction(
    world: World,
    links: list[int],
    before: Momenta,
    step: float,
    gravity: Value,
    pushes: Mapping[int, Value],
) -> dict[str, Floats]:
    """Return the force and the torque with which a joint holds `links`: its child and all beyond.

    `before` has the momenta one solver `step` ago. The torque is about the child's origin.
    """
    origin, force, torque = world.motion(links[0])["position"], np.zeros(3), np.zeros(3)
    for link, (linear, angular) in momenta(world, links).items():
        weight = world.bullet.getDynamicsInfo(world.body, link)[0] * np.asarray(gravity)
        needed = (linear - before[link][0]) / step - weight - pushes.get(link, 0)
        force += needed
        torque += cross(world.centre(link)[0] - origin, needed) + (angular - before[link][1]) / step
        for point, touch in contacts(world, link):
            force -= touch
            torque -= cross(point - origin, touch)
    return {"reaction_force": force, "reaction_torque": torque}
