"""Rigid-body engines, which all offer the parts of a robot under the same addresses.

An address is a name such as "joint.elbow.position". Start at `ports`, which turns addresses into
signals, and then read the `model` module of `mujoco/`, `bullet/` or `gazebo/`. The engines share
the other modules: `description`, `urdf_joints` and `inertias` read robot files, `guards` checks
values, and `framing` places a camera.
"""
