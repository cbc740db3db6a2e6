"""Run by test_cluster.py, in a network namespace that has only loopback."""

import json
import os
import shutil
from contextlib import closing

import numpy as np
import psutil
import pytest
from gymnasium.vector import SyncVectorEnv
from plants import ROOT, simduct
from troubled import Rich, Walk, assert_same, one_doomed, survivors

import simduct as sd
from simduct.learn.algorithms.settings import changed
from simduct.learn.training.plan import RunPlan
from simduct.learn.training.train import RunOptions, train
from simduct.learn.tuning import study as tuning
from simduct.learn.tuning.space import read_space
from simduct.targets.finding import find_target
from simduct.testing.servers import NODE, two_nodes

USER = """
import os
from pathlib import Path
import gymnasium, numpy as np

class Dial(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.gain, self.steps = float(Path(__file__).with_name("gain.txt").read_text()), 0
        self.goal = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.goal, {}

    def step(self, action):
        self.steps += 1
        return self.goal, -self.gain * abs(action - self.goal).item(), False, self.steps > 9, {}
"""


@pytest.fixture(scope="module")
def cluster():
    # By default, Ray takes up to 20 s to find that a node has died.
    with two_nodes(health_check_initial_delay_ms=0, health_check_period_ms=500) as nodes:
        yield nodes


@pytest.fixture
def dial(tmp_path):
    (tmp_path / "user").mkdir()
    (tmp_path / "user/gain.txt").write_text("2")
    (tmp_path / "user/dial.py").write_text(USER)
    return f"{tmp_path}/user/dial.py:Dial"


def kill_a_node(cluster):
    """With all that runs on it, as a power cut would."""
    (node,) = cluster.worker_nodes
    family = psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True)
    cluster.remove_node(node, allow_graceful=False)
    for each in family:
        if each.is_running():
            each.kill()


def test_no_cluster_is_ever_started():
    for address, words in (("local", "starts none"), ("127.0.0.1:9", "No Ray cluster answers")):
        with pytest.raises(sd.InputError, match=words):
            sd.supervise([Walk], cluster=address)


def test_it_equals_sync_vector_env_on_both_nodes_and_leaves_nothing(cluster, capsys):
    class Placed(Rich):
        def place(self):
            print("hello from a node")
            return os.environ["RAY_RAYLET_PID"]

    theirs = SyncVectorEnv([Placed] * 5, autoreset_mode="SameStep")
    with closing(
        sd.supervise([Placed] * 5, autoreset_mode="SameStep", cluster=cluster.address)
    ) as ours:
        assert_same(ours.reset(seed=3), theirs.reset(seed=3))
        for _ in range(30):
            actions = theirs.action_space.sample()
            assert_same(ours.step(actions), theirs.step(actions))
        assert len(set(ours.call("place"))) == 2
        pids = ours.get_attr("pid")
    assert not survivors(pids, 10)
    assert "hello from a node" in capsys.readouterr().out


@pytest.mark.parametrize("how", ["segfault", "hang"])
def test_a_fault_is_what_it_is_here(cluster, tmp_path, how):
    def played(name, **options):
        factories = one_doomed(tmp_path / name, count=4)
        options |= {"workers": 1, "replay": True, "step_timeout": 3, "incidents": tmp_path}
        with closing(sd.supervise(factories, **options)) as envs:
            results = [envs.reset(seed=0), envs.step(np.zeros((4, 1)))]
            (tmp_path / name).write_text(how)  # Too late to be shipped, so the node sees this one.
            results += [envs.step(np.full((4, 1), 0.1)) for _ in range(15)]
        (incident,) = (json.loads(file.read_text()) for file in envs.incidents)
        return results, dict(envs.faults), [incident[key] for key in ("kind", "instance", "step")]

    assert_same(played("far", cluster=cluster.address), played("near"))


def test_a_models_files_are_shipped(cluster, tmp_path):
    shutil.copytree(ROOT / "examples/verilog", tmp_path / "design")
    (file := tmp_path / "design/top.v").write_text('`include "buck.v"\n')
    ports = {name: (name, unit, 2**-20) for name, unit in (("current", "A"), ("voltage", "V"))}
    model = sd.Verilog(
        file,
        clocks=20,
        reset="rst",
        inputs={"duty": ("duty", "", 2**-16), "load": ("load", "A", 2**-20)},
        outputs=ports,
        parameters={"supply": ("supply", "V", 2**-20)},
        states={"current": "current_start", "voltage": "voltage_start"},
    )
    options = {"compile": False, "workers": 1}

    def episode(envs):
        return [envs.reset(seed=0), *(envs.step(np.zeros((2, 1))) for _ in range(5))]

    with closing(sd.make_vec("simduct/Buck-v0", model, 2, **options)) as local:
        expected = episode(local)
    options |= {"cluster": cluster.address, "recycle_episodes": 1}
    with closing(sd.make_vec("simduct/Buck-v0", model, 2, **options)) as envs:
        envs.reset()
        shutil.rmtree(tmp_path / "design")  # The next worker has only what was shipped.
        assert_same(episode(envs), expected)
        assert not envs.faults


def test_training_goes_on_when_a_node_is_killed(cluster, dial, tmp_path):
    def trained(name, watch, **options):
        target = find_target(dial, workers=2, replay=True, **options)
        settings = changed(target.preset, {"steps": 4096, "num_envs": 8, "rollout": 32})
        plan = RunPlan(target=target, settings=settings, validations=0, episodes=16)
        return train(plan, tmp_path / name, RunOptions(watch=watch))

    def strike(progress):
        if progress.steps > 1000 and cluster.worker_nodes:
            kill_a_node(cluster)

    record = trained("run", strike, cluster=cluster.address)
    assert (record["finished"], record["faults"]) == (True, 1)
    assert (
        record["scores"]["learned"]["mean_return"] > 0.5 * record["scores"]["random"]["mean_return"]
    )
    (incident,) = (tmp_path / "run/incidents").iterdir()
    assert "its node" in json.loads(incident.read_text())["cause"]
    assert simduct("eval", tmp_path / "run", "--episodes", 2, "--json")["mean_return"] < 0


def test_trials_give_what_they_do_here_even_if_a_node_dies(cluster, dial, tmp_path):
    if not cluster.worker_nodes:
        cluster.add_node(**NODE)

    def tuned(name, watch=lambda _: None, **options):
        target = find_target(dial, workers=1, **options)
        settings = changed(target.preset, {"steps": 1024, "num_envs": 4, "rollout": 64})
        space = read_space(settings, ["learning_rate=0.0001..0.01"])
        search = tuning.Search(RunPlan(target=target, settings=settings, validations=2), space)
        return tuning.tune(search, tmp_path / name, 3, watch=watch)

    def strike(trials):
        if trials and cluster.worker_nodes:
            kill_a_node(cluster)

    assert tuned("far", strike, cluster=cluster.address) == tuned("near")
