"""Runs with made-up weights, and their graphs as a caller without simduct sees them."""

import itertools
import json

import numpy as np
import onnxruntime
from gymnasium import spaces

from simduct.envs.agents.instances import Team
from simduct.learn.export.exporter import ExportOptions, export
from simduct.learn.export.source import RunSource
from simduct.policy import runs
from simduct.policy.policy import PLAIN, Policy
from simduct.policy.wiring import wiring_of
from simduct.spaces.coding import ActionDecoder
from simduct.spaces.signals import action_space, observation_space


def random_policy(observations, actions, form=PLAIN, seed=0, mean=0.1, deviation=0.7):
    """It has no critic, and saturates often."""
    random, size = np.random.default_rng(seed), spaces.flatdim(observations)
    weights = {
        "normaliser.mean": mean + 0.1 * deviation * random.normal(size=size),
        "normaliser.deviation": deviation * random.uniform(0.5, 1, size),
    }
    widths = size, 16, 16, ActionDecoder(actions).outputs
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        weight = random.normal(0, 1.5 / inputs**0.5, (outputs, inputs))
        weights[f"actor.{depth}.weight"] = weight.astype(np.float32)
        weights[f"actor.{depth}.bias"] = random.normal(0, 0.2, outputs).astype(np.float32)
    return Policy(weights, observations, actions, form)


def policy_for(task, **options):
    own = Team(task).tasks[0] if task.agents else task
    return random_policy(observation_space(own), action_space(own), **options)


def save_run(folder, policy, task=None):
    """Its target is nowhere to be found."""
    folder.mkdir(parents=True, exist_ok=True)
    record = {"target": "/gone/task.py:task", "model": None, "algorithm": "ppo", "settings": {}}
    record |= {"seed": 0, "steps": 1, "finished": True, "wiring": task and wiring_of(task)}
    runs.save_record(folder, record)
    runs.save_policy(folder / runs.BEST, policy)
    return folder


class Graph:
    def __init__(self, file):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(file, options)
        self.about = json.loads(self.session.get_modelmeta().custom_metadata_map["simduct"])
        self.inputs = {port["name"]: port for port in self.about["inputs"]}
        self.outputs = {port["name"]: port for port in self.about["outputs"]}

    def __call__(self, **batches):
        feed = {
            name: np.asarray(batches[name], port["dtype"]) for name, port in self.inputs.items()
        }
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feed), strict=True))


def exported(folder, policy, task=None, agent=None, **options):
    file = save_run(folder, policy, task) / "policy.onnx"
    export(RunSource(folder, agent), file, ExportOptions(**options))
    return Graph(file)


def commands_both_ways(graph, envs, policy, steps):
    """For each output: the graph's commands, and those that the environment applied.

    The graph is fed as its metadata says, with its own outputs where it asks for them.
    """
    observations, _ = envs.reset(seed=0)
    given = {
        name: [np.broadcast_to(port["safe"], (envs.num_envs, *port["shape"]))] * 10
        for name, port in graph.outputs.items()
    }
    applied = {name: [] for name in given}
    for _ in range(steps):
        own = {n: given[p["of"]][-p["age"]] for n, p in graph.inputs.items() if p["of"] in given}
        outputs = graph(**envs.signals() | own)
        observations, _, terminated, truncated, _ = envs.step(policy(observations))
        assert not (terminated | truncated).any()
        assert outputs["valid"].all()
        for name, port in graph.outputs.items():
            given[name].append(outputs[name])
            applied[name].append(envs.signals()[port["action"]])
    waits = {n: round(port["delay"] / graph.about["period"]) for n, port in graph.outputs.items()}
    return {
        name: (np.array(given[name][10:][: steps - wait]), np.array(applied[name][wait:]))
        for name, wait in waits.items()
    }


def assert_same_commands(graph, envs, policy, steps=12):
    found = commands_both_ways(graph, envs, policy, steps)
    for name, (given, applied) in found.items():
        low, high = (np.array(graph.outputs[name][end], float) for end in ("low", "high"))
        assert (np.abs(given - applied) <= 1e-5 * np.nan_to_num(high - low, nan=2)).all(), name
    return {name: applied for name, (_, applied) in found.items()}
