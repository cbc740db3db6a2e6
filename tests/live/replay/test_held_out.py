"""Scores of a live task are taken on events that no policy, and no ancestor of one, has seen."""

import json
import shutil

import numpy as np
import pytest
from plants import simduct
from shop import events

import simduct as sd
from simduct import live
from simduct.io import formats
from simduct.learn.evaluation.held_out import for_showing, on_unseen_events
from simduct.learn.watching import record_episode
from simduct.live.policies.promotion import promote
from simduct.policy import runs
from simduct.policy.seen import UNKNOWN, latest, seen_by_dataset
from simduct.targets.finding import find_target, target_or_run

TASK = """
import numpy as np
import simduct as sd
from simduct import live

task = live.Task(
    streams={"events": live.Stream(["x"], key="key")},
    observations={"x": sd.Signal("", -4, 4)},
    actions={"side": sd.Signal("", levels=[0, 1], safe=0)},
    rewards={"gain": lambda side, x: side * x},
    wait=0,
    horizon=5,
    scripted=lambda x: 1.0 * (x > 0),
    preset=sd.Preset(steps=16, num_envs=2, rollout=8, minibatch=16, epochs=1, hidden=(4,)),
    generate=lambda seed: {"events": {
        "time": np.arange(200), "key": ["a"] * 200,
        "x": np.random.default_rng(seed).normal(size=200)
    }},
)
"""
QUICK = "--episodes", 8, "--validations", 1
BRIEF = "--episodes", 8, "--json"


class Project:
    """A task's file, and a run that has learned from the times 1,000 to 1,160 of 1,200."""

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "task.py"
        self.file.write_text(TASK)
        self.task = find_target(str(self.file)).task
        self.run = folder / "run"
        self.trained = self.train("run", "--data", self.data(1000, 1200), "--json")

    def data(self, start, end, key="a"):
        rows = [(time, key, np.sin(time)) for time in range(start, end)]
        return events(self.folder / f"{key}-{start}-{end}.jsonl", "time key x", rows)

    def train(self, out, *options):
        return simduct("train", self.file, "--out", self.folder / out, *QUICK, *options)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project"))


def span(answer):
    return tuple(answer["period"][key] for key in ("start", "end", "held_out"))


def test_ancestors_are_merged_by_the_kind_of_events():
    assert latest({"a": 1, "b": 5}, {"a": 3}) == {"a": 3, "b": 5}
    assert latest({}, {}) == latest() == {}
    assert latest({"a": 1}, {}).keys() == {"a", UNKNOWN}


def test_train_and_eval_name_their_period(project):
    assert span(project.trained) == (1160, 1199, True)
    assert span(simduct("eval", project.run, "--split", 0.2, *BRIEF)) == (1160, 1199, True)
    said = simduct("eval", project.run, "--episodes", 8)
    assert "held-out end of the data: 1970-01-01 00:19:20 to 1970-01-01 00:19:59" in said


@pytest.mark.parametrize(
    "data", [(1020, 1150), (500, 900), (1020, 1150, "b")], ids=["inside", "before", "other key"]
)
def test_seen_time_is_refused_or_called_in_sample(project, data):
    asked = "eval", project.run, "--data", project.data(*data), "--episodes", 8
    assert "--allow-seen" in simduct(*asked, status=2)
    said = simduct(*asked, "--allow-seen")
    assert "in-sample" in said
    assert "held-out" not in said
    assert simduct(*asked, "--allow-seen", "--json")["period"]["held_out"] is False


def test_only_the_unseen_events_are_played(project):
    """Each seen event is worth 100, and each other one 1."""
    rows = [(time, "a", 100 if time < 1160 else 1) for time in range(1000, 1170)]
    data = events(project.folder / "steps.jsonl", "time key x", rows)
    scores = simduct("eval", project.run, "--data", data, *BRIEF)["scores"]
    assert (scores["scripted"]["mean_return"], scores["scripted"]["interval"]) == (5, None)
    assert "no interval" in simduct("eval", project.run, "--data", data, "--episodes", 8)


def test_a_copied_policy_and_a_loaded_one_know_what_they_have_seen(project, tmp_path):
    copy = shutil.copy(project.run / runs.BEST, tmp_path / "copy.safetensors")
    asked = "--policy", copy, "--data", project.data(1000, 1170), *BRIEF
    assert span(simduct("eval", project.file, *asked)) == (1160, 1169, True)
    policy, data = sd.load_policy(copy), project.data(1000, 1170)
    totals = live.run(project.task, data, tmp_path / "a.db", policy=policy)
    assert totals["seen_decisions"] == 160
    envs = live.make_vec(project.task, data, 50, period="held_out", unseen_by=[policy, copy])
    assert envs.reset(seed=0)[1]["time"].min() == 1160
    with pytest.raises(sd.InputError, match="No unseen episode"):
        live.make(project.task, project.data(1020, 1150), period="held_out", unseen_by=copy)
    with pytest.raises(sd.InputError, match="goes with period"):
        live.make_vec(project.task, data, unseen_by=policy)


def test_runs_side_by_side_are_scored_where_none_has_been(project):
    early = project.train("early", "--data", project.data(1000, 1200), "--split", 0.5, "--json")
    assert span(early) == (1100, 1199, True)
    both = simduct("eval", early["run"], project.run, *BRIEF)
    assert (span(both), both["differences"][0]["over"]) == ((1160, 1199, True), "blocks of time")


