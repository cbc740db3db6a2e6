"""Runs with made-up weights, and their graphs as a caller without simduct sees them."""

import itertools
import json

import numpy as np
import onnxruntime
from gymnasium import spaces

import simduct as sd
from simduct.envs.agents.instances import Team
from simduct.learn.export.capturing import save_controller
from simduct.learn.export.exporter import ExportOptions, export
from simduct.learn.export.source import RunSource
from simduct.policy import runs
from simduct.policy.guard.support import Support
from simduct.policy.policy import PLAIN, Policy
from simduct.policy.wiring import wiring_of
from simduct.spaces.coding import ActionDecoder
from simduct.spaces.signals import action_space, observation_space
from simduct.targets.simulated import SimulatedTarget

LINE = spaces.Box(-1, 1, (1,))
EDGE = 0.3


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


def guard_by_formula():
    """The usual action is the observation, and the log-odds are 40 (|difference| - `EDGE`)."""
    weights = {"normaliser.mean": np.zeros(1), "normaliser.deviation": np.ones(1)}
    usual = Policy(weights | {"actor.0.weight": np.eye(1), "actor.0.bias": np.zeros(1)}, LINE, LINE)
    layers = [
        (np.array([[1.0, -1], [-1, 1]]), np.zeros(2)),
        (np.full((2, 1), 40.0), np.array([-40 * EDGE])),
    ]
    guard = object.__new__(sd.Guard)
    vars(guard).update(dataset_id="cliff-v0", threshold=0.25, avoid_ends=True)
    guard.observation_space = guard.action_space = LINE
    guard.support = Support(usual, layers, np.array([[-0.3], [0.3]]), reach=0.4)
    return guard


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


def finished_run(folder, policy, task, model, scripted=None):
    """A run that holds its task's functions, as training leaves it."""
    target = SimulatedTarget("task", sd.Problem(task, model, scripted=scripted, compile=False))
    save_controller(save_run(folder, policy, task), target, policy, seed=0)
    assert (folder / runs.CONTROLLER).exists()
    return folder


class WholeGraph(Graph):
    """A graph with memory, which it carries from call to call as its metadata says."""

    def reset(self, count=1):
        self.state = {
            port["name"]: np.array([port["initial"]] * count, port["dtype"])
            for port in self.about["state"]
        }
        return self

    def __call__(self, **batches):
        feed = {name: np.asarray(batches[name], p["dtype"]) for name, p in self.inputs.items()}
        names = [output.name for output in self.session.get_outputs()]
        results = dict(zip(names, self.session.run(None, feed | self.state), strict=True))
        self.state = {port["name"]: results.pop(port["next"]) for port in self.about["state"]}
        return results


def exported_whole(run, **options):
    file = runs.folder_of(run) / "whole.onnx"
    export(RunSource(run), file, ExportOptions(whole=True, **options))
    return WholeGraph(file).reset()


def assert_same_episodes(graph, task, model, policy, steps=20, count=4, atol=1e-4):
    """Let the graph control one batch and the policy another. Return the latter's signals."""
    own, reference = (sd.make_vec(task, model, count, compile=False) for _ in range(2))
    own.reset(seed=7)
    observations, _ = reference.reset(seed=7)
    graph.reset(count)
    frames = []
    for _ in range(steps):
        signals = own.signals()
        outputs = graph(**{n: signals.get(f"measured_{n}", signals[n]) for n in graph.inputs})
        assert outputs["valid"].all()
        actions = np.hstack([_action(s, outputs[name]) for name, s in task.actions.items()])
        own.step(actions.reshape(own.action_space.shape).astype(own.action_space.dtype))
        observations, _, terminated, truncated, _ = reference.step(policy(observations))
        assert not (terminated | truncated).any()
        frames.append(expected := reference.signals())
        undelayed = {n: outputs[n] for n, port in graph.outputs.items() if not port.get("delay")}
        for name, values in (own.signals() | undelayed).items():
            np.testing.assert_allclose(values, expected[name], 1e-4, atol, err_msg=name)
    return {name: np.array([frame[name] for frame in frames]) for name in frames[0]}


def _action(signal, commands):
    commands = commands.reshape(len(commands), -1)
    if signal.levels:
        return np.abs(commands[..., None] - signal.levels).argmin(axis=-1)
    middle, half = signal.scaling
    return (commands - middle) / half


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
