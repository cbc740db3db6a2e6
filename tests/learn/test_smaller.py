"""Distillation and its report, with teachers whose weights are written down or made up."""

import dataclasses
import json

import gymnasium
import numpy as np
import pytest
from deployed import policy_for, random_policy, save_run
from foreign import Cart
from gymnasium import spaces
from plants import simduct, slider_task
from shop import guessing

import simduct as sd
from simduct.core.errors import InputError
from simduct.learn.algorithms.ppo.learned import Learned
from simduct.learn.export import distilling, effort, finishing
from simduct.learn.export.smaller import make_smaller, sentences
from simduct.learn.export.student import Student
from simduct.learn.seeds import evaluation_seed
from simduct.live.scenario import LiveTarget
from simduct.policy.controller.deciders import LearnedDecider
from simduct.policy.controller.ports import ports_of_spaces
from simduct.policy.guard.guard import Guard
from simduct.policy.guard.support import Support
from simduct.policy.policy import Form, Policy
from simduct.spaces.signals import action_space, observation_space
from simduct.targets.finding import find_target
from simduct.targets.simulated import SimulatedTarget

SLIDERS = sd.Equations(
    lambda u, v: (u, v),
    states={"x": "m", "y": "m"},
    inputs={"u": "m/s", "v": "m/s"},
    method="euler",
)
TASK = sd.Task(
    period=0.5,
    horizon=10,
    actions={"u": sd.Signal("m/s", -2, 2), "v": sd.Signal("m/s", -2, 2)},
    observations={"x": sd.Signal("m", -4, 4), "y": sd.Signal("m", -4, 4)},
    start={"x": sd.Uniform(-3, 3, "m"), "y": sd.Uniform(-3, 3, "m")},
    rewards={"near": lambda x, y: -abs(x) - abs(y)},
)


@pytest.fixture(autouse=True)
def _little_effort(monkeypatch):
    monkeypatch.setattr(distilling, "ROUNDS", 2)
    monkeypatch.setattr(distilling, "_UPDATES", (1000, 1000))
    monkeypatch.setattr(effort, "_COSTLY_STEPS", (400, 80, 200))
    monkeypatch.setattr(effort, "_CHEAP_STEPS", (2000, 80, 200))


def homing():
    """It drives each slider to 0, by 8 copies of one unit."""
    weights = {"normaliser.mean": np.zeros(2), "normaliser.deviation": np.full(2, 0.25)}
    weights |= {"actor.0.weight": np.tile(np.eye(2), (8, 1)) / 2, "actor.0.bias": np.zeros(16)}
    weights |= {"actor.1.weight": np.tile(-np.eye(2), 8) / 6, "actor.1.bias": np.zeros(2)}
    return Policy(weights, observation_space(TASK), action_space(TASK))


def target_of(task=TASK, model=SLIDERS):
    return SimulatedTarget("task", sd.Problem(task, model, compile=False))


def smaller(policy, target, hidden=None, fixed_point=False, guard=None, record=None):
    sensors = ports_of_spaces(policy.observation_space, policy.action_space, None).sensors
    decider = LearnedDecider(policy, guard)
    decider, report = make_smaller(decider, sensors, lambda: target, hidden, fixed_point, record)
    json.dumps(report, allow_nan=False)
    return decider, report, "\n".join(sentences(report))


def returns_of(policy, episodes):
    envs = sd.make_vec(TASK, SLIDERS, episodes, compile=False)
    observations, total = envs.reset(seed=evaluation_seed(0))[0], 0
    for _ in range(TASK.horizon):
        observations, rewards, *_ = envs.step(policy(observations))
        total += rewards
    return total


