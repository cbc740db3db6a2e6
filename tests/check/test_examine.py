import re

import gymnasium
import needs
import pytest
from plants import ROOT, simduct

from simduct.check.environment import context
from simduct.check.environment.findings import ERRORS, REMEDIES
from simduct.core.catalogue import PROBLEMS

FLAWED = ROOT / "tests/flawed.py"
QUICK = "--effort", 0.2, "--json"

BUGS = {
    "FourValues": ("api", "step returned 4 values"),
    "NoSeedArgument": ("api", "does not take seed="),
    "WrongDtype": ("space", "float64, but its space is float32"),
    "LeavesSpace": ("space", "outside its space's -3 to 3"),
    "Raises": ("crash", r"last\):\n.*flawed.py(.|\n)*off the table"),
    "Segfaults": ("crash", "SIGSEGV"),
    "Hangs": ("hang", "in move"),
    "GivesNan": ("non-finite", "The reward is nan"),
    "LateChance": ("seed", "At step 22 of seed 0"),
    "OneSeed": ("seed", "got the seed 7"),
    "KeepsSpeed": ("reset-state", "At step 1 of"),
    "SharesPlace": ("shared-state", "At step 1 of"),
    "ReusesArray": ("aliasing", "observation"),
    "RendersByChance": ("render-effect", "at step"),
    "Leaks": ("memory", r"[01],\d\d\d bytes a step"),
    "Drifts": ("clock", r"advanced by 3\.03 s"),
    "means_otherwise": ("compiled", 'reward "_tells_types_apart" is 5 compiled, but 6 in Python'),
    "centres_its_batch": ("mixed-events", 'feature "hint" is .* in a batch of'),
    "TerminatesOnTime": ("time-limit", "at step 30"),
    "PaysForQuitting": ("early-end", "under highest play"),
    "wrong_sign": ("idle-wins", "the safe action alone"),
    "PaysTheSame": ("constant-reward", "It was 0"),
    "PaysMillions": ("huge-reward", r"e\+0[56]"),
    "OneTermRules": ("dominant-term", '^"reward_near"'),
    "SeesNothing": ("dead-observation", r": the agent always sees observation\[1\] as -?0\.$"),
    "SeesItsLimit": ("clipped-observation", r": observation\[1\] is at a limit"),
    "SeesMillimetres": ("observation-scale", r": observation\[1\] goes from"),
    "sees_past_the_noise": ("true-value", r'noise, "room" is computed from "level"\.$'),
    "IgnoresAnAction": ("dead-action", r": action\[1\]\.$"),
    "long_step": ("solver-step", 'step of 0.075 s.*"level" differs'),
    "ResetsSlowly": ("slow-reset", r"takes \d\d+ ms"),
    "DrawsNothing": ("blank-frames", "of one color"),
    "DrawsOnce": ("frozen-frames", "are the same"),
    "sees_the_next_price": (
        "look-ahead",
        '"tip" is a copy of what "price" will do 1 decision later',
    ),
}
CLASSIC = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
TOY_TEXT = [
    name
    for name, spec in gymnasium.registry.items()
    if str(spec.entry_point).startswith("gymnasium.envs.toy_text")
]


def codes(answer):
    return [finding["code"] for finding in answer["findings"]]


def test_every_finding_has_a_bug_and_a_line_in_the_docs():
    assert {code for code, _ in BUGS.values()} == set(REMEDIES)
    page = (ROOT / "docs/reference/checking.md").read_text().partition("## As JSON")[0]
    listed = re.findall(r"(?m)^\| `([a-z][a-z-]+)` \|", page)
    assert listed == list(REMEDIES)


@pytest.mark.slow
@pytest.mark.parametrize("name", BUGS)
def test_one_bug_gives_its_finding_and_no_other(name):
    code, evidence = BUGS[name]
    patience = "--step-timeout", 2 if code == "hang" else 20
    answer = simduct("check", f"{FLAWED}:{name}", *QUICK, *patience, status=int(code in ERRORS))
    assert codes(answer) == [code]
    (finding,) = answer["findings"]
    assert re.search(evidence, finding["evidence"]), finding["evidence"]
    assert finding["severity"] == ("error" if code in ERRORS else "warning")
    assert finding["remedy"]


