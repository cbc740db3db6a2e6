"""The program that drives Gazebo. It runs under Gazebo's Python, and imports no other simduct.

`main` starts it, `session` serves the requests that arrive through `pipe`, and `bodies` reads and
sets the links and joints.
"""
