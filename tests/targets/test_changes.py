"""A run, a dataset or a search is used on a changed task only if the user allows it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from disks import BRIEFLY, PLANT, contents
from plants import ROOT, simduct
from served import serving

from simduct.learn.training.checkpoint import load_checkpoint, save_checkpoint
from simduct.policy.runs import read_record

ALLOW = "--allow-changed-task"
OBSERVED = '"x": sd.Signal("m", -2, 2)', '"gap": sd.Signal("m", -3, 3)'
LIMIT = '"m", -2, 2', '"m", -4, 4'
ROBOT = PLANT.replace(
    "problem =",
    """import pathlib
(file := pathlib.Path(__file__).with_name("slider.xml")).write_text('''<mujoco><worldbody><body>
  <joint name="j" type="slide" axis="1 0 0"/><geom size="0.1"/>
</body></worldbody><actuator><velocity name="drive" joint="j"/></actuator></mujoco>''')
model = sd.Mujoco(file, signals={"x": "joint.j.position", "u": "actuator.drive"})
problem =""",
)
FOREIGN = """
import gymnasium, numpy as np

class Drift(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-5, 5)
    action_space = gymnasium.spaces.Box(-1, 1)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return 2 * action, 0.0, True, False, {}
"""
EMPTY = (
    FOREIGN.replace("Box(-5, 5)", "Dict()")
    .replace("np.zeros(1, np.float32)", "{}")
    .replace("2 * action", "{}")
)


def edit(old, new, source=PLANT):
    assert old in source
    Path("plant.py").write_text(source.replace(old, new))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    (file := tmp_path_factory.mktemp("changes") / "plant.py").write_text(PLANT)
    simduct("train", file, "--out", file.with_name("trained"), *BRIEFLY)
    return file.parent


@pytest.fixture(autouse=True)
def here(trained, tmp_path, monkeypatch):
    """Each test has the original task, and its own copy of the run."""
    monkeypatch.chdir(trained)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    Path("plant.py").write_text(PLANT)
    for name in ("run", "out"):
        shutil.rmtree(name, ignore_errors=True)
    shutil.copytree("trained", "run")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (*LIMIT, 'high of "x" was 2.0 and is 4.0'),
        ('"m/s", -1, 1', '"mm/s", -1, 1', "unit of \"u\" was 'm/s' and is 'mm/s'"),
        (", ".join(OBSERVED), ", ".join(OBSERVED[::-1]), "were (x, gap) and are (gap, x)"),
        ('"m/s", -1, 1', '"m/s", -1, 9', 'high of "u" was 1.0 and is 9.0'),
        ("period=0.1", "period=0.2", "period was 0.1 and is 0.2"),
    ],
)
def test_a_change_of_meaning_is_named(old, new, message):
    edit(old, new)
    assert message in simduct("eval", "run", status=2)
    assert message in simduct("train", "--resume", "run", ALLOW, status=2)


@pytest.mark.parametrize(
    "command",
    [
        ("eval", "plant.py", "--policy", "run/last.safetensors", "--episodes", 1),
        ("watch", "run", "--out", "out/film.gif", "--panels", "none"),
        ("record", "run", "--dataset", "played-v0", "--episodes", 1),
        ("train", "plant.py", "--from", "run", "--out", "out", *BRIEFLY),
        pytest.param(
            ("fit", "plant.py", "--policy", "run", "--out", "out", "--steps", 100, "--memory", 0),
            marks=pytest.mark.slow,
        ),
    ],
    ids=lambda command: command[0],
)
def test_every_command_needs_permission_to_play_on_other_limits(command):
    edit(*LIMIT)
    assert ALLOW in simduct(*command, status=2)
    assert contents(Path("out")) == {}
    simduct(*command, ALLOW, *("--tolerance", 100) * (command[0] == "fit"))


@pytest.mark.parametrize(
    ("old", "new"),
    [('"m", -2, 2', '"meter", -2.0, 2.0'), ("u * u", "abs(u)"), ("task = ", "# A note.\ntask = ")],
)
def test_another_spelling_reward_or_comment_needs_no_permission(old, new):
    edit(old, new)
    simduct("eval", "run", "--episodes", 1)
    assert simduct("train", "--resume", "run", "--steps", 32, "--json")["steps"] >= 32


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [("1.0 * u", "3.0 * u", "The model"), ("1 - x", "x - 1", 'The derived signal "gap"')],
)
def test_resuming_on_other_equations_needs_permission_once(old, new, part):
    edit(old, new)
    before = contents(Path("run"))
    assert part in simduct("train", "--resume", "run", "--steps", 32, status=2)
    assert contents(Path("run")) == before
    simduct("train", "--resume", "run", "--steps", 32, ALLOW)
    assert simduct("train", "--resume", "run", "--steps", 48, "--json")["steps"] >= 48


def test_a_copy_of_a_policy_knows_its_own_limits_wherever_it_lies(tmp_path):
    edit(*LIMIT)
    simduct("train", "plant.py", "--out", "out", *BRIEFLY)
    for folder in (tmp_path, Path("out")):
        copy = shutil.copy("run/last.safetensors", folder / "kept.safetensors")
        assert 'high of "x" was 2.0' in simduct("eval", "plant.py", "--policy", copy, status=2)
    assert "own run's folder" in simduct("export", copy, "--out", tmp_path / "a.onnx", status=2)
    Path("plant.py").write_text(PLANT)
    simduct("eval", "plant.py", "--policy", copy, "--episodes", 1)


@pytest.mark.slow
def test_a_run_of_the_first_release_plays_on_its_task_and_on_no_other():
    run = ROOT / "tests/formats/0.1.0/ppo"
    edit(OBSERVED[0], f'{OBSERVED[0]}, "u": sd.Signal("m/s", -1, 1)')
    assert "were (cos, sin, spin)" in simduct("eval", "plant.py", "--policy", run, status=2)
    simduct("eval", run, "--episodes", 1)


def test_appending_episodes_of_other_equations_needs_permission():
    simduct(*(record := ("record", "plant.py", "--dataset", "one-v0", "--episodes", 1, "--append")))
    edit("1.0 * u", "3.0 * u")
    assert "two different plants" in simduct(*record, status=2)
    assert simduct(*record, ALLOW, "--json")["total_episodes"] == 2


def as_first_release(run, **digests):
    """Give a run's checkpoint only the fingerprints that release 0.1.0 kept, or those given."""
    state = load_checkpoint(file := Path(run, "checkpoint.safetensors"))
    own = state["facts"]["fingerprint"]
    state["facts"]["fingerprint"] = {k: own[k] for k in ("task", "model") if k in own} | digests
    save_checkpoint(file, state)