@pytest.mark.slow
def test_fine_tuning_scores_and_films_after_its_origin(project):
    asked = "--from", project.run, "--data", project.data(1000, 1200), "--split", 0.5, "--json"
    tuned = project.train("tuned", *asked)
    assert span(tuned) == (1160, 1199, True)
    target = for_showing(target_or_run(tuned["run"], None)[0], [{"recorded": 1194}])
    assert record_episode(target, "scripted", 0)[1][0].signals["time"] >= 1194


def test_a_run_with_nothing_unseen_is_kept_and_says_so_first(project, caplog):
    said = project.train("blind", "--from", project.run, "--data", project.data(1020, 1150))
    assert "will get no final scores" in caplog.text + said
    assert "held-out" not in said
    record = runs.read_record(project.folder / "blind")
    assert (record["finished"], record["scores"]) == (True, {})
    later = simduct("eval", project.folder / "blind", "--data", project.data(1000, 1170), *BRIEF)
    assert span(later) == (1160, 1169, True)


def test_a_resumed_run_remembers_its_earlier_data(project):
    shutil.copytree(project.run, project.folder / "resumed")
    asked = "--resume", "--steps", 64, "--data", project.data(1000, 1170), "--json"
    assert span(project.train("resumed", *asked)) == (1160, 1169, True)


def test_workers_on_a_cluster_do_not_score_the_training_period():
    target = find_target("simduct/Trading-v0", cluster="unused")
    envs = on_unseen_events(target, []).batch(4, held_out=True)
    assert envs.reset(seed=0)[1]["time"].min() >= envs.split


@pytest.mark.slow
def test_datasets_know_their_events_and_those_of_their_policies(project, tmp_path):
    early, name = project.data(500, 600), "seen/recorded-v0"
    simduct("live", project.run, "--data", early, "--ledger", tmp_path / "a.db")
    live.export(project.task, tmp_path / "a.db", "seen/ledger-v0")
    assert seen_by_dataset("seen/ledger-v0") == {"recorded": 1160}
    few = "--dataset", name, "--episodes", 1
    simduct("record", project.run, "--data", early, *few)
    simduct("record", project.file, "--data", early, *few, "--append")
    assert seen_by_dataset(name) == {"recorded": 1160}


def test_a_ledger_judges_by_the_decisions_that_are_new_to_a_run(project, tmp_path):
    def judged(end, *options, **status):
        given = "--ledger", tmp_path / f"{end}.db"
        simduct("live", project.file, "--data", project.data(1100, end), *given, "--explore", 1)
        return simduct("eval", project.run, *given, *options, **status)

    found = judged(1200, "--json")
    assert (found["trained_on"], found["period"]["start"]) == (60, 1160)
    assert found["decisions"] + 60 == judged(1200, "--allow-seen", "--json")["decisions"]
    assert "--allow-seen" in judged(1150, status=2)
    assert "in-sample" in judged(1150, "--allow-seen")


def test_the_gate_leaves_out_what_the_incumbent_has_seen(project, tmp_path):
    data, ledger = project.data(1000, 1200), tmp_path / "a.db"
    live.run(project.task, data, ledger, policy=project.run, shadow="scripted")
    verdict = promote(ledger)
    assert (verdict.decisions, "incumbent's training" in verdict.reason) == (39, True)


def test_a_policy_of_the_first_release_is_known_by_its_records(project, tmp_path):
    """Its file has no `seen_until`, and one that learned from `simduct record` has an empty one."""
    old = shutil.copytree(project.run, tmp_path / "old")
    header, weights = formats.RUN.read_safetensors(old / runs.BEST)
    del header["seen_until"]
    (old / runs.BEST).write_bytes(formats.RUN.as_safetensors(header, weights))
    assert span(simduct("eval", old, "--split", 0.2, *BRIEF)) == (1160, 1199, True)
    record = runs.read_record(origin := shutil.copytree(old, tmp_path / "origin"))
    (origin / runs.RECORD).write_text(json.dumps(record | {"seen_until": {}}))
    (old / runs.RECORD).write_text(json.dumps(record | {"from": str(origin)}))
    assert span(simduct("eval", old, *BRIEF)) == (1160, 1199, None)
    assert "held-out" not in simduct("eval", origin, "--episodes", 8)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "scored"), [(0, False), (1, True)])
def test_a_ledgers_events_reach_a_run_through_its_dataset(project, tmp_path, seed, scored):
    name, offline = f"seen/past{seed}-v0", tmp_path / "offline"
    simduct("live", project.file, "--ledger", tmp_path / "a.db", "--seed", seed, "--dataset", name)
    simduct("train", "--dataset", name, "--algo", "bc", "--steps", 1, "--out", offline)
    tuned = project.train(f"after-{seed}", "--from", offline, "--json")
    assert bool(tuned["scores"]) == scored


@pytest.mark.slow
def test_a_guard_and_a_search_count_as_ancestors(project, tmp_path):
    data = "--data", project.data(1000, 1200)
    late = *data, "--split", 0.9
    simduct("record", project.file, *late, "--dataset", "seen/guard-v0", "--episodes", 30)
    assert span(simduct("eval", project.run, "--guard", "seen/guard-v0", *BRIEF))[0] == 1180
    asked = "--trials", 1, "--vary", "epochs=[1,2]", "--out", tmp_path / "search", "--json"
    assert simduct("tune", project.file, *late, *asked)["in_sample"]
    first = project.train("searched", *data, "--settings", tmp_path / "search", "--json")
    second = project.train("copied", *data, "--settings", first["run"], "--json")
    assert span(first) == span(second) == (1180, 1199, True)
