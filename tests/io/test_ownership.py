import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import needs
import numpy as np
import onnx
import pytest
import safetensors.numpy
from disks import contents
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from plants import ROOT
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from torch.utils.tensorboard import SummaryWriter

import simduct as sd
from simduct.faults import incidents
from simduct.io import formats
from simduct.io.files import prune, write_atomically
from simduct.io.locks import holding
from simduct.io.ownership import kind_of
from simduct.learn.training.curves import Curves
from simduct.view.report import write_report
from simduct.view.video import write_video

FIRST = ROOT / "tests/formats/0.1.0"
FRAMES = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
RECORD = formats.RUN.as_json({})


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ppo/run.json", "run"),
        ("ppo/policy.safetensors", "run"),
        ("sac/checkpoint.safetensors", "checkpoint"),
        ("search/settings.json", "settings"),
        ("search/study.db", "search"),
        ("surrogate/fit.json", "surrogate"),
        ("surrogate/surrogate.safetensors", "surrogate"),
        ("datasets/sample/swings-v0/data/metadata.json", "dataset"),
        ("policy.onnx", "export"),
        ("shapley.safetensors", "shapley"),
        ("task-incident.json", "incident"),
        ("read.json", None),
    ],
)
def test_what_the_first_release_wrote_is_recognised_under_any_name(name, kind, tmp_path):
    shutil.copy(FIRST / name, copy := tmp_path / "a b?%41")
    assert kind_of(copy) == kind
    assert contents(tmp_path) == {copy.name: (FIRST / name).read_bytes()}


def test_the_page_of_baselines_is_recognised():
    assert kind_of(ROOT / "docs/reference/baselines.md") == "baselines"


def test_the_same_formats_from_other_programs_are_not(tmp_path):
    (tmp_path / "json").write_text('{"note": {"format": "simduct run"}}')
    (tmp_path / "html").write_text("<!doctype html>\n<p>On simduct</p></body></html>")
    safetensors.numpy.save_file({"simduct": np.ones(1)}, tmp_path / "weights", {"by": "simduct"})
    graph = onnx.load(FIRST / "policy.onnx")
    graph.producer_name = "a quantiser"
    onnx.save(graph, tmp_path / "onnx")
    first, *others = map(Image.fromarray, FRAMES)
    first.save(tmp_path / "gif", "GIF", save_all=True, append_images=others, loop=0, disposal=1)
    shutil.copy(FIRST / "search/study.db", tmp_path / "studies")
    with closing(sqlite3.connect(tmp_path / "studies")) as database, database:
        database.execute("INSERT INTO studies (study_name) VALUES ('mine')")
    assert {kind_of(file) for file in tmp_path.iterdir()} == {None}


def test_reports_and_gifs_are_recognised_whatever_they_show(tmp_path):
    write_report(tmp_path / "page", "Title", "subject", {"Long": ["x" * 200_000]})
    assert kind_of(tmp_path / "page") == "report"
    for frames in (FRAMES, FRAMES[:1] * 0):
        write_video(tmp_path / "film.gif", frames, 30)
        assert kind_of(tmp_path / "film.gif") == "film"


@needs.ffmpeg
def test_an_mp4_is_recognised_until_the_user_has_edited_it(tmp_path):
    write_video(film := tmp_path / "film.mp4", FRAMES, 30)
    edit = "ffmpeg", "-loglevel", "error", "-i", film, "-movflags", "+faststart"
    subprocess.run([*edit, edited := tmp_path / "edited.mp4"], check=True)
    assert (kind_of(film), kind_of(edited)) == ("film", None)


@pytest.mark.parametrize("points", [0, 2])
def test_curves_are_told_from_other_programs_events(points, tmp_path):
    ours, first_release = Curves(tmp_path / "ours", 0), EventFileWriter(str(tmp_path / "first"))
    first_release.add_event(Event(wall_time=1e9, step=1, session_log=SessionLog(status="START")))
    theirs = [SummaryWriter(tmp_path / "theirs", purge_step=step) for step in (None, 1)]
    for step in range(points):
        ours.note({"returns/training": 1.0, "speed/steps_per_second": 2.0})
        ours.write(step)
        speed = Summary(value=[Summary.Value(tag="speed/steps_per_second", simple_value=2)])
        first_release.add_event(Event(wall_time=1e9, step=step, summary=speed))
    for writer in theirs:
        writer.add_scalar("loss", 1.0, 1)
    for writer in (first_release, *theirs):
        writer.close()
    kinds = {(file.parent.name, kind_of(file)) for file in tmp_path.glob("*/*")}
    assert kinds == {("ours", "curves"), ("first", "curves"), ("theirs", None)}


@given(st.binary(min_size=1), st.sampled_from([b"", b"{", b"GIF89a", b"SQLite format 3\0"]))
def test_no_write_replaces_arbitrary_bytes(tmp_path_factory, content, beginning):
    (folder := tmp_path_factory.getbasetemp() / "arbitrary").mkdir(exist_ok=True)
    (folder / "run.json").write_bytes(beginning + content)
    with pytest.raises(sd.InputError, match="not a file that simduct wrote"):
        write_atomically(folder / "run.json", RECORD)
    assert contents(folder) == {"run.json": beginning + content}


def test_no_write_replaces_a_link_a_pipe_or_another_kind_of_result(tmp_path):
    write_atomically(tmp_path / "ours", RECORD)
    write_atomically(tmp_path / "settings", formats.SETTINGS.as_json({}))
    (tmp_path / "link").symlink_to("ours")
    (tmp_path / "dangling").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    before = contents(tmp_path)
    for name in ("link", "dangling", "pipe", "settings"):
        with pytest.raises(sd.InputError, match="will not replace it"):
            write_atomically(tmp_path / name, formats.RUN.as_json({"new": 1}))
    assert contents(tmp_path) == before


def test_a_lock_clears_only_our_drafts_and_spares_a_users_lock(tmp_path):
    (tmp_path / f".run.json.{'a' * 32}").write_bytes(RECORD[:40])
    (tmp_path / (mine := f".thesis.{'b' * 32}")).write_text("mine")
    with holding(tmp_path):
        assert contents(tmp_path) == {".lock": b"", mine: b"mine"}
    (tmp_path / ".lock").write_text("mine")
    with pytest.raises(sd.InputError, match="will not replace"), holding(tmp_path):
        pass
    assert (tmp_path / ".lock").read_text() == "mine"


def test_pruning_a_cache_spares_a_users_folders(tmp_path):
    files = ["Motor/modelDescription.xml", f"{'0' * 32}/data.csv"]
    files += [f"{digit * 32}/kernel.py" for digit in "123"]
    for age, name in enumerate(files):
        (file := tmp_path / name).parent.mkdir()
        file.write_text("content")
        os.utime(file.parent, (age, age))
    prune(tmp_path, 1)
    assert set(contents(tmp_path)) == {*files[:2], files[-1]}


def test_pruning_incidents_spares_a_users_file_of_the_same_form(tmp_path, monkeypatch):
    monkeypatch.setattr(incidents, "MOST_FILES", 1)
    (mine := tmp_path / "20200101-000000-outage-0123abcd.json").write_text('{"site": 7}')
    incident = incidents.Incident(kind="error", cause="", instance=0, step=1)
    *_, last = (incidents.save_incident(tmp_path, incident) for _ in range(3))
    assert set(tmp_path.iterdir()) == {mine, last}
