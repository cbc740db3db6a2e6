"""What the examples of models on a wire share: playing a task with its scripted controller."""

import contextlib
import inspect
import json
import subprocess
from types import SimpleNamespace

import numpy as np

import simduct as sd


@contextlib.contextmanager
def running(*command):
    """Start a peer, and stop it. Gives the line that it prints when ready, and what follows."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as peer:
        try:
            if not (ready := peer.stdout.readline().strip()):
                raise SystemExit(f"{command[0]} did not start.")
            yield SimpleNamespace(ready=ready, printed=peer.stdout)
        finally:
            peer.kill()


def scripted_actions(problem, env):
    """Those of one episode, for a task with one action. A controller reads signals by name."""
    controller = problem.scripted
    if not isinstance(controller, sd.Controller):
        controller = sd.Controller(controller)
    reads = inspect.signature(controller.function).parameters
    memory = dict.fromkeys(controller.memory, 0.0)
    (actuator,), space = problem.task.actions.values(), env.action_space
    while True:
        known = {name: value for name, value in (env.signals() | memory).items() if name in reads}
        command, *kept = np.atleast_1d(controller.function(**known))
        memory = dict(zip(memory, kept, strict=True))
        yield [np.interp(command, (actuator.low, actuator.high), (*space.low, *space.high))]


def play(problem, model, episodes=2):
    """Print the result as a line of JSON."""
    steps, total = 0, 0.0
    # A peer takes longer than the task's functions, so compiling them would gain nothing.
    with contextlib.closing(sd.make(problem.task, model, compile=False)) as env:
        for seed in range(episodes):
            env.reset(seed=seed)
            for action in scripted_actions(problem, env):
                _, reward, terminated, truncated, _ = env.step(action)
                steps, total = steps + 1, total + reward
                if terminated or truncated:
                    break
    faults = env.faults.total()
    print(json.dumps({"steps": steps, "mean_return": total / episodes, "faults": faults}))
