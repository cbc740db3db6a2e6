"""What the examples of models on a wire share: playing a task with its scripted controller."""

import contextlib
import json
import subprocess

import simduct as sd
from simduct.learn.scripted import ScriptedPolicy


@contextlib.contextmanager
def running(*command, **options):
    """Start a peer, give the first line that it prints when it is ready, and stop it."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as peer:
        try:
            if not (ready := peer.stdout.readline().strip()):
                raise SystemExit(f"{command[0]} did not start.")
            yield ready
        finally:
            peer.kill()


def play(problem, model, episodes=2):
    """Print the result as a line of JSON."""
    steps, total = 0, 0.0
    with contextlib.closing(sd.make(problem.task, model)) as env:
        for seed in range(episodes):
            controller = ScriptedPolicy(problem.task, problem.scripted)
            (observation, _), over = env.reset(seed=seed), False
            while not over:
                observation, reward, ended, cut, _ = env.step(controller(observation[None])[0])
                steps, total, over = steps + 1, total + reward, ended or cut
    faults = env.faults.total()
    print(json.dumps({"steps": steps, "mean_return": total / episodes, "faults": faults}))
