"""No command replaces or deletes a file that simduct did not write, or loses one on a full disk."""

import shutil
from pathlib import Path

import pytest
from disks import BRIEFLY, PLANT, contents, files_limited_to
from plants import ROOT, simduct
from torch.utils.tensorboard import SummaryWriter

import simduct as sd
from simduct import live
from simduct.policy.runs import read_record

FIRST = ROOT / "tests/formats/0.1.0"
TRAIN = "train", "plant.py", "--out", "out", *BRIEFLY
TUNE = "tune", "plant.py", "--out", "out", "--trials", 1
FIT = "fit", "plant.py", "--out", "out", "--steps", 100, "--memory", 0, "--tolerance", 100
LIVE = "live", "simduct/Trading-v0"
EXPORT = "export", FIRST / "ppo", "--out"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIMDUCT_REPORT_DIR", "reports")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    Path("plant.py").write_text(PLANT)
    return tmp_path


def put(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("m")  # SQLite takes a file of one byte for an empty database.


@pytest.mark.parametrize(
    ("command", "file"),
    [
        *(
            ((*TRAIN, flag), f"out/{name}")
            for flag in ("--overwrite", "--resume")
            for name in ("policy.safetensors", "checkpoint.safetensors", "run.json", "report.html")
        ),
        (TRAIN, "out/tensorboard"),
        ((*TRAIN, "--report", "notes.html"), "notes.html"),
        (TUNE, "out/settings.json"),
        ((*TUNE, "--overwrite"), "out/study.db"),
        ((*TUNE, "--resume"), "out/study.db"),
        *(
            ((*FIT, "--overwrite"), f"out/{name}")
            for name in ("fit.json", "surrogate.safetensors", "report.html")
        ),
        ((*EXPORT, "net.onnx", "--overwrite"), "net.onnx"),
        (("watch", "plant.py", "--out", "a.gif", "--overwrite"), "a.gif"),
        (("check", "plant.py", "--report", "notes.py"), "notes.py"),
        (("check", "plant.py"), "reports/check-plant.html"),
        (("compare", "plant.py", "a", "b", "--report", "notes.html"), "notes.html"),
        ((*LIVE, "--ledger", "books"), "books"),
        ((*LIVE, "--ledger", "books"), "books-journal"),
        ((*LIVE, "--ledger", "books", "--report", "notes.html"), "notes.html"),
        ((*LIVE, "--ledger", "books", "--learn", "out"), "out/last.safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_users_file_stops_a_command_before_it_writes_anything(command, file, here):
    put(file)
    before = contents(here)
    assert Path(file).name in simduct(*command, status=2, report=True)
    assert contents(here) == before


@pytest.mark.parametrize("command", [("record", "plant.py"), (*LIVE, "--ledger", "books")])
def test_a_users_folder_is_not_overwritten_as_a_dataset(command, here):
    put("mine-v0/data/results.csv")
    before = contents(here)
    assert "did not write" in simduct(*command, "--dataset", "mine-v0", "--overwrite", status=2)
    assert contents(here) == before


def test_a_model_that_cannot_start_costs_no_dataset(here):
    simduct(*(record := ("record", "plant.py", "--dataset", "kept-v0", "--episodes", 1)))
    before = contents(here / "kept-v0")
    Path("plant.py").write_text(PLANT.replace("1 - x", 'x * float("nan")'))
    simduct(*record, "--overwrite", status=1)
    assert contents(here / "kept-v0") == before


def test_a_users_file_is_not_overwritten_by_a_shapley_model():
    put("net.safetensors")
    with pytest.raises(sd.InputError, match="not a file that simduct wrote"):
        live.fit_shapley("simduct/Recommend-v0", "x", "click", "net.safetensors", overwrite=True)


@pytest.mark.parametrize(
    "command",
    [
        (*EXPORT, "controller.h"),
        (*EXPORT, "controller.py"),
        ("watch", "plant.py", "--out", "film.avi"),
        ("check", "plant.py", "--report", "report.pdf"),
        (*LIVE, "--ledger", "decisions.csv"),
    ],
)
def test_a_suffix_of_another_format_is_refused(command, here):
    assert "must end in" in simduct(*command, status=2, report=True)
    assert list(contents(here)) == ["plant.py"]


def test_training_again_replaces_the_run_and_nothing_else(here):
    put("out/incidents/outage.json", "out/report.html", "out/notes.txt")
    with SummaryWriter("out/tensorboard") as theirs:
        theirs.add_scalar("loss", 1.0)
    mine = contents(here / "out")
    simduct(*TRAIN)
    (curves,) = {f"out/{name}" for name in contents(here / "out").keys() - mine if "events" in name}
    incident = shutil.copy(FIRST / "task-incident.json", "out/incidents")
    simduct(*TRAIN, "--overwrite", "--seed", 1)
    assert read_record(Path("out"))["seed"] == 1
    assert mine.items() <= contents(here / "out").items()
    assert not Path(curves).exists()
    assert not Path(incident).exists()


def test_incidents_of_no_run_or_in_a_linked_folder_are_kept(here):
    Path("shared").mkdir()
    incident = Path(shutil.copy(FIRST / "task-incident.json", "shared"))
    shutil.copytree("shared", "out/incidents")
    simduct(*TRAIN, "--overwrite")
    assert Path("out/incidents", incident.name).exists()
    shutil.rmtree("out/incidents")
    Path("out/incidents").symlink_to(here / "shared")
    simduct(*TRAIN, "--overwrite")
    assert incident.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "sample"),
    [(TRAIN, "ppo"), (TUNE, "search"), (FIT, "surrogate"), ((*EXPORT, "out/policy.onnx"), "")],
)
def test_what_the_first_release_wrote_is_replaced_only_if_asked_and_there_is_room(command, sample):
    out = Path(shutil.copytree(FIRST / sample, "out"))
    if not sample:
        (out / "policy.onnx").write_bytes((out / "policy.onnx").read_bytes()[:100])
    before = contents(out)
    assert "--overwrite" in simduct(*command, status=2)
    with files_limited_to(0):
        assert "Make room" in simduct(*command, "--overwrite", status=1)
    assert contents(out) == before
    simduct(*command, "--overwrite")
    assert not before.items() <= contents(out).items()


def test_a_disk_that_fills_during_training_leaves_a_run_that_resumes():
    simduct(*TRAIN)
    before = Path("out/checkpoint.safetensors").read_bytes()
    with files_limited_to(len(before) // 2):
        said = simduct("train", "--resume", "out", "--steps", 48, status=1)
    assert "checkpoint.safetensors cannot be written" in said
    assert "simduct train --resume out" in said
    assert Path("out/checkpoint.safetensors").read_bytes() == before
    assert simduct("train", "--resume", "out", "--steps", 48, "--json")["steps"] >= 48


@pytest.mark.slow
def test_a_disk_that_fills_during_a_search_leaves_one_that_resumes():
    first = simduct(*TUNE, "--json")["trials"]
    with files_limited_to(2000):
        said = simduct(*TUNE, "--trials", 2, "--resume", status=1)
    assert "study.db cannot be written" in said
    assert simduct(*TUNE, "--trials", 2, "--resume", "--json")["trials"][:1] == first


@pytest.mark.parametrize("command", [(*EXPORT, "a.onnx"), ("watch", "plant.py", "--out", "a.gif")])
def test_a_disk_that_fills_during_a_write_leaves_the_earlier_file(command, here):
    simduct(*command)
    before = contents(here)
    with files_limited_to(500):
        assert f"{command[-1]} cannot be written" in simduct(*command, "--overwrite", status=1)
    assert contents(here) == before
