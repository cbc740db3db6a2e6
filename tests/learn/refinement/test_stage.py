"""The last stage within a run: which policy is kept, resuming, and what `train` says."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from corrections import SOURCE
from plants import ROOT, simduct
from refined import plan

from simduct.learn.evaluation.chatter import Chatter
from simduct.learn.evaluation.scoring import Score
from simduct.learn.requirements.judge import Verdict
from simduct.learn.training.best.refining import is_improvement
from simduct.learn.training.best.selection import Baseline, Selection
from simduct.learn.training.best.validation import Validated
from simduct.learn.training.train import RunOptions, train
from simduct.policy import runs

SPREAD = np.random.default_rng(0).normal(0, 1, 64)
START = "train", "plant.py:problem", "--episodes", 32, "--validations", 2, "--set", "refinement=28"


@pytest.fixture
def plant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := Path("plant.py")).write_text(SOURCE)
    return file


def played(mean, *, passes=False, faults=0, travel=0.1, trips=0.0, failed=1):
    chatter = {"u": Chatter(travel, travel, 0)}
    score = Score(mean, 1.0, 40, 0, 64, faults, 0, ends={"trip": trips}, chatter=chatter)
    return Validated(score, mean + SPREAD, Verdict(0 if passes else failed, 3, 1.0, []))


def outcome(folder):
    """A run's policies and record, without the durations."""
    record = runs.read_record(folder) | {"seconds": None}
    record["refinement"] = record["refinement"] and record["refinement"] | {"seconds": None}
    return record, *((Path(folder) / name).read_bytes() for name in (runs.BEST, runs.LAST))


def test_a_policy_that_meets_the_requirements_outranks_a_higher_return():
    selection = Selection({})
    offers = [(10, False), (5, True), (20, False), (4, True), (6, True)]
    kept = [selection.offer({}, played(mean, passes=passes)) for mean, passes in offers]
    assert kept == [True, True, False, False, True]


def test_a_correction_may_not_fail_more_limits_than_its_controller():
    baseline = Baseline.of(played(10, failed=1))
    assert baseline.is_beaten_by(played(20, failed=1))
    assert not baseline.is_beaten_by(played(20, failed=2))


@pytest.mark.parametrize(
    ("refined", "start", "expected"),
    [
        (played(10.1, travel=0.5), played(10), True),
        (played(9.96, travel=0.05), played(10), True),
        (played(9.94, travel=0.05), played(10), False),
        (played(9.96, travel=0.2), played(10), False),
        (played(9.94, travel=0.01), played(10), True),
        (played(9.99, travel=0.01, trips=0.01), played(10), False),
        (played(10), played(10), False),
        (played(20, faults=1), played(10), False),
        (played(5, passes=True), played(10), True),
        (played(20), played(10, passes=True), False),
    ],
)
def test_a_refined_policy_must_be_safe_and_better_or_calmer(refined, start, expected):
    assert is_improvement(refined, start) is expected


def test_a_run_that_is_stopped_or_killed_in_refinement_ends_as_one_that_is_not(tmp_path):
    def press_ctrl_c(share):
        if share > 0.7:
            signal.raise_signal(signal.SIGINT)

    def die(_):
        raise SystemExit

    planned, cut = plan(), tmp_path / "cut"
    assert train(planned, tmp_path / "whole")["refinement"]["kept"]
    with pytest.raises(SystemExit):
        train(planned, cut, RunOptions(watch_refinement=die))
    assert not runs.read_record(cut)["finished"]
    assert not train(planned, cut, RunOptions(resume=True, watch_refinement=press_ctrl_c))[
        "finished"
    ]
    for watch in (lambda _: None, die):  # The second time, nothing is left to refine.
        train(planned, cut, RunOptions(resume=True, watch_refinement=watch))
        assert outcome(cut) == outcome(tmp_path / "whole")