def test_a_sound_environment_passes_all_that_applies():
    answer = simduct("check", f"{FLAWED}:TellsTheHour", *QUICK)
    assert codes(answer) == []
    skipped = {each["code"] for each in answer["skipped"]}
    live_only = {"mixed-events", "look-ahead"}
    tasks_only = {"compiled", "idle-wins", "true-value", "solver-step"}
    assert skipped == {"dominant-term", *tasks_only, *live_only}
    assert set(answer["passed"]) == set(REMEDIES) - skipped
    assert 0 < answer["random_return"] < 30
    assert min(answer["step_seconds"], answer["reset_seconds"]) > 0


@pytest.mark.slow
def test_the_seed_of_a_finding_reproduces_it():
    (first,) = simduct("check", f"{FLAWED}:Raises", *QUICK, status=1)["findings"]
    again = simduct("check", f"{FLAWED}:Raises", "--seed", first["seed"], *QUICK, status=1)
    assert again["findings"] == [first]


@pytest.mark.slow
def test_a_task_gives_both_returns_and_can_waive_a_warning():
    answer = simduct("check", f"{FLAWED}:sound", *QUICK)
    assert codes(answer) == []
    assert "compiled" in answer["passed"]
    assert answer["random_return"] < answer["scripted_return"] == pytest.approx(150, abs=1)
    answer = simduct("check", f"{FLAWED}:waives", *QUICK)
    assert codes(answer) == []
    assert [(w["code"], w["reason"]) for w in answer["waived"]] == [
        ("solver-step", "The board steps so.")
    ]


@pytest.mark.slow
def test_nothing_is_called_constant_when_every_episode_diverges():
    answer = simduct("check", f"{FLAWED}:diverges", *QUICK, status=1)
    assert codes(answer) == ["non-finite"]
    reasons = {each["code"]: each["reason"] for each in answer["skipped"]}
    assert "stopped every episode" in reasons["dead-observation"] == reasons["constant-reward"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dead"), [("SeesAGoal", False), ("SeesNothing", True)])
def test_one_episode_is_enough_to_tell_a_goal_from_a_dead_observation(name, dead, monkeypatch):
    monkeypatch.setattr(context, "_EPISODES", 1)
    answer = simduct("check", f"{FLAWED}:{name}", *QUICK)
    assert codes(answer) == ["dead-observation"] * dead


@pytest.mark.slow
def test_an_exception_in_the_first_compiled_step_has_its_traceback():
    (finding,) = simduct("check", f"{FLAWED}:raises_at_once", *QUICK, status=1)["findings"]
    assert re.search(r"At step 1 (.|\n)*in _inverts_zeros(.|\n)*LinAlgError", finding["evidence"])


def test_only_warnings_can_be_waived():
    assert "only warnings" in simduct("check", "CartPole-v1", "--waive", "crash", status=2)
    assert '"slow-reset"' in simduct("check", "CartPole-v1", "--waive", "slowreset", status=2)


@pytest.mark.slow
def test_rendering_that_cannot_run_here_is_skipped():
    answer = simduct("check", f"{FLAWED}:NeedsOpenGl", *QUICK)
    assert codes(answer) == []
    reasons = {each["code"]: each["reason"] for each in answer["skipped"]}
    assert "OpenGL" in reasons["blank-frames"] == reasons["render-effect"]


@pytest.mark.slow
def test_too_long_a_step_for_the_motor_is_found(tmp_path):
    text = (ROOT / "examples/motor.py").read_text()
    (tmp_path / "motor.py").write_text(text.replace('"rk4"', '"euler"').replace("1e-4,", "1e-3,"))
    answer = simduct("check", tmp_path / "motor.py", "--effort", 0.3, "--json")
    assert "solver-step" in codes(answer)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CLASSIC, *TOY_TEXT])
def test_gymnasium_has_no_error(name):
    answer = simduct("check", name, "--effort", 0.2, "--json")
    assert {"api", "seed", "shared-state", "memory", "render-effect"} <= set(answer["passed"])


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_catalogue_has_no_finding(name):
    answer = simduct("check", name, "--effort", 0.4, "--json")
    assert codes(answer) == []
    assert {"seed", "render-effect", "dead-action"} <= set(answer["passed"])


@needs.ngspice
@pytest.mark.slow
def test_a_circuit_is_checked_in_its_own_worker():
    answer = simduct(
        "check", "simduct/MotorSpeed-v0", "--model", "spice", "--effort", 0.3, "--json"
    )
    assert codes(answer) == []
    assert {"seed", "reset-state", "solver-step", "compiled"} <= set(answer["passed"])
