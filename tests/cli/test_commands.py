import json
import textwrap

import pytest
from plants import ROOT, python, simduct


def test_list():
    assert "simduct/PmsmCurrent-v0" in simduct("list")
    assert simduct("list", "--json")["tasks"][0]["observations"][0] == "position"


@pytest.mark.slow
def test_train_and_eval_agree(tmp_path):
    motor = f"{ROOT}/examples/motor.py:problem"
    short = "--steps", 20_000, "--set", "hidden=[16]", "--episodes", 50
    trained = simduct("train", motor, "--out", tmp_path, *short, "--json")
    assert trained["steps"] >= 20_000
    assert trained["seconds"] > 0
    assert trained["scripted_return"] > trained["random_return"]
    assert simduct("eval", tmp_path, "--episodes", 50, "--json")["scores"] == trained["scores"]
    table = simduct("eval", motor, "--policy", tmp_path, "--episodes", 50)
    assert f"{trained['mean_return']:.2f}" in table
    assert "observation space" in simduct(
        "eval", "simduct/Pendulum-v0", "--policy", tmp_path, status=2
    )


@pytest.mark.slow
def test_any_gymnasium_id_trains(tmp_path):
    result = simduct(
        "train", "CartPole-v1", "--out", tmp_path, "--steps", 8000, "--episodes", 16, "--json"
    )
    assert result["scripted_return"] is None
    assert result["mean_return"] > 3 * result["random_return"]


FILE = """
    import os
    import gymnasium
    from gymnasium.envs.classic_control import CartPoleEnv
    from simduct.tasks.cartpole import equations, task
    print("chatter")
    os.write(1, b"chatter from C")
    pair = task, equations
    def factory():
        return gymnasium.make("CartPole-v1")
    number = 3
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "my plant.py").write_text(textwrap.dedent(FILE))
    return tmp_path / "my plant.py"


@pytest.mark.parametrize("name", ["", ":task", ":pair", ":factory", ":CartPoleEnv"])
def test_each_form_of_target(file, name):
    assert 12 < simduct("eval", f"{file}{name}", "--episodes", 30, "--json")["random_return"] < 35


def test_standard_output_holds_only_the_json(file):
    done = python("-m", "simduct", "eval", f"{file}:pair", "--json")
    assert json.loads(done.stdout)["scores"]["random"]["episodes"] == 1000
    assert "chatter from C" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simduct/Cartpole-v0"], "CartPole"),
        (["missing.py:task"], "There is no file"),
        (["{}:tsak"], 'Did you mean "task"'),
        (["{}:number"], "must be a Problem"),
        (["simduct/CartPole-v0", "--steps", "0"], "steps must be"),
        (["simduct/CartPole-v0", "--seed", "-1"], "seed must be"),
        (["simduct/CartPole-v0", "--set", "epoch=3"], 'Did you mean "epochs"'),
        (["simduct/CartPole-v0", "--set", "clip=0,2"], "write the value as in"),
        (["simduct/CartPole-v0", "--device", "gpu"], "Try --device cpu"),
        (["simduct/CartPole-v0", "--model", "spice"], 'no model "spice"'),
        (["simduct/CartPole-v0", "--workers", "2"], "not in workers"),
        (["CartPole-v1", "--step-timeout", "0"], "step_timeout must be"),
        (["CartPole-v7"], "cannot be made"),
        (["runs/lost"], "no file or folder"),
        (["Blackjack-v1", "--model", "spice"], "not a simduct task"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_no_folder(file, tmp_path, arguments, message):
    arguments = [argument.format(file) for argument in arguments]
    result = simduct("train", *arguments, "--out", tmp_path / "run", "--json", status=2)
    assert message in result["error"]
    assert not (tmp_path / "run").exists()


def test_an_error_in_the_file_names_its_line(tmp_path):
    (tmp_path / "bad.py").write_text("import simduct\n\nsimduct.Signal('V', 1, 0)\n")
    assert "bad.py, line 3" in simduct("eval", tmp_path / "bad.py", status=2)


def test_bench_names_its_benchmarks():
    assert 'Did you mean "cartpole"' in simduct("bench", "cartpol", status=2)


FRAGILE = """
    import os
    import gymnasium

    class Fragile(gymnasium.Wrapper):
        def step(self, action):
            if self.np_random.random() < 0.002:
                os._exit(1)
            return self.env.step(action)

    def factory():
        assert "SIMDUCT_WORKER" in os.environ, "A simulator was opened in the parent."
        return Fragile(gymnasium.make("CartPole-v1"))
"""


@pytest.mark.slow
def test_training_goes_on_through_crashes_and_keeps_their_incidents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fragile.py").write_text(textwrap.dedent(FRAGILE))
    short = "--steps", 2000, "--episodes", 2, "--workers", 2, "--replay", "--json"
    result = simduct("train", f"{tmp_path}/fragile.py:factory", "--out", tmp_path / "run", *short)
    incidents = sorted((tmp_path / "run/incidents").iterdir())
    assert len(incidents) >= result["faults"] > 0
    assert simduct("replay", incidents[0], "--json")["reproduced"]


@pytest.mark.slow
def test_a_model_in_a_target_file_reaches_the_workers(tmp_path):
    model = (ROOT / "tests/foreign.py").read_text()
    (tmp_path / "cart.py").write_text(
        f"{model}\nimport plants\npair = plants.slider_task(), Cart()"
    )
    scores = simduct("eval", f"{tmp_path}/cart.py:pair", "--episodes", 4, "--json")["scores"]
    assert (scores["random"]["episodes"], scores["random"]["mean_length"]) == (4, 10)
