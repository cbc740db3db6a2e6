"""CartPoleContinuous on a ROS 2 node in another process. It needs no ROS.

    pip install ".[ros2]"
    python examples/ros2/run.py

It puts itself in a network namespace, where it can meet no robot of yours. That needs Linux, with
unshare and ip. Elsewhere add --no-namespace: it talks only over loopback, but DDS listens to all.
"""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

import simduct as sd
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


def isolate():
    """Start anew with nothing but loopback, unless that is all there is."""
    if {name for name, state in psutil.net_if_stats().items() if state.isup} == {"lo"}:
        return
    script = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'
    unshare = ["unshare", "--net", "sh", "-c", script, "sh"]
    if shutil.which("unshare"):
        unshare[1:1] = ["--map-root-user"] if os.geteuid() else []
        if subprocess.run([*unshare, "true"], check=False).returncode == 0:
            os.execvp("unshare", [*unshare, sys.executable, __file__])
    sys.exit("There can be no network namespace here. To run without one, add --no-namespace.")


if __name__ == "__main__":
    if "--no-namespace" not in sys.argv:
        isolate()
    with peer():
        shared["play"](cartpole_continuous.problem, cart())
