"""Runs a URDF robot on PyBullet. Start at `model`, which holds `Bullet`.

`robot` reads the file, `world` loads it, and `simulator` steps it with the help of `joints` and
`loads`. `camera` draws it.
"""
