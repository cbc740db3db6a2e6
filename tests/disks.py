"""Helpers for tests of what commands do to files."""

import contextlib
import resource

# It is never compiled, so that a command on it takes a fraction of a second.
PLANT = """
import simduct as sd

model = sd.Equations(lambda u: 1.0 * u, states={"x": "m"}, inputs={"u": "m/s"}, method="euler")
task = sd.Task(
    period=0.1,
    horizon=4,
    actions={"u": sd.Signal("m/s", -1, 1)},
    observations={"x": sd.Signal("m", -2, 2), "gap": sd.Signal("m", -3, 3)},
    derived={"gap": lambda x: 1 - x, "cost": lambda u: u * u},
    start={"x": sd.Uniform(-1, 1, "m")},
    rewards={"near": lambda gap, cost: -abs(gap) - cost},
)
preset = sd.Preset(steps=16, num_envs=2, rollout=8, minibatch=16, epochs=1, hidden=[4])
problem = sd.Problem(task, model, preset=preset, compile=False)
"""
BRIEFLY = "--episodes", 1, "--validations", 0


def contents(folder):
    """Every file and link below `folder`, with what it holds."""
    return {
        str(path.relative_to(folder)): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@contextlib.contextmanager
def files_limited_to(size):
    """No file can grow beyond so many bytes, as if the disk were full there."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