def test_it_keeps_the_return_reports_it_in_pairs_and_repeats_itself():
    decider, report, text = smaller(homing(), target_of(), [4], fixed_point=True)
    before, after = (returns_of(each, report["episodes"]) for each in (homing(), decider.policy))
    random, _, trained, distilled, rounded = report["returns"].values()

    assert decider.policy.hidden == (4,)
    assert random["mean_return"] < 3 * before.mean()
    assert trained["mean_return"] == pytest.approx(before.mean())
    assert distilled["difference"]["mean"] == pytest.approx((after - before).mean())
    low, high = distilled["difference"]["interval"]
    assert high - low == pytest.approx(2 * 2.093 * (after - before).std(ddof=1) / 20**0.5, rel=1e-3)
    assert rounded["mean_return"] == pytest.approx(before.mean(), rel=0.05)
    assert 0 < abs(rounded["mean_return"] - distilled["mean_return"]) < 0.01
    assert 0 < report["rounding"]["largest_error"] < 1e-3
    assert "82 weights into 22" in text
    assert "clearly worse" not in text
    assert smaller(homing(), target_of(), [4], fixed_point=True)[1] == report


def test_one_unit_cannot_steer_two_sliders_and_the_report_says_so():
    _, report, text = smaller(homing(), target_of(), [1])
    assert report["clearly_worse"]
    assert "clearly worse than the trained policy. Try wider layers." in text


@pytest.mark.slow
def test_episodes_that_fault_count_against_it_although_they_have_no_return(monkeypatch):
    """The student is the teacher, but for a push that this model cannot take."""
    teacher = homing()
    weights = teacher.weights | {"actor.1.bias": np.array([9.0, 0])}
    pushing = Policy(weights, teacher.observation_space, teacher.action_space)
    monkeypatch.setattr(Student, "fit", lambda *_: pushing)
    fragile = dataclasses.replace(SLIDERS, function=lambda u, v, x: (u if x < 5 else np.nan, v))
    _, report, text = smaller(teacher, target_of(model=fragile), [4])
    assert [report["returns"][each]["faults"] for each in ("trained", "distilled")] == [0, 20]
    assert "20 faulted" in text
    assert report["clearly_worse"]


def with_gain(factor):
    weights = homing().weights
    return homing().with_weights(weights | {"actor.1.weight": factor * weights["actor.1.weight"]})


def test_chatter_that_the_reward_ignores_makes_it_clearly_worse(monkeypatch):
    """With too high a gain, the student jumps from one side of 0 to the other."""
    monkeypatch.setattr(Student, "fit", lambda *_: with_gain(20))
    indifferent = dataclasses.replace(TASK, rewards={"alive": lambda: 1.0})
    _, report, text = smaller(homing(), target_of(indifferent), [4])
    assert report["returns"]["distilled"]["difference"]["mean"] == 0
    assert report["returns"]["distilled"]["chatter"]["u"]["travel"] > 0.5
    assert report["chatters_more"] == ["u", "v"]
    assert report["clearly_worse"]
    assert "The export chatters: it moves u, v more than 1.5 times as far" in text


@pytest.mark.slow
@pytest.mark.parametrize("kept", [True, False])
def test_a_student_is_refined_only_if_its_teacher_was(kept, monkeypatch):
    weights = homing().weights | {"actor.1.bias": np.full(2, 0.04)}  # It stops beside 0.
    monkeypatch.setattr(Student, "fit", lambda *_: homing().with_weights(weights))
    monkeypatch.setattr(finishing, "_UPDATES", (40, 40))
    record = {"refinement": {"kept": kept}, "settings": {"discount": 0.9, "hidden": [16]}}
    target = SimulatedTarget("task", sd.Problem(TASK, SLIDERS))
    decider, report, text = smaller(homing(), target, [4], record=record)
    assert report["distillation"]["refined"] == ("then refined" in text) == kept
    assert (np.abs(decider.policy(np.zeros(2, np.float32))).max() < 0.01) == kept
    assert decider.policy.weights.keys() == weights.keys()


