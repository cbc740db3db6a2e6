import textwrap

import pytest
from plants import simduct

PLANT = """
    import simduct as sd

    class Lag:
        '''A first-order lag, in its own unit, with one flaw or none.'''

        def __init__(self, clock=1, gain=1, kick=0, at=7):
            self.clock, self.gain, self.kick, self.at = clock, gain, kick, at

        interface = sd.Interface(
            inputs={"push": "cm"}, outputs={"level": "cm"}, states=["level"],
            replays=True, shares_process=True,
        )

        def open(self, period):
            return Lag(self.clock, self.gain, self.kick, self.at)

        def reset(self, values, seed):
            self.level, self.steps = values["level"], 0
            return {"level": self.level}

        def advance(self, inputs):
            self.level += (self.gain * inputs["push"] - self.level) * (1 - 0.95**self.clock)
            self.steps += 1
            return {"level": self.level + self.kick * (self.steps >= self.at)}

        def close(self):
            pass

    task = sd.Task(
        period=0.1,
        horizon=30,
        actions={"push": sd.Signal("m", -1, 1)},
        observations={"level": sd.Signal("m")},
        start={"level": sd.Uniform(-1, 1, "m")},
        rewards=[lambda level: level],
    )
    models = {
        "equations": sd.Equations(
            lambda level, push: 0.95 * level + 0.05 * push,
            states={"level": "m"}, inputs={"push": "m"}, method="discrete",
        ),
        "broken": Lag(kick=float("nan"), at=1), "slow": Lag(clock=1 / 130),
        "nudged": Lag(kick=1), "next": Lag(kick=1, at=8), "later": Lag(kick=1, at=15),
        "same": Lag(), "fast": Lag(clock=5), "strong": Lag(gain=3), "kicked": Lag(kick=50),
    }
    problem = sd.Problem(task, models, scripted=lambda level: 1 - level)
"""
SHORT = "--episodes", 6, "--workers", 1


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    (file := tmp_path_factory.mktemp("compare") / "lag.py").write_text(textwrap.dedent(PLANT))
    return file


def variant(plant, name, old, new):
    (file := plant.with_name(f"{name}.py")).write_text(plant.read_text().replace(old, new))
    return file


def compare(plant, model, *options, status=1):
    return simduct("compare", plant, "equations", model, *SHORT, *options, status=status)


@pytest.mark.slow
def test_the_same_plant_in_other_units_agrees(plant):
    result = compare(plant, "same", "--policy", "scripted", "--json", status=0)
    assert result["gaps"]["level"]["worst"] < 1e-6
    assert (result["parting"], result["clock_rate"]) == (None, None)
    assert result["sides"][0]["steps_per_second"] > 0


@pytest.mark.slow
def test_it_says_where_they_part_and_what_that_costs(plant):
    result = compare(plant, "kicked", "--json")
    parting = result["parting"]
    assert (parting["signal"], parting["step"], result["clock_rate"]) == ("level", 7, None)
    assert parting["values"][1] - parting["values"][0] == pytest.approx(0.5)
    assert result["return_gap"] == pytest.approx(24 * 0.5)


def test_a_clock_that_runs_five_times_too_fast_is_caught(plant):
    assert "fast runs 5 times as fast as equations" in compare(plant, "fast")


@pytest.mark.slow
def test_the_clock_is_caught_whatever_stands_before_the_input(plant):
    shaped = (
        '{"aim": sd.Signal("m", -1, 1, delay=0.5, slew=0.5)}, '
        'derived={"push": lambda aim, level: 3 * (aim - level)}'
    )
    changed = variant(plant, "shaped", '{"push": sd.Signal("m", -1, 1)}', shaped)
    result = simduct("compare", changed, "same", "fast", *SHORT, "--json", status=1)
    assert result["clock_rate"] == pytest.approx(5, 0.01)


@pytest.mark.slow
def test_a_large_rate_is_written_out(plant):
    assert "slow runs 130 times as slowly" in compare(plant, "slow")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "lengths"),
    [
        (["same", "nudged"], [[30, 7]] * 6),
        (["nudged", "same"], [[7, 9]] * 6),
        (["nudged", "later", "--policy", "scripted"], [[7, 15]] * 6),
        (["nudged", "next"], []),
    ],
)
def test_models_agree_only_if_they_end_alike(plant, arguments, lengths):
    jolt = "lambda level, previous_level, push: level > 0.95 * previous_level + 0.05 * push + 0.005"
    changed = variant(plant, "ending", "horizon=30,", f"horizon=30, ends=[{jolt}],")
    result = simduct("compare", changed, *arguments, *SHORT, "--json", status=int(bool(lengths)))
    assert result["gaps"]["level"]["rms"] < 0.05
    assert [each["lengths"] for each in result["endings"]] == lengths


@pytest.mark.slow
def test_a_model_that_always_faults_is_reported(plant):
    result = compare(plant, "broken", "--json")
    assert (result["sides"][1]["faults"], result["sides"][1]["steps_per_second"]) == (6, None)


@pytest.mark.slow
def test_another_gain_is_not_blamed_on_the_clock(plant):
    assert compare(plant, "strong", "--json")["clock_rate"] is None


def test_an_unknown_model_is_named(plant):
    assert 'Did you mean "same"' in compare(plant, "sane", status=2)


@pytest.mark.slow
def test_a_run_is_fine_tuned_on_another_model(plant, tmp_path):
    short = "--episodes", 8, "--set", "num_envs=16", "--set", "rollout=32", "--json"
    first = simduct("train", plant, "--out", tmp_path / "a", "--steps", 20_000, *short)
    tuning = "--from", tmp_path / "a", "--model", "same", "--steps", 1, "--workers", 1
    second = simduct("train", plant, "--out", tmp_path / "b", *tuning, *short)
    gain = first["mean_return"] - first["random_return"]
    assert gain > 5
    assert second["mean_return"] == pytest.approx(first["mean_return"], abs=0.1 * gain)
    other = "simduct/Pendulum-v0", "--out", tmp_path / "c", "--from", tmp_path / "a"
    assert "observation space" in simduct("train", *other, status=2)
