import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from disks import PLANT, contents
from plants import simduct
from sqlalchemy import Engine, event

import simduct as sd
from simduct.learn.algorithms.listing import OFFLINE, STABLE
from simduct.learn.algorithms.settings import read_settings
from simduct.learn.training.best.validation import Validation
from simduct.learn.tuning import study as tuning
from simduct.learn.tuning.space import Span, described, read_space, usual_space
from simduct.policy.runs import read_record

CARTPOLE = "simduct/CartPole-v0"
SEARCH = (
    CARTPOLE,
    "--steps",
    5000,
    "--set",
    "num_envs=16",
    "--set",
    "learning_rate=1e-6",
    "--set",
    "epochs=2",
)
SEARCH += "--vary", "learning_rate=1e-6..1e-2", "--vary", "hidden=[[64,64],[8]]", "--json"


@pytest.mark.slow
def test_a_search_prunes_goes_on_after_a_stop_and_gives_settings_that_train_reads(
    tmp_path, monkeypatch
):
    whole = simduct("tune", *SEARCH, "--trials", 10, "--out", tmp_path / "whole")
    first, best = whole["trials"][0], whole["best"]
    assert first["settings"] == {"learning_rate": 1e-6, "hidden": [64, 64]}
    assert best["mean_return"] > first["mean_return"]
    assert {trial["state"] for trial in whole["trials"]} == {"complete", "pruned"}

    out, calls, score = tmp_path / "a b?c%41", iter(range(10**6)), Validation.played

    def interrupted(*arguments):
        if next(calls) in (3, 70):
            raise KeyboardInterrupt
        return score(*arguments)

    monkeypatch.setattr(Validation, "played", interrupted)
    for _ in range(2):
        simduct("tune", *SEARCH[:-1], "--trials", 10, "--out", out, "--resume", status=130)
    assert (
        simduct("tune", *SEARCH, "--trials", 10, "--out", out, "--resume")["trials"]
        == whole["trials"]
    )
    assert (out / tuning.STUDY).exists()
    assert "already holds a search" in simduct("tune", *SEARCH, "--out", out, status=2)["error"]
    other = simduct("tune", *SEARCH, "--seed", 1, "--out", out, "--resume", status=2)
    assert "began with seed 0" in other["error"]

    simduct("train", CARTPOLE, "--settings", out, "--out", tmp_path / "run", "--episodes", 1)
    record = read_record(tmp_path / "run")
    assert record["settings"] | best["settings"] == record["settings"]
    assert record["validation"][-1][1] == best["mean_return"]


def test_a_trial_that_blows_up_fails_alone(tmp_path):
    given = (
        "--set",
        "entropy_weight=10",
        "--set",
        "learning_rate=1",
        "--set",
        "num_envs=8",
        "--set",
        "minibatch=16",
    )
    given += "--steps", 1000, "--vary", "learning_rate=[1,0.9]", "--trials", 2, "--json"
    said = simduct("tune", "simduct/Pendulum-v0", *given, "--out", tmp_path, status=1)
    assert [(t["state"], "non-finite" in t["reason"]) for t in said["trials"]] == [
        ("failed", True)
    ] * 2


@pytest.mark.parametrize("settings", [sd.Preset(), *STABLE.values(), *OFFLINE.values()])
def test_the_usual_space_is_valid_and_holds_the_usual_settings(settings):
    space = usual_space(settings, ["minibatch"])
    assert "minibatch" not in space
    assert all(getattr(settings, name) in values for name, values in space.items())
    assert read_space(settings, map("=".join, described(space).items())) == space


def test_a_space_is_read_or_refused():
    assert read_space(sd.Preset(), ["Epochs=2..8", "anneal=[True, false]"]) == {
        "epochs": Span(2, 8),
        "anneal": [True, False],
    }
    for text in ("epochs", "epochs=3", "epochs=8..2", "epochs=0..2", "hidden=[8]..[9]", "clip=[]"):
        with pytest.raises(sd.InputError, match=text.partition("=")[0]):
            read_space(sd.Preset(), [text])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plain_file_of_settings_is_read_as_editors_save_it(tmp_path, encoding):
    (file := tmp_path / "mine.json").write_text(
        json.dumps({"epochs": 2}, indent=1) + "\r\n", encoding
    )
    assert read_settings(file) == (None, {"epochs": 2})
    for text, message in (("[2]", "must hold settings"), ("epochs: 2", "is not JSON")):
        file.write_text(text, encoding)
        with pytest.raises(sd.InputError, match=message):
            read_settings(file)


@pytest.mark.slow
def test_a_search_resumes_from_its_files_as_they_are_at_any_moment(tmp_path, monkeypatch):
    """A kill leaves the folder as it is before one of the database's statements that write."""
    monkeypatch.chdir(tmp_path)
    Path("plant.py").write_text(PLANT.replace("horizon=4", "horizon=1"))
    search, moments = ("tune", "plant.py", "--trials", 1, "--vary", "clip=0.1..0.3", "--json"), []

    def note(*_):
        if Path("whole").exists() and (files := contents(Path("whole"))) not in moments:
            moments.append(files)

    event.listen(Engine, "before_cursor_execute", note)
    try:
        whole = simduct(*search, "--out", "whole")
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert len(moments) > 6
    for number, files in enumerate(moments):
        (out := Path(str(number))).mkdir()
        for name, content in files.items():
            (out / name).write_bytes(content)
        assert simduct(*search, "--out", out, "--resume")["trials"] == whole["trials"]


def test_a_study_whose_set_up_was_cut_short_begins_anew(tmp_path):
    """The first release set the database up in place."""
    (file := tmp_path / "plant.py").write_text(PLANT.replace("horizon=4", "horizon=1"))
    with closing(sqlite3.connect(tmp_path / tuning.STUDY)) as database:
        database.execute("CREATE TABLE studies (study_id INTEGER, study_name VARCHAR(512))")
    assert simduct("tune", file, "--trials", 1, "--out", tmp_path, "--resume", "--json")["best"]