@pytest.mark.slow
def test_a_requirement_that_only_the_export_fails_makes_it_clearly_worse(monkeypatch):
    """The student is slower than its teacher, which only the requirement minds."""
    monkeypatch.setattr(Student, "fit", lambda *_: with_gain(0.1))
    task = dataclasses.replace(TASK, rewards={"alive": lambda: 1.0})
    far = {"far": sd.Case({"x": 3, "y": 0})}
    arrives = sd.Requirement("x", "0 m", settling_time="4 s", band="0.3 m")
    problem = sd.Problem(task, SLIDERS, cases=far, requirements=[arrives])
    _, report, text = smaller(homing(), SimulatedTarget("task", problem), [4], fixed_point=True)
    failed = {"trained": 0, "distilled": 1, "fixed_point": 1}
    assert report["requirements"] == {"limits": 1, "failed": failed}
    assert report["clearly_worse"]
    assert "exceeds 1 of the requirements' 1 limits, and the trained policy 0" in text


def test_the_best_round_is_kept_and_not_the_last(monkeypatch):
    good = homing()
    weights = good.weights | {"actor.1.bias": np.ones(2)}
    rounds = iter([good, Policy(weights, good.observation_space, good.action_space)])
    monkeypatch.setattr(Student, "fit", lambda *_: next(rounds))
    decider, report, _ = smaller(homing(), target_of(), [4])
    assert (decider.policy, report["distillation"]["round"]) == (good, 1)


@pytest.mark.parametrize(
    ("actions", "form"),
    [
        (spaces.Box(np.float32([0, -5]), np.float32([1, 3])), Form("relu", squashed=True)),
        (spaces.Box(-np.inf, np.inf, (1,)), Form()),
        (spaces.Discrete(3, start=-1), Form("relu")),
        (spaces.MultiDiscrete([2, 3]), Form()),
    ],
)
def test_a_student_imitates_any_form_and_never_sees_what_is_unseen(actions, form):
    observations, random = spaces.Box(-1, 1, (3,)), np.random.default_rng(0)
    weights = random_policy(observations, actions, form).weights
    weights["actor.0.weight"][:, 1] = 0
    teacher = Policy(weights, observations, actions, form)
    student = Student(teacher, [12], random)
    student.add(random.uniform(-1, 1, (2000, 3)))
    policy, rows = student.fit(3000), random.uniform(-1, 1, (500, 3))

    assert not policy.weights["actor.0.weight"][:, 1].any()
    wanted = teacher(rows)
    assert np.ptp(wanted) > 0
    if isinstance(actions, spaces.Box):
        assert (np.abs(policy(rows) - wanted).mean(axis=0) < 0.15 * wanted.std(axis=0)).all()
    else:
        assert np.mean(policy(rows) == wanted) > 0.93


def test_both_returns_are_measured_behind_the_guard():
    """This guard finds every action risky but standing still."""
    teacher, guard = homing(), Guard.__new__(Guard)
    still = teacher.weights | {"actor.1.weight": np.zeros((2, 16))}
    guard.observation_space, guard.action_space = teacher.observation_space, teacher.action_space
    sizes = np.vstack([np.zeros((2, 4)), np.hstack([np.eye(2), -np.eye(2)])]), np.zeros(4)
    risk = [sizes, (np.full((4, 1), 1e6), np.array([-1.0]))]
    usual = Policy(still, guard.observation_space, guard.action_space)
    guard.support, guard.threshold = Support(usual, risk, np.zeros((1, 2)), 100.0), 0.5

    decider, report, _ = smaller(teacher, target_of(), [4], guard=guard)
    idle = returns_of(usual, report["episodes"]).mean()
    assert decider.guard is guard
    for stage in ("trained", "distilled"):
        assert report["returns"][stage]["mean_return"] == pytest.approx(idle, rel=1e-3)
    with pytest.raises(InputError, match="guard cannot be exported in fixed point"):
        smaller(teacher, target_of(), fixed_point=True, guard=guard)


