import numpy as np
import pytest
import torch
from deployed import Graph
from gymnasium import spaces
from plants import simduct
from shop import guessing, trained

import simduct as sd
from simduct import live
from simduct.learn.algorithms.ppo.forecasts import signal_ahead
from simduct.learn.algorithms.ppo.learned import Learned
from simduct.policy.policy import HEADS


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The next `echo` is the hint that is now in the window's second row, and is to be guessed."""
    task = guessing(
        features={"echo": live.Lag("hint", 5)},
        window=6,
        warmup=5,
        outcomes={"near": live.Outcome(lambda guess, echo: -np.abs(guess - echo))},
    )
    settings = {"attention": 8, "forecast": "echo", "steps": 40_000}
    return trained(task, tmp_path_factory.mktemp("run"), **settings)


WINDOWS = (np.random.default_rng(0).normal(size=(500, 6, 1)) / 8).astype(np.float32)


@pytest.mark.slow
def test_it_finds_the_row_that_matters_and_forecasts_in_the_tasks_unit(run):
    policy, echoes = sd.load_policy(run), 8 * WINDOWS[:, 1, 0]
    assert np.abs(4 * policy(WINDOWS)[:, 0] - echoes).mean() < 0.3
    assert np.abs(policy.forecast(WINDOWS) - echoes).mean() < 0.2
    assert policy.forecast(WINDOWS[3]) == pytest.approx(policy.forecast(WINDOWS)[3], abs=1e-5)


@pytest.mark.slow
def test_it_is_exported_with_its_forecast(run, tmp_path):
    simduct("export", run, "--out", tmp_path / "policy.onnx")
    found, policy = Graph(tmp_path / "policy.onnx")(observation=WINDOWS), sd.load_policy(run)
    assert found["action"] == pytest.approx(policy(WINDOWS), abs=1e-5)
    assert found["forecast"].ravel() == pytest.approx(policy.forecast(WINDOWS), abs=1e-4)


def test_it_is_pytorchs_attention():
    learned = Learned(spaces.Box(-1, 1, (6, 1)), spaces.Discrete(2), sd.Preset(attention=8), 0)
    weights = {name: torch.tensor(each) for name, each in learned.policy().weights.items()}
    windows, (network,) = torch.from_numpy(WINDOWS), learned.networks
    rows = torch.tanh(
        windows @ weights["attention.embedding.weight"].T + weights["attention.places"]
    )
    queries = (rows[:, -1] @ weights["attention.query.weight"].T).reshape(-1, HEADS, 8)
    wanted = torch.nn.functional.scaled_dot_product_attention(queries, rows, rows).flatten(1)
    assert torch.allclose(network.features(windows.flatten(1))[:, 8:], wanted, atol=1e-5)


def test_no_forecast_reaches_across_an_episodes_end():
    values, valid = np.arange(7.0)[:, None], np.array([1, 1, 1, 0, 1, 1, 1], bool)[:, None]
    np.testing.assert_equal(
        signal_ahead(values, valid, 2)[:, 0], [1, 2, np.nan, np.nan, 5, 6, np.nan]
    )


def test_misuse_is_explained(tmp_path):
    with pytest.raises(sd.InputError, match="Set attention=16"):
        sd.Preset(forecast="echo")
    given = spaces.Box(-1, 1, (3,)), spaces.Discrete(2)
    with pytest.raises(sd.InputError, match="window of rows"):
        Learned(*given, sd.Preset(attention=8), 0)
    with pytest.raises(sd.InputError, match="forecasts nothing"):
        Learned(*given, sd.Preset(), 0).policy().forecast(np.zeros(3))
    with pytest.raises(sd.InputError, match='Did you mean "hint"'):
        trained(guessing(window=2), tmp_path, attention=8, forecast="hnt")
