import shutil
import signal
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from plants import simduct
from scipy import stats
from shop import guessing, journal, query, trained

import simduct as sd
from simduct import live
from simduct.live.learning.learner import StreamLearner
from simduct.live.learning.process import LearnerProcess
from simduct.live.learning.rollouts import next_rollout
from simduct.live.ledger.store import Ledger
from simduct.live.loop import batches
from simduct.live.policies import promotion
from simduct.policy.runs import read_record, save_record

SETTINGS = {"num_envs": 4, "learning_rate": 3e-3}


@pytest.fixture(scope="module")
def novice(tmp_path_factory):
    """It guesses about 0."""
    return trained(
        guessing(),
        tmp_path_factory.mktemp("runs") / "novice",
        steps=1,
        log_std=-1.5,
        learning_rate=1e-5,
    )


@pytest.fixture
def taught(tmp_path, monkeypatch):
    """Runs a loop whose learner works between its batches, in this process."""

    class InStep:
        status = None

        def __init__(self, learning, ledger, usual, seed):
            brief = {"ledger": str(ledger), "folder": learning.folder, "trial": learning.trial}
            brief |= {"usual": vars(usual), "changes": learning.settings, "seed": seed}
            students.append(StreamLearner(book := Ledger(ledger), brief))
            self.close = book.close

        def finish(self, hurry):
            students[-1].save()

    def run(task, watch=lambda decisions: None, ledger=tmp_path / "ledger", **options):
        def teach(decisions, _):
            while students[-1].work():
                pass
            students[-1].nominate()
            return watch(decisions)

        learn = live.Learning(tmp_path / "learned", trial=500, settings=SETTINGS)
        return live.run(task, None, ledger, learn=learn, seed=1, watch=teach, **options)

    students = []
    monkeypatch.setattr("simduct.live.loop.running.LearnerProcess", InStep)
    monkeypatch.setattr(batches, "BATCH", 520)
    return run


def steps_of(folder):
    return read_record(folder)["steps"]


def error_of(policy):
    hints = np.random.default_rng(0).normal(size=(500, 1))
    return np.abs(4 * policy(hints / 8) - hints).mean()


@pytest.mark.slow
def test_it_improves_by_promotions_and_goes_on_after_a_stop(novice, taught, tmp_path):
    task, ledger = guessing(16_000), tmp_path / "ledger"
    taught(task, lambda decisions: decisions > 6000, policy=novice)
    before = steps_of(tmp_path / "learned")
    totals = taught(task, policy=novice)
    assert 5000 < before < 15_000 < steps_of(tmp_path / "learned") <= totals["decisions"]
    assert len(journal(ledger, "promotion")) >= 3
    assert (totals["policy"][:8], totals["fallbacks"]) == ("learned@", 0)
    assert error_of(sd.load_policy(tmp_path / "learned")) < 0.4 * error_of(sd.load_policy(novice))
    ((first, last),) = query(
        ledger,
        "SELECT avg(iif(decision < 2000, reward, NULL)), avg(iif(decision > 14000, reward, NULL)) "
        "FROM settled",
    )
    assert last > first + 0.2


def test_after_a_rollback_it_starts_from_the_incumbent(novice, taught, tmp_path):
    taught(guessing(16_000), lambda _: journal(tmp_path / "ledger", "promotion"), policy=novice)
    assert promotion.rollback(tmp_path / "ledger").startswith("novice@")
    taught(guessing(16_000), lambda _: True)
    for file in ("policy.safetensors", "last.safetensors"):
        policy = sd.load_policy(tmp_path / "learned" / file)
        assert error_of(policy) == error_of(sd.load_policy(novice))


def test_nothing_is_learned_or_judged_while_the_loop_has_failed_safe(novice, taught, tmp_path):
    def shifted(columns):
        columns["hint"][2000:] += 3

    totals = taught(guessing(8000, shifted), policy=novice)
    ((fell, *_),) = journal(tmp_path / "ledger", "fallback")
    assert totals["safe_decisions"] > 5000
    assert 0 < steps_of(tmp_path / "learned") < fell
    assert journal(tmp_path / "ledger")[-1][1] == "fallback"


def test_a_lesson_has_each_keys_decisions_in_order_with_their_densities(novice, taught, tmp_path):
    taught(guessing(500), policy=novice)
    book = Ledger(tmp_path / "ledger")
    rollout = next_rollout(book, 0, 100, 0).rollout
    assert next_rollout(book, 0, 1000, 0) is None
    book.close()
    assert rollout.valid[:, 0].tolist() == ([True] * 5 + [False]) * 20
    rows = query(
        tmp_path / "ledger",
        "SELECT observation, action, reward FROM decisions JOIN rewards ON id = decision "
        "WHERE id <= 120 ORDER BY key, id",
    )
    seen, guesses, rewards = zip(*rows, strict=True)
    valid, policy = rollout.valid[:, 0], sd.load_policy(novice)
    assert rollout.observations[:-1].tobytes() == b"".join(seen)
    assert rollout.rewards[valid, 0] == pytest.approx(np.array(rewards)[valid])
    drawn, means = rollout.actions[valid, 0], policy(rollout.observations[:-1][valid, 0])
    assert 4 * drawn[:, 0] == pytest.approx(np.array(guesses)[valid], abs=1e-5)
    noise = stats.norm(means, np.exp(policy.weights["log_std"]))
    assert rollout.behaviour[valid] == pytest.approx(noise.logpdf(drawn), abs=1e-4)
    assert stats.kstest(noise.cdf(drawn).ravel(), "uniform").pvalue > 0.01


