"""Finds the gains of the PI controller in `motor.py`, by a grid search on the task's own reward."""

import itertools

import numpy as np
from motor import pi, problem

import simduct as sd

envs = sd.make_vec(problem, num_envs=500)


def mean_return(kp, ki):
    observations, _ = envs.reset(seed=0)
    returns, running, last_error = 0.0, True, 0.0
    for _ in range(problem.task.horizon):
        speed, target, _, _, voltage = (observations * [3700, 3700, 100, 40, 48]).T
        command, last_error = pi(speed, target, voltage, last_error, kp=kp, ki=ki)
        observations, rewards, terminated, _, _ = envs.step(command[:, None] / 48)
        returns, running = returns + running * rewards, running & ~terminated
    return returns.mean()


grid = itertools.product(np.geomspace(0.004, 0.064, 13), np.geomspace(2.75, 44, 13))
kp, ki = max(grid, key=lambda gains: mean_return(*gains))
print(f"kp={kp:.3g} ki={ki:.3g} give a mean return of {mean_return(kp, ki):.1f}")
