import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from plants import simduct
from stock import NAME, NESTED, PLAIN, create, random_episode

from simduct.data.coverage import Histogram
from simduct.data.layout import LeafLayout
from simduct.data.store import Provenance
from simduct.data.writing import DatasetWriter
from simduct.targets.finding import find_target

SOUND = [random_episode(PLAIN, 200, seed) for seed in range(3)]


def findings(*options, status=0):
    answer = simduct("audit", NAME, *options, "--json", status=status)
    return {each["code"]: each for each in answer["findings"]}, answer


def changed(field, change):
    return [each | {field: change(each[field].copy())} for each in SOUND]


def at(row, value):
    def change(array):
        array[row] = value
        return array

    return change


def test_a_sound_dataset_has_no_findings():
    create(PLAIN, SOUND)
    found, answer = findings()
    rewards = np.array([each["rewards"] for each in SOUND])
    assert (found, answer["steps"], answer["terminated"]) == ({}, 600, 2)
    assert answer["rewards"]["mean_return"] == pytest.approx(rewards.sum(axis=1).mean())
    assert "no fingerprint" in answer["skipped"]["changed"]


@pytest.mark.parametrize(
    ("episodes", "code", "count", "evidence"),
    [
        (changed("observations", at((7, 1), np.inf)), "non-finite", 6, "[1] is inf in episode 0"),
        (changed("actions", at(0, np.nan)), "non-finite", 3, "action[0] is nan"),
        (changed("rewards", at(slice(None), np.nan)), "non-finite", 600, "reward is nan"),
        (changed("truncated", at(9, True)), "broken-episode", 3, "after its end in step 9"),
        (changed("terminated", at(-1, False)), "broken-episode", 1, "episode 1: it is neither"),
        ([*SOUND, SOUND[0] | {"rewards": np.ones(5)}], "broken-episode", 1, "5 rewards, but 200"),
        (changed("actions", at(5, 1.5)), "outside-space", 3, "to 1.5, past its limits"),
        (changed("actions", lambda a: np.round(a * 2) / 2), "narrow-actions", 1, "covers 25%"),
        (changed("actions", lambda a: a.clip(max=0.95)), "untried-edge", 1, "its upper limit"),
        (changed("actions", lambda a: (3 * a).clip(-1, 1)), "saturated-actions", 1, "at a limit"),
        (changed("rewards", at(50, 40)), "reward-jump", 6, "to 40 in episode"),
        ([*SOUND, SOUND[1]], "repeated-episodes", 1, "episode 3 equals episode 1"),
    ],
)
def test_each_flaw_is_found_and_nothing_else(episodes, code, count, evidence):
    create(PLAIN, episodes)
    found, _ = findings(status=int(code in ("non-finite", "broken-episode", "outside-space")))
    assert (list(found), found[code]["count"]) == ([code], count)
    assert evidence in found[code]["evidence"]


def test_a_sparse_reward_and_a_bonus_for_ending_are_no_jumps():
    sparse = changed("rewards", lambda rewards: (rewards > 0.995) * 1.0)
    sparse[1]["rewards"][-1] = 1000
    create(PLAIN, sparse)
    assert findings()[0] == {}


def test_damaged_files_are_named_and_the_rest_is_read(datasets):
    with DatasetWriter(NAME, *NESTED) as writer:
        for seed in range(5):
            writer.write(**random_episode(NESTED, 4, seed))
    (datasets / NAME / "data/1/part-0.arrow").write_bytes(b"ARROW1")
    (datasets / NAME / "data/3/part-0.arrow").unlink()
    found, answer = findings(status=1)
    assert (found["broken-episode"]["count"], answer["steps"]) == (2, 12)
    assert "episode 3: FileNotFoundError" in simduct("audit", NAME, status=1)


def test_an_empty_or_missing_dataset():
    assert "There is no dataset" in simduct("audit", NAME, "--json", status=2)["error"]
    DatasetWriter(NAME, *PLAIN).close()
    assert "has no episodes" in simduct("audit", NAME, status=1)


TASK = """
import pathlib, plants
pathlib.Path(__file__).with_suffix(".ran").touch()
task, model = plants.slider_task(horizon={}), plants.SLIDER
"""


def test_a_file_is_compared_with_only_when_the_user_names_it(tmp_path):
    (file := tmp_path / "slider.py").write_text(TASK.format(10))
    source = Provenance(str(file), None, find_target(str(file)).fingerprints())
    with DatasetWriter(NAME, *PLAIN, source) as writer:
        writer.write(**SOUND[0])
    (tmp_path / "slider.ran").unlink()
    assert "--target" in findings()[1]["skipped"]["changed"]
    assert not (tmp_path / "slider.ran").exists()
    assert findings("--target", file)[1]["skipped"] == {}
    file.write_text(TASK.format(11))
    evidence = findings("--target", file, status=1)[0]["changed"]["evidence"]
    assert "episodes 0 to 0 were made with another task," in evidence


def test_a_task_of_the_catalogue_is_compared_with_unasked():
    now = find_target("simduct/Pendulum-v0").fingerprints()
    for episode, fingerprint in zip(SOUND, [now, now | {"model": "0"}, now], strict=True):
        source = Provenance("simduct/Pendulum-v0", None, fingerprint)
        with DatasetWriter(NAME, *PLAIN, source, append=True) as writer:
            writer.write(**episode)
    evidence = findings(status=1)[0]["changed"]["evidence"]
    assert evidence.startswith("episodes 1 to 1 were made with another model")


def coverage(space, *chunks):
    (leaf,) = LeafLayout("action", space).leaves
    histogram = Histogram(leaf)
    for chunk in chunks:
        histogram.add(np.array(chunk, leaf.dtype).reshape(-1, *leaf.shape))
    return list(histogram.coverage())


@given(st.lists(st.integers(-120, 120), min_size=2))
def test_coverage_is_numpys_histogram(steps):
    values = (np.array(steps) + 0.3) / 20  # Off the bins' edges.
    (found,) = coverage(spaces.Box(-5, 5, (), np.float64), values[:1], values[1:])
    assert found.covered == np.mean(np.histogram(values, 20, (-5, 5))[0] > 0)
    assert (found.at_low, found.at_high) == (np.mean(values < -4.9), np.mean(values > 4.9))
    assert (found.lowest, found.outside) == (values.min(), np.sum(abs(values) > 5))


@given(st.lists(st.tuples(st.integers(-3, 45), st.integers(0, 2)), min_size=1))
def test_discrete_coverage_is_the_share_of_levels(pairs):
    found = coverage(spaces.MultiDiscrete([49, 3], start=[-3, 0]), pairs)
    shares = [len({pair[k] for pair in pairs}) / levels for k, levels in enumerate((49, 3))]
    assert [each.covered for each in found] == shares


def test_without_a_range_there_is_no_coverage():
    space = spaces.Box(np.float32([-np.inf, 1]), np.float32([np.inf, 1]))
    free, fixed = coverage(space, [[3, 1], [-2, 1]])
    assert (free.covered, free.lowest, free.highest, fixed.covered) == (None, -2, 3, 1)