@pytest.mark.slow
@pytest.mark.parametrize("catalogue", [False, True])
def test_a_simulator_that_cannot_be_compared_needs_permission_if_a_user_may_have_edited_it(
    catalogue, tmp_path
):
    Path("plant.py").write_text(ROBOT)
    given = ("simduct/CartPoleContinuous-v0", "--model", "mujoco") if catalogue else ("plant.py",)
    few = "--set", "num_envs=2", "--set", "rollout=8", "--steps", 8
    simduct("train", *given, "--out", "out", *few, *BRIEFLY)
    simduct(*(record := ("record", *given, "--dataset", "old-v0", "--episodes", 1, "--append")))
    metadata = tmp_path / "old-v0/data/metadata.json"
    digest = read_record(Path("out"))["fingerprint"]["model"]
    metadata.write_text(metadata.read_text().replace(digest, "0" * 16))
    as_first_release("out", model="0" * 16)
    audited = simduct("audit", "old-v0", "--target", given[0], "--json")
    assert "cannot be compared" in audited["skipped"]["changed"]
    simduct("eval", "out", "--episodes", 1)
    for command in (record, ("train", "--resume", "out", "--steps", 32)):
        if not catalogue:
            assert "cannot tell whether the model" in simduct(*command, status=2)
            simduct(*command, ALLOW)
        simduct(*command)


def test_a_run_of_the_first_release_needs_permission_only_once_its_task_is_edited():
    as_first_release("run")
    shutil.copytree("run", "out")
    simduct("train", "--resume", "out", "--steps", 32)
    edit("1 - x", "x - 1")
    assert 'derived signal "gap"' in simduct("train", "--resume", "run", status=2)
    simduct("train", "--resume", "run", ALLOW)


def test_naming_the_default_model_does_not_hide_its_change():
    simduct(*(record := ("record", "plant.py", "--dataset", "one-v0", "--episodes", 1, "--append")))
    edit("1.0 * u", "3.0 * u")
    assert "two different plants" in simduct(*record, "--model", "equations", status=2)


@pytest.mark.slow
def test_a_simulator_in_place_of_equations_is_a_change():
    Path("plant.py").write_text(PLANT)
    simduct(*(record := ("record", "plant.py", "--dataset", "one-v0", "--episodes", 1, "--append")))
    Path("plant.py").write_text(ROBOT)
    assert "two different plants" in simduct(*record, status=2)
    assert "The model of" in simduct("train", "--resume", "run", status=2)
    found = simduct("audit", "one-v0", "--target", "plant.py", "--json", status=1)["findings"]
    assert "another model," in next(f["evidence"] for f in found if f["code"] == "changed")


