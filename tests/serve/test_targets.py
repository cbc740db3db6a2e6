"""A service as the TARGET of commands."""

import contextlib

import pytest
from PIL import Image
from plants import python, simduct
from served import BUDGETED, HERE, serving

import simduct as sd
from simduct.learn.algorithms.settings import changed
from simduct.learn.training.plan import RunPlan
from simduct.learn.training.train import RunOptions, train
from simduct.policy import runs
from simduct.targets.finding import find_target

pytestmark = pytest.mark.slow
CARTPOLE = "simduct/CartPole-v0"


@pytest.fixture(scope="module")
def url():
    with serving(CARTPOLE) as served:
        yield served.url


def test_training_gives_the_same_policy_as_here(url, tmp_path):
    short = "--steps", 20_000, "--episodes", 20, "--validations", 2, "--json"
    ours, theirs = (
        simduct("train", target, "--out", tmp_path / name, *short, report=name == "far")
        for name, target in (("far", url), ("near", CARTPOLE))
    )
    assert (ours["mean_return"], ours["steps"]) == (theirs["mean_return"], theirs["steps"])
    far, near = (runs.load_policy(tmp_path / name).weights for name in ("far", "near"))
    assert all((far[name] == near[name]).all() for name in near)
    assert "could not be played" not in (tmp_path / "far" / runs.REPORT).read_text()


def test_check_and_watch(url, tmp_path):
    result = simduct("check", url, "--effort", 0.2, "--json")
    assert [each["code"] for each in result["findings"] if each["severity"] == "error"] == []
    assert {"seed", "blank-frames"} <= set(result["passed"])
    simduct("watch", url, "--out", tmp_path / "a.gif", "--steps", 5)
    assert Image.open(tmp_path / "a.gif").n_frames > 3
    assert "The server has the workers" in simduct("eval", url, "--workers", 2, status=2)


def test_recording_takes_few_of_the_servers_clients(url):
    asked = "--dataset", "served/cart-v0", "--episodes", 70, "--policy", "random", "--json"
    assert simduct("record", url, *asked)["episodes"] == 70


def test_a_live_task_is_judged_on_its_held_out_period():
    with serving("simduct/Trading-v0") as served:
        far, near = (
            simduct("eval", target, "--episodes", 4, "--json")
            for target in (served.url, "simduct/Trading-v0")
        )
        seen = find_target(served.url).seen_until()
    assert (far["period"], [*far["scores"]]) == (near["period"], ["random", "idle"])
    assert seen == {"generated from seed 0": far["period"]["start"]}
    for name, each in far["scores"].items():
        assert each["mean_return"] == near["scores"][name]["mean_return"]
        assert each["interval"] == pytest.approx(near["scores"][name]["interval"])


def test_idle_play_on_a_server_gives_the_tasks_safe_action():
    with serving("simduct/Buck-v0") as served:
        far, near = (
            simduct("eval", target, "--episodes", 4, "--json")["scores"]["idle"]
            for target in (served.url, "simduct/Buck-v0")
        )
    assert far["mean_return"] == near["mean_return"]


def test_a_servers_faults_are_findings():
    with serving(f"{HERE}:Pushy") as served:
        result = simduct("check", served.url, "--effort", 0.05, "--json", status=1)
    assert [each["code"] for each in result["findings"]] == ["crash"]


def test_the_client_loads_no_simulator(url):
    script = f"""import sys, simduct
envs = simduct.connect({url!r}); envs.reset(); envs.step([0]); print("numba" in sys.modules)"""
    done = python("-c", script)
    assert (done.stdout, done.stderr) == ("False\n", "")


def test_training_goes_on_through_a_restart(tmp_path):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(serving(CARTPOLE))]
        target = find_target(servers[0].url)

        def restart(progress):
            if progress.steps > 8000 and len(servers) == 1:
                servers[0].process.kill()
                servers[0].process.wait()
                port = servers[0].url.rpartition(":")[2]
                servers.append(stack.enter_context(serving(CARTPOLE, f"--port={port}")))

        plan = RunPlan(
            target=target, settings=changed(target.preset, {"steps": 60_000}), episodes=50
        )
        record = train(plan, tmp_path, RunOptions(watch=restart))
    assert (record["finished"], record["faults"]) == (True, target.preset.num_envs)
    assert record["scores"]["learned"]["mean_return"] > 100


def test_a_served_task_keeps_its_budgets(tmp_path):
    with serving(f"{HERE}:BUDGETED") as served:
        with contextlib.closing(sd.connect(served.url, 2)) as envs:
            twin = sd.make_vec(BUDGETED, num_envs=2)
            envs.reset(seed=0), twin.reset(seed=0), twin.step([[1.0], [0.5]])
            costs = envs.step([[1.0], [0.5]])[4]["position"]
            assert costs.tolist() == twin.signals()["position"].tolist()
        short = "--steps", 200, "--episodes", 2, "--validations", 1, "--json"
        simduct("train", served.url, "--out", tmp_path / "run", *short)
    assert runs.read_record(tmp_path / "run")["settings"]["budgets"] == {"position": 0.5}
