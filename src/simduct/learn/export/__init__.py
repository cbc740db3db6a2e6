"""Exports a run as C, an FMU or an ONNX graph, from sensor values to actuator commands.

Start at `exporter`, which the command calls. `source` reads the run, and `capturing` is how
training leaves the task's functions in it. `smaller` distils a policy and turns it to fixed point.
It plays as much as `effort` allows, and `distilling` runs the rounds in which a `student` learns.
`finishing` then refines the student, if its teacher was refined.
The controller is written by `simduct.policy.controller`, and printed by `simduct.policy.export`.
"""