@pytest.mark.slow
def test_a_served_task_is_compared_too():
    edit(*LIMIT)
    with serving("plant.py") as wide:
        assert 'high of "x" was 2.0' in simduct("eval", wide.url, "--policy", "run", status=2)
        simduct("train", wide.url, "--out", "out", *BRIEFLY)
        simduct("train", "--resume", "out", "--steps", 32)
    simduct("eval", "plant.py", "--policy", "out", "--episodes", 1)
    Path("plant.py").write_text(PLANT)
    assert ALLOW in simduct("eval", "plant.py", "--policy", "out", status=2)


def test_a_guard_or_an_offline_learner_refuses_a_dataset_of_other_limits():
    edit(*LIMIT)
    simduct("record", "plant.py", "--dataset", "wide-v0", "--episodes", 2)
    Path("plant.py").write_text(PLANT)
    for command in (
        ("eval", "run", "--guard", "wide-v0"),
        ("export", "run", "--out", "out/a.onnx", "--guard", "wide-v0"),
        ("train", "plant.py", "--dataset", "wide-v0", "--algo", "bc", "--out", "out"),
    ):
        assert 'high of "x" was 4.0 and is 2.0' in simduct(*command, status=2)


@pytest.mark.slow
def test_a_buffer_does_not_keep_the_rewards_of_before_a_change():
    few = "--set", "warmup=8", "--set", "minibatch=4", "--set", "hidden=[4]", "--steps", 16
    simduct("train", "plant.py", "--out", "out", "--algo", "sac", *few, *BRIEFLY)
    edit("-abs(gap) - cost", "7.0")
    simduct("train", "--resume", "out", "--steps", 32)
    buffer = load_checkpoint(Path("out/checkpoint.safetensors"))["trainee"]["learner"]["buffer"]
    assert set(buffer["rewards"].ravel()) == {7.0}


@pytest.mark.slow
def test_a_search_needs_permission_to_go_on_with_other_rewards():
    search = "tune", "plant.py", "--out", "out", "--resume", "--trials"
    simduct(*search, 1)
    edit("u * u", "abs(u)")
    assert "cannot be compared" in simduct(*search, 2, status=2)
    assert len(simduct(*search, 2, ALLOW, "--json")["trials"]) == 2
    with closing(sqlite3.connect("out/study.db")) as study, study:  # As release 0.1.0 left it.
        study.execute("DELETE FROM study_user_attributes WHERE key = 'fingerprint'")
    assert "cannot tell whether" in simduct(*search, 2, status=2)
    simduct(*search, 2, ALLOW)
    simduct(*search, 2)


@pytest.mark.slow
def test_a_refused_search_leaves_no_study_and_keeps_an_earlier_one():
    Path("empty.py").write_text(EMPTY)
    refused = "tune", "empty.py", "--out", "out", "--set", "num_envs=1", "--trials", 1
    assert "nothing to observe" in simduct(*refused, status=2)
    assert not Path("out/study.db").exists()
    simduct("tune", "plant.py", "--out", "out", "--trials", 1)
    before = contents(Path("out"))
    assert "nothing to observe" in simduct(*refused, "--overwrite", status=2)
    assert contents(Path("out")) == before


@pytest.mark.slow
def test_a_search_goes_on_beside_the_run_that_used_it():
    simduct(*(search := ("tune", "plant.py", "--out", "out", "--resume", "--trials")), 1)
    simduct("train", "plant.py", "--settings", "out", "--out", "out", *BRIEFLY)
    assert len(simduct(*search, 2, "--json")["trials"]) == 2


@pytest.mark.slow
def test_an_environment_that_shows_nothing_can_be_watched():
    Path("empty.py").write_text(EMPTY)
    assert simduct("watch", "empty.py", "--out", "out/film.gif", "--json")["frames"] >= 1


@pytest.mark.slow
def test_a_users_environment_counts_by_its_code_and_its_limits():
    Path("plant.py").write_text(FOREIGN)
    few = "--set", "num_envs=1", "--set", "rollout=8", "--steps", 8, "--workers", 1
    simduct("train", "plant.py", "--out", "out", *few, *BRIEFLY)
    as_first_release("out")
    assert "whether the environment" in simduct("train", "--resume", "out", status=2)
    simduct("train", "--resume", "out", ALLOW)
    simduct("train", "--resume", "out", "--steps", 16)
    edit("2 * action", "3 * action", FOREIGN)
    assert "The environment" in simduct("train", "--resume", "out", "--steps", 24, status=2)
    assert read_record(Path("out"))["steps"] == 16
    edit("Box(-1, 1)", "Box(0, 1)", FOREIGN)
    assert ALLOW in simduct("eval", "out", "--episodes", 1, status=2)
