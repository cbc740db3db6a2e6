"""CartPoleContinuous on a ROS 2 node in another process. It needs no ROS.

    pip install ".[ros2]"
    python examples/ros2/run.py

On Linux it puts itself in a network namespace, where it can meet no robot of yours.
"""

import os
import runpy
import sys
from pathlib import Path

import simduct as sd
from simduct.bench.isolation import can_isolate, is_isolated, isolated
from simduct.tasks import cartpole_continuous

HERE = Path(__file__).parent
shared = runpy.run_path(str(HERE.parent / "play.py"))


def cart(wall_clock=False, **options):
    return sd.Ros2(
        {"/cart/force": "Float64", "/joint_states": "JointState"},
        inputs={"force": ("/cart/force", "N")},
        outputs={
            "position": "/joint_states.slider.position",
            "velocity": "/joint_states.slider.velocity",
            "angle": "/joint_states.hinge.position",
            "spin": "/joint_states.hinge.velocity",
        },
        states=["position", "velocity", "angle", "spin"],
        reset="/cart/reset",
        wall_clock=wall_clock,
        domain=0,
        **options,
    )


def peer(wall_clock=False):
    return shared["running"](sys.executable, HERE / "cart.py", *["wall_clock"] * wall_clock)


if __name__ == "__main__":
    if not is_isolated() and can_isolate():
        os.execvp("unshare", isolated(sys.executable, __file__))
    with peer():
        shared["play"](cartpole_continuous.problem, cart())