@pytest.mark.slow
def test_attention_on_a_live_task_is_distilled_into_plain_layers_without_its_forecast():
    target = LiveTarget("task", guessing(window=3))
    envs = target.batch(1)
    preset = sd.Preset(attention=8, forecast="was")
    teacher = Learned(envs.single_observation_space, envs.single_action_space, preset, 0).policy()
    with pytest.raises(InputError, match=r"Attention cannot .* Add --hidden"):
        smaller(teacher, target, fixed_point=True)
    decider, report, text = smaller(teacher, target, [4], fixed_point=True)
    assert (decider.policy.attention, decider.policy.form.forecast) == (0, "")
    assert decider.policy.seen_until.items() >= target.seen_until().items()
    assert abs(report["returns"]["fixed_point"]["difference"]["mean"]) < 0.05
    assert "gives no forecast" in text


@pytest.mark.slow
def test_a_foreign_environment_with_choices_is_played_in_workers():
    env = gymnasium.make("CartPole-v1")
    weights = {"normaliser.mean": np.zeros(4), "normaliser.deviation": np.array([1, 1, 0.1, 1])}
    weights |= {"actor.0.weight": np.tile([0.1, 0.3, 0.6, 1], (8, 1)), "actor.0.bias": np.zeros(8)}
    weights |= {"actor.1.weight": np.outer([-1, 1], np.ones(8)), "actor.1.bias": np.zeros(2)}
    teacher = Policy(weights, env.observation_space, env.action_space)
    _, report, _ = smaller(teacher, find_target("CartPole-v1", workers=1), [2], fixed_point=True)
    means = {name: each["mean_return"] for name, each in report["returns"].items()}
    assert means.pop("random") < 60
    assert means == {"trained": 500, "distilled": 500, "fixed_point": 500}


def test_agents_share_one_student():
    model = sd.Equations(
        lambda speed: speed,
        states={"position": sd.Signal("m", shape=(3,))},
        inputs={"speed": sd.Signal("m/s", shape=(3,))},
        method="euler",
    )
    task = slider_task(
        agents=3,
        actions={"speed": sd.Signal("m/s", -2, 2, shape=(3,))},
        observations={"position": sd.Signal("m", -9, 9, shape=(3,))},
    )
    _, report, _ = smaller(policy_for(task), target_of(task, model), [6], fixed_point=True)
    trained, rounded = (report["returns"][n]["mean_return"] for n in ("trained", "fixed_point"))
    assert rounded == pytest.approx(trained, rel=0.05)


def test_a_model_on_the_wall_clock_is_never_opened(monkeypatch):
    monkeypatch.setattr(Cart, "open", lambda *_: pytest.fail("It was opened."))
    task = slider_task(actions={"speed": sd.Signal("m/s", -2, 2, safe=0)})
    target = target_of(task, Cart(wall_clock=True, replays=False))
    with pytest.raises(InputError, match=r"may be a real machine.*simulated model"):
        smaller(policy_for(task), target, [4])
    decider, report, text = smaller(policy_for(task), target, fixed_point=True)
    assert not decider.is_exact
    assert report["returns"] is None
    assert "was not measured, because the task may be a real machine" in text


@pytest.mark.parametrize(
    ("hidden", "message"),
    [
        ("4", "--hidden plays the task, which --target file.py:name can name"),
        ("64,64", "the trained one has only 82"),
        ("99999999999", "1 to 4 layers of 1 to 256 units"),
        ("2,2,2,2,2", "1 to 4 layers"),
    ],
)
def test_widths_that_make_no_sense_and_a_task_that_is_gone_are_refused(hidden, message, tmp_path):
    run, file = save_run(tmp_path / "run", homing(), TASK), tmp_path / "policy.onnx"
    output = simduct("export", run, "--out", file, "--hidden", hidden, status=2)
    assert message in " ".join(output.split())
    assert not file.exists()


def test_a_task_with_other_limits_is_refused():
    narrower = dataclasses.replace(TASK, observations={"x": TASK.observations["x"]})
    with pytest.raises(InputError, match="observation space"):
        smaller(homing(), target_of(narrower), [4])
