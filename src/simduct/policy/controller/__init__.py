"""Writes everything between a task's sensors and its actuators as one program.

    sensors -> derived signals and memory -> scale -> scripted controller, network or both
            -> guard -> clip, slew -> inner loops -> actuators

Start at `interface`, which is all that a printer of C or ONNX needs to know. `whole` writes the
controller with its memory, and `stateless` the graph that leaves memory and derived signals to its
caller. Both take the action from one of the `deciders`. `translated` holds a task's functions as
programs, `recording` the episodes that they are checked against, and `stored` keeps both in a run.
`networks` writes a policy's layers in floating point, and `fixed_point` in integers.
`sums` keeps integrals and filters accurate in float32, and `long_runs` finds what is not.
"""