@pytest.mark.slow
def test_more_steps_or_other_settings_refine_anew(tmp_path):
    def resumed(**settings):
        fixed = {"anneal": False} | settings
        train(plan(settings=fixed), tmp_path / "run", RunOptions(resume=True))
        return outcome(tmp_path / "run")

    first, smoother = resumed(), resumed(smoothness=50)
    assert smoother[1] != first[1]
    assert resumed() == first
    assert resumed(refinement=0)[0]["refinement"] is None
    longer = resumed(steps=4000)
    train(plan(settings={"anneal": False, "steps": 4000}), tmp_path / "whole")
    assert longer[0]["refinement"]["steps"] == 2 * first[0]["refinement"]["steps"]
    assert longer[2] == outcome(tmp_path / "whole")[2]


@pytest.mark.slow
def test_a_finished_run_of_the_first_release_is_not_refined(tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/0.1.0/ppo", tmp_path / "run")
    before = runs.load_policy(run).weights
    answer = simduct("train", "--resume", run, "--set", "refinement=100", "--json")
    assert answer["finished"]
    assert answer["refinement"] is None
    np.testing.assert_equal(runs.load_policy(run).weights, before)


@pytest.mark.slow
def test_train_says_what_became_of_refinement_and_eval_tells_such_runs_apart(plant):
    assert "Refined without noise in" in simduct(*START, "--out", "a")
    simduct(*START, "--out", "b", "--seed", 1)
    assert "efin" not in simduct(*START, "--out", "c", "--seed", 2, "--validations", 0)
    groups = simduct("eval", "a", "b", "c", "--episodes", 32, "--json")["groups"]
    assert [each["runs"] for each in groups] == [["a", "b"], ["c"]]

    worse = "--from", "a", "--steps", 3000, "--set", "learning_rate=0.5", "--set", "refinement=0"
    assert "the one that it started from, so it keeps that" in simduct(*START, *worse, "--out", "d")
    seen = np.linspace([-1, 1], [1, -1], 9)
    np.testing.assert_allclose(runs.load_policy("d")(seen), runs.load_policy("a")(seen), atol=1e-6)

    plant.write_text(SOURCE.replace("2 - abs(x - target)", "1.0"))
    shown = " ".join(simduct(*START, "--out", "e").split())
    assert "could not be refined: small changes of its actions do not change the reward." in shown


LAGGING = """
import dataclasses
import simduct as sd

model = sd.Equations(
    lambda v, u, gain: (v, gain * u - 2 * v),
    states={"x": "m", "v": "m/s"}, inputs={"u": "m/s^2"}, parameters={"gain": 1.0},
)
task = sd.Task(
    period=0.05,
    horizon=80,
    actions={"u": sd.Signal("m/s^2", -10, 10)},
    observations={"error": sd.Signal("m", -2, 2), "v": sd.Signal("m/s", -5, 5)},
    start={"target": sd.Uniform(-1, 1, "m"), "gain": 1.0},
    derived={"error": lambda x, target: target - x},
    rewards={"near": lambda error: 1 - abs(error)},
)
problem = sd.Problem(
    task,
    model,
    cases={"step": sd.Case({"target": sd.Step("0 m", "1 m", at="100 ms")}, duration="3 s")},
    requirements=[sd.Requirement("x", "target", overshoot="2%")],
    tolerances={"gain": "70%"},
    preset=sd.Preset(steps=200_000, num_envs=128, rollout=32, discount=0.9, hidden=(16, 16)),
)
"""


@pytest.mark.slow
def test_fine_tuning_improves_the_corner_at_which_verify_saw_a_failure(plant):
    def worst(run):
        simduct("verify", run, "--no-report", "--samples", 0, status=1)
        failures = json.loads(Path(run, "failures.json").read_text())["models"]["equations"]
        return failures[0]["ratio"]

    given = "train", "plant.py:problem", "--episodes", 32
    plant.write_text(
        LAGGING.replace("requirements=", "# ").replace("cases=", "# ").replace("tolerances=", "# ")
    )
    simduct(*given, "--out", "first")
    plant.write_text(LAGGING)
    before = worst("first")
    simduct(*given, "--from", "first", "--out", "second")
    assert worst("second") < 0.92 * before
