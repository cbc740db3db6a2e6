import numpy as np
import pytest
from plants import ROOT, simduct

import simduct as sd
from simduct.learn.algorithms.ppo.budgets import Multipliers

TASK = """
import gymnasium
import numpy as np
from plants import SLIDER, slider_task

import simduct as sd

PRESET = sd.Preset(steps=60_000, num_envs=64, rollout=12, discount=0.5, learning_rate=3e-3)
task = slider_task(
    observations={"time": sd.Signal("s", 0, 5)},
    derived={"effort": lambda speed: speed**2},
    rewards=[lambda speed: speed],
)
problem = sd.Problem(task, SLIDER, preset=PRESET)


class Foreign(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, True, False, {"effort": 3.0}
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    (tmp_path / "pushing.py").write_text(TASK)
    return tmp_path / "pushing.py"


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "effort"), [(1, 1), (9, 4)])
def test_the_policy_is_the_best_that_keeps_the_budget(file, tmp_path, budget, effort):
    """The most speed for a mean square of 1 is a steady 1. Its limit is 2."""
    given = f"{file}:problem", "--out", tmp_path / "run", "--episodes", 4, "--json"
    score = simduct("train", *given, "--budget", f"effort={budget}")["scores"]["learned"]
    assert score["costs"]["effort"] == pytest.approx(effort, rel=0.1)
    assert score["mean_return"] == pytest.approx(10 * effort**0.5, rel=0.07)
    assert "effort" in simduct("eval", tmp_path / "run", "--episodes", 4)


@pytest.mark.slow
def test_somebodys_environment_gives_its_cost_in_info(file, tmp_path):
    given = "train", f"{file}:Foreign", "--out", tmp_path / "run", "--steps", 1, "--episodes", 2
    given += "--set", "num_envs=2", "--set", "rollout=8", "--validations", 1, "--overwrite"
    said = " ".join(simduct(*given, "--budget", "effort=2").split())
    assert 'The mean of "effort", whose budget is 2: random 3 (over), learned 3 (over).' in said
    assert 'Did you mean "effort"' in simduct(*given, "--budget", "efort=2", status=2)


@pytest.mark.slow
def test_a_misspelt_cost_leaves_no_run_in_the_way(file, tmp_path):
    given = "train", f"{file}:problem", "--out", tmp_path / "run", "--budget", "efort=1"
    assert 'Did you mean "effort"' in simduct(*given, status=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_search_keeps_no_trial_that_ends_over_its_budget(file, tmp_path):
    given = "tune", f"{file}:Foreign", "--out", tmp_path / "search", "--steps", 1, "--trials", 1
    given += "--set", "num_envs=2", "--set", "rollout=8", "--budget", "effort=2", "--json"
    assert "over the budget" in simduct(*given, status=1)["trials"][0]["reason"]


def test_a_multiplier_rises_over_its_budget_and_falls_to_zero_under_it():
    multipliers, values = Multipliers({"heat": 2.0}), []
    for cost in [3.0] * 20 + [1.0] * 60:
        multipliers.update(np.array([cost]), 0.1)
        values.append(multipliers.values[0])
    assert (np.diff(values[:20]) > 0).all()
    assert min(values) == values[-1] == 0


@pytest.mark.parametrize("budgets", [{"heat": 0}, {"heat": "20"}, {"a b": 1}, ["heat"]])
def test_bad_budgets_are_refused(budgets):
    with pytest.raises(sd.InputError, match="udget"):
        sd.Preset(budgets=budgets)


def test_only_ppo_holds_a_budget(tmp_path):
    given = "simduct/MotorSpeed-v0", "--out", tmp_path / "run", "--algo", "sac"
    assert "Only ppo" in simduct("train", *given, "--budget", "heat=20", status=2)
