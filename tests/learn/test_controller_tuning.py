"""`simduct tune --policy scripted` finds a controller's best constants, and reports them truly."""

import dataclasses
import functools
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plants import ROOT, simduct

import simduct as sd
from simduct.cli.output import Answer
from simduct.cli.tuned_controller import add_tuning
from simduct.core.formula import Formula
from simduct.kernel.cpu.formulas import FrozenFormula
from simduct.learn.evaluation.scoring import evaluate
from simduct.learn.seeds import evaluation_seed
from simduct.learn.tuning.candidates import CandidatePolicy, CompiledCandidatePolicy, Outcomes, play
from simduct.learn.tuning.constants import as_arguments, choose, constants_with, numbers_in
from simduct.learn.tuning.controller import tune_controller
from simduct.policy.scripted import ScriptedPolicy
from simduct.targets.finding import find_target
from simduct.targets.simulated import SimulatedTarget

PLANT = """
import functools, math
import simduct as sd

def slide(x, u):
    return u

def cost(previous_x, u):
    return -(previous_x**2 + 0.25 * u**2)

model = sd.Equations(slide, states={"x": "m"}, inputs={"u": "m/s"}, method="euler", step=0.1)
task = sd.Task(
    period=0.1,
    horizon=40,
    actions={"u": sd.Signal("m/s", -10, 10)},
    observations={"x": sd.Signal("m", -50, 50)},
    start={"x": sd.Uniform(-1, 1, "m")},
    rewards=[cost],
)

def proportional(x, *, k=-0.02, unused=3.0, on=True):
    return k * x if on else 0.0

def broken(x, *, k=1.0):
    return [][0]

def without_constants(x):
    return -x

problem = sd.Problem(task, model, scripted=proportional)
best = sd.Problem(task, model, scripted=functools.partial(proportional, k=-1.81))
raising = sd.Problem(task, model, scripted=sd.Controller(broken, compile=False))
literal = sd.Problem(task, model, scripted=without_constants)
bare = sd.Problem(task, model)
"""
exec(PLANT, PARTS := {})
TASK, MODEL = PARTS["task"], PARTS["model"]

# The optimal gain for x' = x + 0.1 u and the cost x^2 + 0.25 u^2, from Riccati's equation.
RICCATI = (1 + math.sqrt(1 + 4 * 0.25 / 0.01)) / 2
OPTIMUM = 0.1 * RICCATI / (0.25 + 0.01 * RICCATI)
TUNE = "tune", "plant.py:problem", "--policy", "scripted"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plant.py").write_text(PLANT)
    return tmp_path


def target_of(controller, task=TASK, model=MODEL):
    return SimulatedTarget("slider", sd.Problem(task, model, scripted=controller))


def in_python(function, **options):
    return target_of(sd.Controller(function, compile=False, **options))


def with_controller(target, **constants):
    controller = target.problem.scripted
    function = functools.partial(getattr(controller, "function", controller), **constants)
    controller = sd.Controller(function, memory=getattr(controller, "memory", ()))
    return dataclasses.replace(
        target, problem=dataclasses.replace(target.problem, scripted=controller)
    )


def test_it_finds_the_gain_of_riccatis_equation_from_one_that_is_90_times_off(folder):
    answer = simduct(*TUNE, "--json")
    k, unused = answer["constants"]["k"], answer["constants"]["unused"]
    assert k["found"] == pytest.approx(-OPTIMUM, rel=0.01)
    assert (k["has_effect"], k["at_bound"], unused["has_effect"]) == (True, False, False)
    assert answer["arguments"] == f"k={k['found']:.4g}, unused=3.0"
    assert answer["better"]
    assert answer["compiled"]
    assert answer["difference"]["interval"][0] > 0
    assert simduct(*TUNE, "--json") == answer
    assert [path.name for path in folder.iterdir() if path.name != "__pycache__"] == ["plant.py"]
    assert Path("plant.py").read_text() == PLANT


@pytest.mark.slow
def test_eval_gives_the_same_returns_for_the_given_and_the_pasted_constants(folder):
    answer = simduct(*TUNE, "--seed", 3, "--trials", 100, "--json")
    Path("pasted.py").write_text(PLANT.replace("k=-0.02, unused=3.0", answer["arguments"]))
    for file, name in (("plant.py", "given"), ("pasted.py", "found")):
        scores = simduct("eval", f"{file}:problem", "--seed", 3, "--json")["scores"]
        expected = scores["scripted"]["mean_return"]
        assert answer["scores"][name]["mean_return"] == pytest.approx(expected, rel=1e-12)


