import base64
import io

import pytest
from disks import BRIEFLY, PLANT
from PIL import Image
from plants import simduct
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from simduct.learn.training.curves import Curves
from simduct.policy.runs import read_record


def test_tensorboard_reads_what_a_run_wrote(tmp_path):
    given = "--steps", 12_000, "--episodes", 2, "--validations", 2, "--no-report"
    simduct("train", "simduct/CartPole-v0", "--out", tmp_path, *given, report=True)
    events, record = EventAccumulator(str(tmp_path / "tensorboard")).Reload(), read_record(tmp_path)

    def curve(tag):
        return [value for point in events.Scalars(tag) for value in (point.step, point.value)]

    for tag, key in (("returns/training", "curve"), ("returns/validation", "validation")):
        assert curve(tag) == pytest.approx([value for point in record[key] for value in point])
    assert set(curve("reward_terms/alive")[1::2]) == {1.0}
    assert set(curve("faults/diverged")[1::2]) == {0}
    assert min(curve("losses/critic") + curve("speed/steps_per_second")) > 0
    (film,) = events.Images("episode")
    assert Image.open(io.BytesIO(film.encoded_image_string)).n_frames > 3


def test_what_a_killed_run_wrote_past_its_checkpoint_is_hidden(tmp_path):
    for start, value, points in ((0, 1.0, [10, 20, 30]), (20, 2.0, [25])):
        curves = Curves(tmp_path, start)
        for steps in points:
            curves.note({"a": value - 1, "b": None})
            curves.note({"a": value + 1})
            curves.write(steps)
        # Files are read in the order of their names, which begin with the second of their making.
        max(tmp_path.iterdir()).rename(tmp_path / f"events.out.tfevents.0{start}")
    points = EventAccumulator(str(tmp_path)).Reload().Scalars("a")
    assert [(point.step, point.value) for point in points] == [(10, 1), (20, 1), (25, 2)]


def test_the_scores_are_printed_before_anything_is_filmed(tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("simduct.cli.train.final_episode", interrupted)
    (plant := tmp_path / "plant.py").write_text(PLANT)
    said = simduct("train", plant, "--out", tmp_path / "run", *BRIEFLY, status=130, report=True)
    assert said.count("Mean return") == 1
    assert read_record(tmp_path / "run")["scores"]["learned"]["episodes"] == 1


def test_a_long_run_is_filmed_as_it_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("simduct.learn.training.train._FIRST_FILM", 0)
    (plant := tmp_path / "plant.py").write_text(PLANT)
    given = "--steps", 32, "--episodes", 1, "--validations", 2
    simduct("train", plant, "--out", run := tmp_path / "run", *given, report=True)
    early, last = EventAccumulator(str(run / "tensorboard")).Reload().Images("episode")
    assert 16 <= early.step < last.step == read_record(run)["steps"]
    assert base64.b64encode(last.encoded_image_string) in (run / "report.html").read_bytes()