def test_a_folder_goes_with_its_ledger_wherever_that_moves(novice, taught, tmp_path):
    taught(guessing(3000), lambda decisions: decisions > 1500, policy=novice)
    before, ledger = steps_of(tmp_path / "learned"), tmp_path / "ledger"
    ledger.rename(tmp_path / "moved")
    with pytest.raises(sd.InputError, match="was not learned from"):
        taught(guessing(3000), policy=novice)
    taught(guessing(3000), ledger=tmp_path / "moved")
    assert (before, steps_of(tmp_path / "learned")) == (1024, 2560)


def test_it_promotes_no_candidate_but_its_own(novice, taught, tmp_path):
    options = {"policy": novice, "shadow": "scripted", "watch": lambda n, _: n > 1500}
    live.run(guessing(3000), None, tmp_path / "ledger", seed=1, **options)
    assert taught(guessing(3000))["policy"] != "scripted"
    assert "its own candidates" in journal(tmp_path / "ledger", "rejection")[0][2]


def learners():
    return [
        p for p in psutil.Process().children() if "simduct.live.learning.learner" in p.cmdline()
    ]


def test_decisions_wait_for_no_learner_and_outlast_it(novice, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH", 100)

    def watch(decisions, _):
        for learner in learners():
            learner.suspend()
            if decisions > 2000:
                learner.kill()
                while learner.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    options = {"policy": novice, "learn": live.Learning(tmp_path / "learned"), "watch": watch}
    totals = live.run(guessing(), None, tmp_path / "ledger", seed=1, **options)
    assert (totals["decisions"], totals["learner_failed"]) == (3980, True)
    assert len(journal(tmp_path / "ledger", "learner failure")) == 1


@pytest.mark.slow
def test_the_whole_path_from_a_ledger_to_learning_on_the_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    (task := tmp_path / "few.py").write_text(
        "from simduct.tasks import recommend\ntask = recommend.build(150, 100)"
    )
    past = "--ledger", "past.db", "--seed", 1, "--explore", 0.2, "--dataset", "shop/past-v0"
    simduct("live", task, *past)
    short = "--episodes", 10, "--validations", 1
    simduct("train", "--dataset", "shop/past-v0", "--algo", "bc", "--steps", 300, "--out", "bc")
    simduct("train", task, "--from", "bc", "--steps", 20_000, "--out", "tuned", *short)
    given = "--ledger", "now.db", "--policy", "tuned", "--learn", "learned", "--seed", 2
    totals = simduct("live", task, *given, "--json")
    assert (totals["learner_failed"], learners()) == (False, [])
    assert (
        steps_of(tmp_path / "learned") == (totals["decisions"] - totals["waiting"]) // 1024 * 1024
    )
    seen = sd.load_policy("learned/last.safetensors").seen_until
    assert seen.keys() == {f"generated from seed {seed}" for seed in range(3)}
    found = simduct("eval", "learned/last.safetensors", "--episodes", 300, "--json")
    assert found["period"]["held_out"]
    assert found["mean_return"] > 1.1 * found["random_return"]
    simduct("export", "learned", "--out", "learned.onnx")


@pytest.mark.slow
def test_ctrl_c_cuts_the_wait_for_the_learner_short(novice, tmp_path, monkeypatch):
    def interrupted(learner, hurry):
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        finish(learner, hurry)

    finish = LearnerProcess.finish
    monkeypatch.setattr(LearnerProcess, "finish", interrupted)
    learn = live.Learning(tmp_path / "learned", settings={"epochs": 100})
    totals = live.run(guessing(50_000), None, tmp_path / "ledger", policy=novice, learn=learn)
    assert not totals["learner_failed"]
    assert steps_of(tmp_path / "learned") < 30_000


def test_misuse_is_explained(novice, tmp_path):
    def run(folder="learned", **options):
        learn = live.Learning(tmp_path / folder)
        live.run(guessing(), None, tmp_path / "ledger", learn=learn, **options)

    for options, message in (
        ({}, "scripted cannot learn"),
        ({"policy": novice, "explore": 0.1}, "neither --explore nor --shadow"),
        ({"policy": novice, "folder": novice}, "cannot be the --policy"),
        ({"policy": "scripted", "folder": novice}, "holds another run"),
    ):
        with pytest.raises(sd.InputError, match=message):
            run(**options)
    for settings, message in (({"hidden": [8]}, "stays as"), ({"steps": 5}, "no meaning")):
        with pytest.raises(sd.InputError, match=message):
            live.Learning(tmp_path, settings=settings)


def test_attention_without_pytorch_is_refused_before_the_learner_starts(
    novice, tmp_path, monkeypatch
):
    record = read_record(run := shutil.copytree(novice, tmp_path / "run"))
    save_record(run, record | {"settings": record["settings"] | {"attention": 8}})
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(sd.SimductError, match=r"attention needs torch.*simduct\[torch\]"):
        live.run(guessing(), None, tmp_path / "l", policy=run, learn=live.Learning(tmp_path / "a"))