def test_a_range_restricts_the_search_and_its_bound_is_reported(folder):
    said = simduct(*TUNE, "--vary", "k=-1..0", "--trials", 400)
    assert "k ended at a bound of its range, -1..0" in said
    assert "Not varied: unused." in said
    assert said.rstrip().endswith("\n    k=-1.0")


def test_given_constants_that_are_better_are_kept(folder):
    answer = simduct(
        "tune", "plant.py:best", *TUNE[2:], "--vary", "k=-1..0", "--trials", 96, "--json"
    )
    assert (answer["better"], answer["arguments"]) == (False, "k=-1.81")
    assert answer["difference"]["interval"][1] < 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("problem --policy scripted --out x --seeds 1 --resume", "out --out, --seeds, --resume."),
        ("problem --policy scripted --algo sac --set a=1 --steps 0", "--steps, --algo, --set."),
        ("problem --policy scripted --data x.csv", "Leave out --data."),
        ("problem --policy random", "Only --policy scripted"),
        ("problem", "Give --out"),
        ("problem --out x --episodes 5", "--episodes goes only with"),
        ("problem --policy scripted --vary unsued", 'Did you mean "unused"?'),
        ("problem --policy scripted --vary on=0..1", 'has no number "on"'),
        ("problem --policy scripted --vary k=[1,2]", "write a range, k=LOW..HIGH"),
        ("problem --policy scripted --vary k=2..1", "the lower one first"),
        ("problem --policy scripted --vary k=0..inf", "two finite numbers"),
        ("problem --policy scripted --trials 0", "--trials must be"),
        ("problem --policy scripted --episodes 1", "--episodes must be"),
        ("literal --policy scripted", "def without_constants(x, *, kp=0.5, ki=20.0):"),
        ("bare --policy scripted", "has no scripted controller"),
    ],
)
def test_bad_input_is_refused(arguments, message, folder):
    assert message in simduct("tune", *f"plant.py:{arguments}".split(), status=2)


def test_a_function_that_always_raises_shows_its_error(folder):
    assert "IndexError" in simduct("tune", "plant.py:raising", *TUNE[2:], status=1)


def mixed(x, total, *, gains=(1.0, 0.5), rows=np.array([[0.1], [0.2]]), more=[0.3], n=2):  # noqa: B006, B008
    push = gains[0] * x + gains[1] * total + rows[1, 0] * x + more[0] * x
    for _ in range(n):
        push += rows[0, 0] * x
    return -push, total + 0.1 * x


@pytest.mark.parametrize(
    "kind", [CandidatePolicy, pytest.param(CompiledCandidatePolicy, marks=pytest.mark.slow)]
)
def test_each_candidate_earns_what_it_earns_alone_in_plain_python(kind):
    plain = ScriptedPolicy(TASK, sd.Controller(mixed, memory=["total"]))
    vary = ["gains", "rows", "more", "n=0..5"]
    numbers = choose(plain.formula, numbers_in(plain.formula), vary)
    values = np.c_[np.random.default_rng(0).random((4, 5)), [0, 1, 2, 5]]
    envs = sd.make_vec(TASK, MODEL, 5)  # Twelve episodes do not fill three rounds.
    returns = play(envs, kind(plain, numbers, 5), values, range(7, 10)).returns
    for row, (a, b, c, d, e, n) in zip(returns, values, strict=True):
        constants = {"gains": (a, b), "rows": np.array([[c], [d]]), "more": [e], "n": int(n)}
        for seed, found in enumerate(row, 7):
            envs.reset(seed=seed)
            x, total, expected = envs.signals()["x"][0], 0.0, 0.0
            for _ in range(40):
                u, total = mixed(x, total, **constants)
                x, expected = x + 0.1 * u, expected - x**2 - 0.25 * u**2
            assert found == pytest.approx(expected, rel=1e-5)


def fragile(x, *, k=0.1):
    if k > 1 and abs(x) > 0.9:  # It drops the costliest episodes.
        raise ValueError("too fast")
    return -k * x


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_candidate_that_raises_in_some_episodes_does_not_win(compiled):
    tuning = tune_controller(target_of(sd.Controller(fragile, compile=compiled)), episodes=100)
    assert 0.6 < tuning.values[0] < 0.96
    assert (tuning.is_better, tuning.found.failures, tuning.compiled) == (True, 0, compiled)


