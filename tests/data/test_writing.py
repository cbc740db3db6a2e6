import random
import signal
import subprocess
import sys
import time

import minari
import numpy as np
import pytest
from disks import contents
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from plants import ROOT
from stock import NAME, NESTED, PLAIN, create, fields, load, random_episode

import simduct as sd
from simduct.data.store import LONGEST_EPISODE, Provenance
from simduct.data.writing import DatasetWriter


def write(seeds, both=PLAIN, source=None, **options):
    with DatasetWriter(NAME, *both, source, **options) as writer:
        for seed in seeds:
            writer.write(**random_episode(both, 1 + seed, seed), seed=seed)


def seeds():
    return [details["seed"] for _, details in load()]


@settings(max_examples=6)
@given(st.lists(st.integers(0, 20), max_size=4), st.sampled_from([PLAIN, NESTED]))
def test_minari_reads_back_just_what_was_written(written, both):
    write(written, both, overwrite=True)
    assert seeds() == written
    for seed, (episode, details) in zip(written, load(), strict=True):
        np.testing.assert_equal(fields(episode), random_episode(both, 1 + seed, seed))
        assert details == {"id": episode.id, "total_steps": 1 + seed, "seed": seed}


def test_minari_lists_combines_and_deletes_it():
    write([1, 2])
    assert list(minari.list_local_datasets()) == [NAME]
    assert minari.namespace.list_local_namespaces() == ["trial"]
    assert minari.combine_datasets([minari.load_dataset(NAME)] * 2, "both-v0").total_steps == 10
    minari.delete_dataset(NAME)


@pytest.mark.slow
def test_minari_reads_the_longest_episode():
    def episode(steps):
        ends = np.arange(steps) == steps - 1
        return np.zeros((steps + 1, 2)), np.zeros((steps, 1)), np.ones(steps), ends, ends

    with DatasetWriter(NAME, *PLAIN) as writer:
        writer.write(*episode(LONGEST_EPISODE))
        writer.write(*episode(3))
        with pytest.raises(sd.InputError, match="from 1 to 131,071"):
            writer.write(*episode(LONGEST_EPISODE + 1))
    assert [len(episode) for episode, _ in load()] == [LONGEST_EPISODE, 3]


def test_it_is_replaced_or_added_to_only_when_asked(datasets):
    write([1, 2])
    with pytest.raises(sd.InputError, match="--append or --overwrite"):
        write([3])
    write([3, 4], append=True)
    assert seeds() == [1, 2, 3, 4]
    write([5], keep=3)
    assert seeds() == [1, 2, 3, 5]
    write([6], overwrite=True)
    assert seeds() == [6]
    assert {path.name for path in (datasets / NAME / "data").iterdir()} == {"0", "metadata.json"}


def test_another_model_may_be_added_and_another_task_not(caplog):
    write([1], source=Provenance("t", None, {"task": "a", "model": "b"}))
    write([2], source=Provenance("t", "spice", {"task": "a", "model": "c"}), append=True)
    assert "more than one model" in caplog.text
    with pytest.raises(sd.InputError, match="another task"):
        write([3], source=Provenance("t", None, {"task": "z", "model": "c"}), append=True)
    assert seeds() == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"both": NESTED, "append": True}, "its observations are Box"),
        ({"keep": 3}, "should have 3 episodes or more, but has 2"),
        ({"keep": 1}, r"would drop what another policy \(expert\)"),
        ({"append": True, "overwrite": True}, "not both"),
        ({"both": (spaces.Sequence(PLAIN[0]), PLAIN[1]), "overwrite": True}, "cannot store"),
    ],
)
def test_a_refusal_leaves_the_dataset_as_it_was(options, message):
    write([1])
    write([2], source=Provenance(policy="expert"), append=True)
    with pytest.raises(sd.InputError, match=message):
        write([9], **options)
    write([3], append=True)
    assert seeds() == [1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"append": True}, {"overwrite": True}])
@pytest.mark.parametrize("count", [0, 1])
def test_one_of_minaris_own_is_left_alone(options, count, datasets):
    create(PLAIN, [random_episode(PLAIN, 3, 0)] * count, data_format="arrow")
    before = contents(datasets)
    with pytest.raises(sd.InputError, match="simduct did not write it"):
        write([1], **options)
    assert contents(datasets) == before


