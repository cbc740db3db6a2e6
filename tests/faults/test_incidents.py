import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from plants import SLIDER, slider_task

import simduct as sd
from simduct.faults import incidents
from simduct.faults.incidents import Incident, load_incident, save_incident
from simduct.io.tagged_json import Unknown, from_plain, to_plain
from simduct.kernel import history

NUMBERS = st.sampled_from(["bool", "uint8", "int64", "float32", "float64"])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text("a$é")
    | arrays.arrays(NUMBERS, arrays.array_shapes(min_dims=0, max_side=3))
    | NUMBERS.flatmap(lambda name: arrays.arrays(name, ()).map(lambda each: each[()])),
    lambda parts: (
        st.lists(parts, max_size=3)
        | st.lists(parts, max_size=3).map(tuple)
        | st.dictionaries(st.sampled_from(["a", "$tuple", "$float", 1, (2,)]), parts)
    ),
    max_leaves=8,
)
BOUNDED = slider_task(horizon=None, signals={"position": sd.Signal("m", sane=2.5)})


@given(VALUES)
def test_values_come_back_from_json_as_they_were(value):
    text = json.dumps(to_plain(value), allow_nan=False)
    with np.printoptions(floatmode="unique"):
        assert repr(json.loads(text, object_hook=from_plain)) == repr(value)


def faulty(count, steps=3, **options):
    envs = sd.make_vec(BOUNDED, SLIDER, count, compile=False, **options)
    envs.reset(seed=7, options={"gain": 1.5})
    for step in range(steps):
        envs.step(np.full((count, 1), 1.0 * (step >= steps - 2)))
    return envs


def test_a_fault_leaves_a_small_file_that_tells_all(tmp_path):
    (_, file) = faulty(2, incidents=tmp_path).incidents
    stored = json.loads(file.read_text())
    assert file.stat().st_size < 2000
    assert stored["format_version"] == 1
    assert (stored["kind"], stored["seed"], stored["step"]) == ("diverged", 8, 3)
    assert stored["actions"]["$array"] == [[0], [1], [1]]
    assert stored["signals"]["position"] == 3
    assert stored["versions"]["simduct"] == sd.__version__


def test_the_default_folder_and_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SIMDUCT_INCIDENT_DIR")
    assert faulty(1, incidents=False).faults.total() == 1
    assert not list(tmp_path.iterdir())
    assert faulty(1).incidents[0].parent == tmp_path / "simduct-incidents"


@pytest.mark.slow
def test_their_number_is_capped_and_other_files_are_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(incidents, "MOST_FILES", 110)
    (tmp_path / "0 notes.json").touch()
    envs = faulty(130, incidents=tmp_path)
    assert (envs.faults.total(), len(envs.incidents)) == (130, 100)
    latest = faulty(20, incidents=tmp_path).incidents[-1]
    assert len(list(tmp_path.iterdir())) == 111
    assert latest.exists()
    assert (tmp_path / "0 notes.json").exists()


@pytest.mark.parametrize(
    ("part", "kept"),
    [({"actions": np.full((2000, 500), math.pi)}, 10), ({"options": {"x": "y" * 10**7}}, 0)],
)
def test_their_size_is_capped(tmp_path, part, kept):
    incident = Incident(kind="error", cause="x" * 10**7, instance=0, step=2000, **part)
    file = save_incident(tmp_path, incident)
    assert file.stat().st_size <= 2_000_000
    assert len(load_incident(file).actions) == kept
    assert not load_incident(file).whole


def test_a_folder_that_cannot_be_written_ends_no_run(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert faulty(2, incidents=tmp_path / "file/below").faults.total() == 2
    assert caplog.text.count("cannot keep incidents") == 1


@pytest.mark.parametrize(("budget", "whole"), [(20_000, True), (5_000, False)])
def test_the_action_history_keeps_to_its_budget(tmp_path, monkeypatch, budget, whole):
    monkeypatch.setattr(history, "MOST_BYTES", budget)
    envs = faulty(2, steps=700, incidents=tmp_path)
    kept = vars(envs._batch._history)
    assert kept["_actions"].nbytes + sum(each.nbytes for each in kept["_copies"]) <= budget
    assert load_incident(envs.incidents[0]).whole == whole


def test_an_object_is_described_and_not_pickled(tmp_path):
    incident = Incident(kind="crash", cause="", instance=0, step=0, options={"where": tmp_path})
    assert load_incident(save_incident(tmp_path, incident)).options == {
        "where": Unknown("PosixPath")
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "Upgrade simduct"),
        ("simduct incident", "simduct run", 'its format is "simduct run"'),
        ('"step": 3', '"step": "3"', '"step" is'),
        ('"float64"', '"object"', "no type of number"),
        ('"kind"', '"sort"', "damaged"),
        ("}\n", "", "damaged"),
        ("{\n", "[" * 100_000, "damaged"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused(tmp_path, old, new, message):
    (file,) = faulty(1, incidents=tmp_path).incidents
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(sd.InputError, match=message):
        load_incident(file)