def breaks_at_speed(x, u):
    return u if abs(u) < 1 else math.nan


@pytest.mark.slow
@pytest.mark.parametrize("k", [-0.02, -50.0])
def test_a_candidate_that_faults_does_not_win_and_leaves_no_trace(k, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("simduct.faults.counting.save_incident", lambda *_: pytest.fail("saved"))
    model = sd.Equations(breaks_at_speed, states={"x": "m"}, inputs={"u": "m/s"}, step=0.1)
    controller = functools.partial(PARTS["proportional"], k=k)
    tuning = tune_controller(target_of(controller, model=model), ["k"])
    assert -0.97 < tuning.values[0] < -0.85  # From -1 on, some episodes fault.
    assert (tuning.is_better, tuning.found.failures) == (True, 0)
    assert tuning.fails_less == (k == -50)
    assert not caplog.records


def test_failures_rank_before_returns():
    returns = np.array([[math.nan, 9], [-5, -5], [math.nan] * 2, [-1, -1], [-1, -1], [1, math.nan]])
    assert Outcomes(returns, None, None, None).ranking().tolist() == [3, 4, 1, 0, 5, 2]


def test_a_gain_in_return_does_not_excuse_a_new_failure():
    tuning = tune_controller(in_python(lambda x, *, k=0.1: -k * x), trials=20, episodes=20)
    assert tuning.is_better
    failing = dataclasses.replace(tuning, new_failures=1)
    assert (failing.is_better, failing.constants) == (False, {"k": 0.1})


def counting(x, step, *, k=1, zero=0, every=2, mode=1, taps=2, marked: int = 1):
    push = sum(k * x / taps for _ in range(taps)) * marked + zero * x
    return (-push if mode == 1 and step % every == 0 else 0.0), step + 1


def test_integers_are_tuned_unless_they_are_counts():
    target = in_python(counting, memory=["step"])
    tuning = tune_controller(target, trials=20, episodes=2)
    assert [each.name for each in tuning.numbers] == ["k", "zero"]
    assert tuning.held == ["every", "mode", "taps", "marked"]
    counted = tune_controller(target, ["every=1..6"], trials=20, episodes=20)
    assert as_arguments(counted.constants) == "every=1"


@pytest.mark.slow
def test_a_constant_of_zero_is_searched_on_both_sides():
    for sign in (1, -1):
        controller = functools.partial(lambda x, *, k=0.0, sign: sign * k * x, sign=sign)
        tuning = tune_controller(in_python(controller), ["k"], episodes=10)
        assert tuning.values[0] == pytest.approx(-sign * OPTIMUM, rel=0.2)


SIZES = st.floats(1e-12, 1e12)
VALUES = SIZES | SIZES.map(lambda size: -size) | st.just(0.0)


@given(VALUES, st.lists(VALUES, min_size=2, max_size=2, unique=True), st.booleans(), st.data())
def test_values_stay_in_their_range_and_are_printed_exactly(value, ends, bounded, data):
    formula = Formula.of("it", functools.partial(lambda *, k: k, k=(True, value)), {})
    vary = [f"k[1]={min(ends)!r}..{max(ends)!r}"] * bounded
    (number,) = choose(formula, numbers_in(formula), vary)
    positions = sorted(data.draw(st.lists(st.floats(0, 1), min_size=2, max_size=2)))
    lower, higher = map(number.value_at, positions)
    assert number.low <= lower <= higher <= number.high
    if value and not bounded:
        assert lower * value > 0
        assert number.value_at(number.position_of(value)) == pytest.approx(value, rel=1e-3)
    text = as_arguments(constants_with(formula, [number], [lower]))
    assert eval(f"dict({text})") == {"k": (True, lower)}


@pytest.mark.slow
def test_the_controller_is_compiled_once(monkeypatch):
    frozen, freeze = [], FrozenFormula.__init__

    def counted(self, formula, *rest):
        frozen.append(formula.label)
        freeze(self, formula, *rest)

    monkeypatch.setattr(FrozenFormula, "__init__", counted)
    monkeypatch.setattr(ScriptedPolicy, "decide", lambda *_, **__: pytest.fail("it ran in Python"))
    tune_controller(target_of(PARTS["proportional"]), trials=200)
    assert frozen.count('controller "proportional"') == 1


@pytest.mark.slow
def test_a_controller_that_cannot_be_compiled_is_tuned_in_python(caplog):
    tuning = tune_controller(target_of(lambda x, *, k=0.05: -k * float(str(x))), episodes=50)
    assert tuning.values[0] == pytest.approx(OPTIMUM, rel=0.1)
    assert not tuning.compiled
    assert "is tuned in Python, more slowly" in caplog.text


class Slide:
    """The same plant as a simulator of the user's own, which gives up at a high speed."""

    interface = sd.Interface(
        inputs={"u": sd.Signal("m/s")},
        outputs={"x": sd.Signal("m")},
        states=["x"],
        thread_safe=True,
        shares_process=True,
    )

    def open(self, period):
        return Slide()

    def reset(self, values, seed):
        self.x = values["x"]
        return {"x": self.x}

    def advance(self, inputs):
        if abs(inputs["u"]) > 5:
            raise RuntimeError("no convergence")
        self.x += 0.1 * inputs["u"]
        return {"x": self.x}

    def close(self):
        pass


@pytest.mark.slow
def test_a_model_that_is_not_compiled_gets_a_smaller_search():
    tuning = tune_controller(target_of(PARTS["proportional"], model=Slide()), ["k"])
    assert tuning.values[0] == pytest.approx(-OPTIMUM, rel=0.25)
    assert (tuning.is_better, tuning.trials, tuning.episodes) == (True, 80, 100)


@pytest.mark.slow
def test_agents_are_scored_as_eval_scores_them():
    target = find_target("simduct/Fleet-v0")
    plain = target.scripted_policy()
    numbers = numbers_in(plain.formula)
    seeds, values = range(evaluation_seed(0), evaluation_seed(0) + 2), [[n.given for n in numbers]]
    played = play(target.make(2), CandidatePolicy(plain, numbers, 2), np.array(values), seeds)
    expected = evaluate(target, None, 2 * len(target.agent_names), 0)["scripted"].mean_return
    assert played.returns.mean() == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(("kp", "ki"), [(2.02, 1390.0), (0.000202, 1390.0)])
def test_the_motors_gains_from_far_off_match_the_best_of_a_grid(kp, ki):
    """The example's own gains are the best of a grid of 13 by 13, whose steps are 26% apart."""
    target = find_target(f"{ROOT}/examples/motor.py")
    tuning = tune_controller(with_controller(target, kp=kp, ki=ki))
    assert tuning.constants == pytest.approx({"kp": 0.0202, "ki": 13.9}, rel=0.26)
    assert tuning.found.mean_return >= evaluate(target, None, 1000, 0)["scripted"].mean_return


def with_requirement(peak, gain):
    """From 1 m, the first command is the gain itself, so its limit is one on the gain."""
    problem = sd.Problem(
        TASK,
        MODEL,
        scripted=functools.partial(PARTS["proportional"], k=-gain),
        cases={"far": sd.Case({"x": "1 m"})},
        requirements=[sd.Requirement("u", peak=f"{peak} m/s")],
    )
    tuning = tune_controller(SimulatedTarget("slider", problem), ["k"], trials=200, episodes=50)
    add_tuning(answer := Answer(), tuning)
    return tuning, answer


def test_the_found_constants_keep_to_a_requirement_that_the_given_ones_meet():
    tuning, answer = with_requirement(peak=1.0, gain=0.1)
    assert tuning.is_better
    assert 0.9 < -tuning.constants["k"] <= 1.0 < OPTIMUM
    assert answer.data["requirements"]["avoided"] == ['u peak (limit 1 m/s) in "far"']


@pytest.mark.slow
def test_constants_that_earn_more_but_break_a_requirement_are_not_better():
    tuning, answer = with_requirement(peak=0.1001, gain=0.1)
    assert tuning.interval[0] > 0
    assert (tuning.is_better, tuning.constants) == (False, {"k": -0.1})
    assert "Keep the given constants: the found ones break" in answer.shown[-1]


@pytest.mark.slow
def test_a_requirement_that_is_missed_anyway_is_named_and_not_made_much_worse():
    tuning, answer = with_requirement(peak=0.2, gain=0.5)
    assert 0.5 < -tuning.constants["k"] <= 0.55
    assert any(str(each).startswith("Neither the given nor the found") for each in answer.shown)
