"""A policy that knows only the equations, on other simulators."""

import pytest
from plants import simduct


@pytest.mark.slow
def test_the_pole_stays_up_on_mujoco_and_pybullet(tmp_path):
    simduct("train", "simduct/CartPoleContinuous-v0", "--out", tmp_path, "--episodes", 1)
    for model in ("mujoco", "bullet"):
        answer = simduct("eval", tmp_path, "--model", model, "--episodes", 8, "--json")
        learned = answer["scores"]["learned"]
        assert (learned["mean_length"], learned["faults"]) == (500, 0)
