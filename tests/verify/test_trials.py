import dataclasses
from contextlib import closing

import needs
import numpy as np
import pytest
import servo
from plants import simduct, trajectory

import simduct as sd
from simduct.check.rerun import rerun_task
from simduct.faults.incidents import load_incident
from simduct.learn.requirements.judge import Judge
from simduct.learn.requirements.plan import Plan
from simduct.learn.requirements.points import read_failing_points, save_failures, starting_at
from simduct.learn.requirements.trials import STOPPED
from simduct.targets.finding import find_target
from simduct.targets.simulated import SimulatedTarget
from simduct.tasks import buck
from simduct.verify.charts import case_charts
from simduct.verify.findings import findings_of
from simduct.verify.verification import confirm, verify


def worst(verification, case=0):
    found = findings_of(verification, verification.results[case], "scripted")
    return {each.limit.metric if each.limit else "": each for each in found}


def everything(envs, steps, options):
    """The observations and signals of the second instance, under a constant action."""
    with closing(envs):
        rows = [(envs.reset(seed=3, options=options)[0], envs.signals())]
        for _ in range(steps):
            rows.append((envs.step(np.full((2, 1), -0.2, np.float32))[0], envs.signals()))
    return [{"seen": seen[1]} | {name: v[1] for name, v in each.items()} for seen, each in rows]


@pytest.mark.parametrize(
    ("model", "compiled"),
    [
        ("equations", False),
        pytest.param("equations", True, marks=pytest.mark.slow),
        pytest.param("spice", False, marks=[needs.ngspice, pytest.mark.slow]),
    ],
)
def test_a_profile_arrives_exactly_as_the_tasks_own_redraw_does(model, compiled):
    redrawn = {
        "target": sd.Uniform(5, 15, "V", every=6e-5),
        "load": sd.Uniform(0, 5, "A", every=4e-5),
    }
    observations = dict(buck.task.observations) | {
        "error": sd.Signal("V", -20, 20, noise=0.1),
        "sum": sd.Integral("error", -1, 1, "mV*s"),
    }
    start = {**buck.task.start, **redrawn}
    task = dataclasses.replace(buck.task, start=start, observations=observations)
    problem = sd.Problem(task, buck.problem.models, compile=compiled)
    fixed = {"voltage": 9.0, "supply": 24.0}
    own = everything(sd.make_vec(problem, model, 2), 12, fixed)

    times = np.arange(13) * buck.PERIOD
    profiles = {name: sd.Profile(times, [row[name] for row in own], hold=True) for name in redrawn}
    other = sd.Case({"load": sd.Step(1, 2, at=2e-5)})
    cases = {"other": other, "x": sd.Case(fixed | profiles)}
    plan = Plan(SimulatedTarget("buck", dataclasses.replace(problem, cases=cases), model=model))
    driven = everything(plan.target_at(plan.cases["x"], {}).make(2), 12, None)
    assert len({row["target"] for row in own}) == 5
    for expected, row in zip(own, driven, strict=True):
        np.testing.assert_equal({name: row[name] for name in expected}, expected)


def test_the_corners_have_the_overshoot_of_the_closed_form():
    found = verify(servo.plan(), None, samples=20)
    result, overshoot = found.results[0], worst(found)["overshoot"]
    expected = [servo.overshoot(trial.values[0]) for trial in result.trials]
    np.testing.assert_allclose(result.outcomes["scripted"].values[:, 0], expected, rtol=2e-3)
    assert [trial.kind for trial in result.trials[:4]] == ["nominal", "corner", "corner", "sample"]
    assert (found.passed, overshoot.point) == (False, {"damping": "0.4"})
    assert overshoot.failing == sum(each > 20 for each in expected)


def test_each_kind_of_case_is_measured_on_its_own_scale():
    at_rest = {"target": 2, "position": 2}
    cases = {
        "start": sd.Case({"target": 3, "position": 5}, duration=3),
        "load": sd.Case(at_rest | {"load": sd.Step("0 m", "10 cm", at=0.5)}, duration=3),
        "pulse": sd.Case({"target": sd.Step(0, 1, at=0.1, until=3)}, duration=6),
        "hold": sd.Case(at_rest, duration=1),
    }
    limits = [sd.Requirement("position", "target", overshoot="50%", steady_error="50%")]
    plan = servo.plan(cases=cases, requirements=limits, tolerances={}, compile=False)
    found, beyond = verify(plan, None), servo.overshoot(servo.DAMPING)
    values = [each.outcomes["scripted"].values.ravel() for each in found.results]
    expected = [[beyond, 0], [5 * (1 + beyond / 100), 5], [beyond, 0], [0, 0]]
    np.testing.assert_allclose(values, expected, atol=0.02)


