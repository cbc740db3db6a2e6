"""Answers that owe nothing to a physics engine, and ways to hold an engine to them."""

from contextlib import closing

import numpy as np
from plants import ROOT
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

from simduct.tasks.cartpole import cartpole

TASKS = ROOT / "src/simduct/tasks"
CARTPOLE = {
    "force": "joint.slider.force",
    "position": "joint.slider.position",
    "velocity": "joint.slider.velocity",
    "angle": "joint.hinge.position",
    "spin": "joint.hinge.velocity",
}
STATES = ("position", "velocity", "angle", "spin")


class Rig:
    """An open simulator, which takes the model's default for whatever it is not given."""

    def __init__(self, model, period=0.02):
        self.interface = model.interface
        self.simulator = model.open(period)

    def run(self, steps, **values):
        """Every output after a reset and after each step, with the inputs held."""
        given = {**self.interface.defaults, **values}
        inputs = {name: given[name] for name in self.interface.inputs}
        rows = [self.simulator.reset(given, 0)]
        rows += [self.simulator.advance(inputs) for _ in range(steps)]
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def close(self):
        self.simulator.close()


def run(model, steps, **values):
    with closing(Rig(model)) as rig:
        return rig.run(steps, **values)


def solve(slope, start, steps, period=0.02):
    times = period * np.arange(steps + 1)
    return solve_ivp(lambda _, x: slope(*x), (0, times[-1]), start, t_eval=times, rtol=1e-10).y


def cartpole_path(start, steps, force, gravity=9.8, cart_mass=1.0, pole_mass=0.1):
    """A row for each of `STATES`."""
    return solve(
        lambda _, *x: cartpole(*x, force, gravity, cart_mass, pole_mass, 0.5), start, steps
    )


def rotation(quaternion):
    return Rotation.from_quat(quaternion, scalar_first=True)


def tumble(start, centre, inertia, steps, acceleration):
    """The last motion of a free body's origin, by Newton and Euler. `start` is its first."""
    turn = rotation(start["orientation"])

    def slope(*x):
        (w, *axis), spin = x[:4], np.array(x[4:])  # In the body's frame.
        turning = -np.dot(axis, spin) / 2, *(w * spin + np.cross(axis, spin)) / 2
        return *turning, *np.linalg.solve(inertia, np.cross(inertia @ spin, spin))

    end = solve(slope, [*start["orientation"], *turn.inv().apply(start["spin"])], steps)[:, -1]
    last, time = rotation(end[:4]), 0.02 * steps
    arm, spin = turn.apply(centre), last.apply(end[4:])
    velocity = start["velocity"] + np.cross(start["spin"], arm)
    place = start["position"] + arm + velocity * time + acceleration * time**2 / 2
    return {
        "position": place - last.apply(centre),
        "orientation": last.as_quat(canonical=True, scalar_first=True),
        "velocity": velocity + acceleration * time - np.cross(spin, last.apply(centre)),
        "spin": spin,
    }


THROW = {
    "position": np.array([1.0, -2, 30]),
    "orientation": np.array([0.5, 0.1, -0.7, 0.5]),
    "velocity": np.array([1.0, 2, 3]),
    "spin": np.array([2.0, -1, 1.5]),
}
LOPSIDED = np.array([[0.3, 0.02, -0.03], [0.02, 0.25, 0.04], [-0.03, 0.04, 0.2]])  # kg*m^2


def assert_same(one, other):
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name)
