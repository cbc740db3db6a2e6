"""A URDF robot on PyBullet."""