def test_a_percentage_of_a_reference_of_zero_is_refused():
    case = sd.Case({"target": 0, "load": sd.Step(0, 1, at=0.1)}, duration=2)
    with pytest.raises(sd.InputError, match="does not step and is 0"):
        verify(servo.plan(cases={"x": case}, tolerances={}, compile=False), None)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_a_failure_that_corners_and_samples_miss(seed):
    plan = servo.plan(tolerances=dict.fromkeys("abc", (0, 1)))
    assert verify(plan, None, seed, samples=10, search=False).passed
    overshoot = worst(verify(plan, None, seed, samples=10))["overshoot"]
    assert overshoot.trial.kind == "search"
    np.testing.assert_allclose(overshoot.trial.values, [0.3, 0.8, 0.6], atol=0.01)
    assert overshoot.value == pytest.approx(servo.overshoot(0.2), rel=0.01)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_trip_fails_every_limit_with_its_cause(compiled):
    case = sd.Case({"target": sd.Step(0, 6.6, at=0.1)}, duration=3)
    plan = servo.plan(cases={"x": case}, compile=compiled)
    found = verify(plan, None, samples=0, search=False)
    assert found.results[0].outcomes["scripted"].stops == ["", "trip (far) at 390 ms", ""]
    assert [(each.passed, each.value) for each in worst(found).values()] == [(False, None)] * 2
    assert np.isfinite(found.results[0].traces["scripted"]["position"].high).all()


def test_a_fault_in_every_trial_is_a_failure_even_without_requirements():
    plan = servo.plan(tolerances={"damping": (-1e12, -1e11)}, requirements=[])
    found = verify(plan, None, samples=2)
    assert (found.passed, worst(found)[""].cause) == (False, "fault (diverged) at 110 ms")


@pytest.mark.parametrize(("at", "cause"), [("50 ms", "ahead of the step"), ("2 s", "")])
def test_a_step_down_proves_nothing_before_the_signal_has_come_up(at, cause):
    cases = {"x": sd.Case({"target": sd.Step(2, 0, at=at)}, duration=4)}
    found = worst(verify(servo.plan(cases=cases, tolerances={}, compile=False), None))
    assert [(each.passed, each.cause) for each in found.values()] == [(not cause, cause)] * 2


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_requirement_measures_one_element_of_an_array(compiled):
    derived = servo.task.derived | {
        "both": lambda position: np.array([0.0, 3 * position]),
        "wanted": lambda target: np.array([1.0, 3 * target]),
    }
    signals = dict.fromkeys(("both", "wanted"), sd.Signal("m", shape=(2,)))
    task = dataclasses.replace(servo.task, derived=derived, signals=signals)
    limits = [sd.Requirement("both[1]", "wanted[1]", overshoot="20%", peak="9 m")]
    found = verify(
        servo.plan(task=task, requirements=limits, tolerances={}, compile=compiled), None
    )
    beyond = servo.overshoot(servo.DAMPING)
    values = [each.value for each in worst(found).values()]
    assert values == pytest.approx([beyond, 6 + 0.06 * beyond], rel=2e-3)
    assert case_charts(found, found.results[0])[0].title == "both[1]"
    for name in ("both", "both[2]", "both[0][0]"):
        with pytest.raises(sd.InputError, match=r'as in "both\[1\]"'):
            servo.plan(task=task, requirements=[sd.Requirement(name, peak="1 m")])


OVERLOADED = """
import dataclasses, servo, simduct as sd
ramp = sd.Profile([0, {at}, {at} + 1], [0, 10, 500], "cm")
problem = dataclasses.replace(
    servo.problem,
    task=dataclasses.replace(servo.task, signals={{"position": sd.Signal("m", sane=3)}}),
    cases={{"step": servo.STEP, "ramp": sd.Case({{"load": ramp}})}},
    requirements=[],
    compile=False,
)
"""


