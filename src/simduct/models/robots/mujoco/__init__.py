"""Runs an MJCF or URDF file on MuJoCo. Start at `model`, which holds `Mujoco`.

`loading` reads the file. `fields` finds each address in MuJoCo's arrays, and `actuators`, `arrays`,
`friction` and `overlaps` say which addresses are refused. `simulator` steps the model, with
`motors` for a URDF's limits. `parameters`, `geometry` and `validity` change a compiled model, and
`camera` draws it.
"""
