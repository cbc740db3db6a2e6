"""Runs an SDF world on Gazebo, in a child process under Gazebo's own Python.

Start at `model`, which holds `Gazebo`. `sdf`, `parts`, `joints` and `noise` read the world.
`simulator` sends requests through `process` to the program in `driver/`.
"""