@pytest.mark.parametrize("at", [1, pytest.param(15, marks=pytest.mark.slow)])  # 15 s: a snapshot.
def test_a_fault_leaves_an_incident_that_replays_its_case(at, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMDUCT_INCIDENT_DIR", str(tmp_path / "incidents"))
    (file := tmp_path / f"overloaded{at}.py").write_text(OVERLOADED.format(at=at))
    simduct("verify", f"{file}:problem", "--samples", 0, "--no-report", status=1)
    incidents = [load_incident(each) for each in (tmp_path / "incidents").iterdir()]
    assert sorted(each.options["damping"].item() for each in incidents) == [0.4, 0.5, 0.6]
    recorded = incidents[0]
    assert bool(recorded.snapshot) == (at == 15)
    plain = find_target(recorded.target).task, servo.equations
    again = rerun_task(*plain, recorded, compiled=False)
    assert again.fault.step == recorded.step > 100 * at
    assert again.fault.signals == pytest.approx(recorded.signals)
    recorded.schedule["steps"] = recorded.schedule["steps"][1:]
    with pytest.raises(sd.InputError, match="is damaged"):
        rerun_task(*plain, recorded, compiled=False)


def test_noise_is_seeded_and_only_the_true_signal_is_measured():
    noisy = dict(servo.task.observations) | {"error": sd.Signal("m", -10, 10, noise=0.5)}
    task = dataclasses.replace(servo.task, observations=noisy)
    limits = [sd.Requirement("error", ripple="1 mm")]

    def ripples(controller, seed):
        plan = servo.plan(
            task=task, scripted=controller, requirements=limits, tolerances={}, compile=False
        )
        return verify(plan, None, seed, 2).results[0].outcomes["scripted"].values.ravel().tolist()

    assert max(ripples(servo.follow, 0)) < 0.1
    first, second = (ripples(lambda target, error: target + 0.1 * error, s) for s in (0, 1))
    assert len(set(first)) == 3
    assert first[1:] == second[:2]  # The sample n has the noise of the seed + n.


def test_another_model_confirms_distinct_worst_points():
    found = verify(plan := servo.plan(), None, samples=50)
    (result,) = confirm(found, plan).results
    dampings = [trial.values[0] for trial in result.trials]
    assert len(dampings) == 5
    assert (dampings[0], min(dampings)) == (0.5, 0.4)
    assert np.diff(sorted(dampings[1:])).min() > 0.04


def test_the_judge_counts_failures_and_names_their_points():
    with closing(Judge(servo.target(), 0, [{"damping": "0.42"}, {"damping": "0.1"}])) as judge:
        verdict = judge.scripted()
        assert judge.scripted() == verdict
    assert (verdict.failed, verdict.total) == (1, 2)
    assert verdict.points == [{"damping": "0.4"}, {"damping": "0.42"}]
    assert verdict.worst_ratio == pytest.approx(servo.overshoot(0.4) / 20, rel=2e-3)
    with closing(Judge(servo.target(scripted=lambda target: 5 * target), 0)) as judge:
        assert STOPPED < judge.scripted().worst_ratio <= 2 * STOPPED


POINTS = [{"damping": "0.1", "load": "0.2 m", "spice_only": "1 V"}, {"damping": "0.9"}]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_share_of_episodes_begins_at_the_points_and_the_rest_as_before(compiled):
    plain = servo.target(task=dataclasses.replace(servo.task, horizon=1), compile=compiled)

    def starts(target, count, seed):
        with closing(target.make(count)) as envs:
            trajectory(envs, 2, seed)  # The second step begins an episode inside the loop.
            return np.array([envs.signals()[name] for name in ("damping", "load", "target")]).T

    before, mixed = starts(plain, 400, 0), starts(starting_at(plain, POINTS, 0.3), 400, 0)
    first, second = mixed[:, 0] == 0.1, mixed[:, 0] == 0.9
    assert (first.mean(), second.mean()) == pytest.approx((0.15, 0.15), abs=0.05)
    before[first, :2], before[second, 0] = (0.1, 20), 0.9
    np.testing.assert_array_equal(mixed, before)
    np.testing.assert_array_equal(starts(starting_at(plain, POINTS, 0.3), 9, 100), mixed[100:109])


@pytest.mark.slow
def test_a_fault_at_a_point_replays_on_the_plain_task(tmp_path):
    target = SimulatedTarget(f"{servo.__file__}:problem", servo.problem)
    with closing(starting_at(target, [{"damping": "-1e12"}], 0.5).make(8, tmp_path)) as envs:
        trajectory(envs, 3)
        assert envs.incidents
        for incident in envs.incidents:
            assert simduct("replay", incident, "--trust", "--json")["reproduced"]


def test_each_models_failing_points_are_stored_until_it_is_verified_again(tmp_path):
    one, two = {"a": "1 V"}, {"a": "2 V"}
    assert save_failures(tmp_path, {"fast": []}) is None
    assert read_failing_points(tmp_path) == []
    save_failures(tmp_path, {"fast": [(1.5, one), (1.2, one), (9, {})]})
    file = save_failures(tmp_path / "best.safetensors", {"slow": [(2, two)]})
    assert read_failing_points(tmp_path) == [two, one]
    save_failures(tmp_path, {"fast": []})
    assert read_failing_points(tmp_path) == [two]
    file.write_text(file.read_text().replace('"point"', '"pint"'))
    with pytest.raises(sd.InputError, match="is damaged"):
        read_failing_points(tmp_path)