@pytest.mark.parametrize("options", [{"append": True}, {"overwrite": True}])
def test_a_users_files_in_a_dataset_are_kept(options, datasets):
    write([1, 2])
    mine = [datasets / NAME / "data" / name for name in ("notes.txt", "plots/a.svg", "1/.seen")]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    write([3, 4], **options)
    assert seeds()[-2:] == [3, 4]
    assert [file.read_text() for file in mine] == ["mine"] * 3


def test_a_users_file_among_an_episodes_stops_an_overwrite(datasets):
    write([1, 2])
    (datasets / NAME / "data/1/notes.txt").write_text("mine")
    before = contents(datasets)
    with pytest.raises(sd.InputError, match=r"notes\.txt is not a file that simduct wrote"):
        write([3], overwrite=True)
    assert contents(datasets) == before


def test_there_is_one_writer_at_a_time():
    with DatasetWriter(NAME, *PLAIN) as first, pytest.raises(sd.InputError, match="at work in"):
        write([1], overwrite=True)
    with pytest.raises(sd.InputError, match="has been closed"):
        first.write(**random_episode(PLAIN, 3, 0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": np.zeros((3, 2))}, r"observation has the shape \(3, 2\).*\(4, 2\)"),
        ({"actions": "left"}, "action does not fit"),
        ({"rewards": []}, "no steps"),
        ({"truncated": [0, 1]}, "3 rewards, but"),
        ({"truncated": [0, 0, 0]}, "neither terminated nor truncated"),
        ({"terminated": [1, 0, 0]}, "goes on after its end in step 0"),
        ({"author": object()}, "not JSON"),
    ],
)
def test_an_unsound_episode_is_refused(change, message):
    with DatasetWriter(NAME, *PLAIN) as writer, pytest.raises(sd.InputError, match=message):
        writer.write(**random_episode(PLAIN, 3, 0) | change)
    assert load() == []


def test_a_failed_write_loses_only_its_own_episode(datasets):
    with DatasetWriter(NAME, *PLAIN) as writer:
        writer.write(**random_episode(PLAIN, 3, 0), seed=0)
        (datasets / NAME / "data/1").touch()
        with pytest.raises(sd.FaultError, match="cannot be written"):
            writer.write(**random_episode(PLAIN, 3, 1))
    write([4], append=True)
    assert seeds() == [0, 4]


RECORDER = """
import sys, numpy as np, simduct as sd
from plants import SLIDER, slider_task
from simduct.data.recorder import Recording, recorded_spaces
from simduct.data.writing import DatasetWriter

task = slider_task(start={"position": sd.Uniform(0, 3, "m")}, ends=[lambda position: position > 3])
envs = sd.make_vec(task, SLIDER, 16, compile=False)
envs = Recording(envs, DatasetWriter(sys.argv[1], *recorded_spaces(envs), append=True))
envs.reset(seed=int(sys.argv[2]))
ended = 0
while True:
    _, _, terminated, truncated, _ = envs.step(np.ones((16, 1)))
    print(ended := ended + np.count_nonzero(terminated | truncated), flush=True)
"""


@pytest.mark.slow
def test_a_kill_loses_no_episode_that_had_ended():
    moments, before = random.Random(0), 0
    for turn in range(4):
        command = [sys.executable, "-c", RECORDER, NAME, str(100 * turn)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT / "tests") as child:
            try:
                told = [child.stdout.readline() for _ in range(moments.randint(1, 12))]
                time.sleep(moments.uniform(0, 0.01))  # Most of its time goes into writing.
            finally:
                child.send_signal(signal.SIGKILL)
            ended = int([*told, *child.stdout][-1])
        episodes = [episode for episode, _ in load()]
        assert before + ended <= len(episodes) <= before + ended + 16
        for episode in episodes[before:]:
            np.testing.assert_allclose(np.diff(episode.observations[:, 0]), 1)
            assert episode.terminations.tolist() == (episode.observations[1:, 0] > 3).tolist()
            assert episode.terminations[-1]
        before = len(episodes)
