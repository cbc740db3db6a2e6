"""A batch of FMUs against the loop that one would write with FMPy."""

import functools
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from simduct.bench.timing import Figure, Work, hot_reset, race, stepping_batch
from simduct.core.signal import Signal
from simduct.core.task import Task
from simduct.envs.make import make, make_vec
from simduct.models.fmu.model import Fmu
from simduct.testing.tank import build_tank

BATCH = 64

_PERIOD, _HORIZON = 0.01, 500


def fmu() -> Iterator[Figure]:
    """Compare an FMU in simduct with bare FMPy.

    The FMU computes next to nothing, so the figure measures all that surrounds it.
    """
    task = Task(
        period=_PERIOD,
        horizon=_HORIZON,
        actions={"flow": Signal("m/s", 0, 4)},
        observations={"level": Signal("m", 0, 10)},
        rewards=[lambda level: -abs(level - 5)],
    )
    with tempfile.TemporaryDirectory() as folder:
        file = build_tank(Path(folder, "tank.fmu"), 2)
        model = Fmu(file, names={"level": "tank.level"})
        with closing(make_vec(task, model, BATCH, workers=2)) as envs:
            work = f"An FMU, {BATCH} instances in two workers, against a bare FMPy loop"
            yield race(work, stepping_batch(envs), _bare(file), 1)
        yield hot_reset("an FMU", functools.partial(make, task, model))


def _bare(file: Path) -> Work:
    """Step the FMU by FMPy alone, setting the same inputs and getting the same outputs."""
    import fmpy

    folder = fmpy.extract(file, file.with_suffix(""))
    tank = fmpy.instantiate_fmu(folder, fmpy.read_model_description(file, validate=False))

    def episode() -> int:
        tank.reset()
        tank.setupExperiment()
        tank.enterInitializationMode()
        tank.exitInitializationMode()
        for step in range(_HORIZON):
            tank.setReal([2], [1.0])
            tank.setInteger([4], [1])
            tank.setBoolean([5], [True])
            tank.doStep(step * _PERIOD, _PERIOD)
            tank.getReal([0])
            tank.getInteger([6])
        return _HORIZON

    return episode
