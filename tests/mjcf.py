"""Runs an MJCF through simduct and through MuJoCo alone, so that the two can be compared."""

import tempfile
from pathlib import Path

import mujoco
import numpy as np

import simduct as sd


def load(text, signals=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "robot.xml")).write_text(text)
        return sd.Mujoco(file, signals=signals, **options)


def after(model, seconds, **values):
    """Return the outputs after one period, from these starts and with these inputs held."""
    simulator, values = model.open(seconds), model.interface.defaults | values
    simulator.reset(values, 0)
    return simulator.advance({name: values[name] for name in model.interface.inputs})


def bare(text, seconds, **arrays):
    """Return MuJoCo's own model and data after `seconds`, with these arrays of the data set."""
    model = mujoco.MjModel.from_xml_string(text)
    data = mujoco.MjData(model)
    for name, value in arrays.items():
        getattr(data, name)[:] = np.reshape(value, getattr(data, name).shape)
    mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
    return model, data
