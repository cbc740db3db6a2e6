import json
import re
from dataclasses import asdict

import numpy as np
import pytest
from plants import ROOT, simduct
from scipy import stats

from simduct.cli.output import _print
from simduct.cli.scores import score_parts
from simduct.cli.verdicts import with_margin
from simduct.learn.evaluation.chatter import Chatter
from simduct.learn.evaluation.intervals import interval_of_mean
from simduct.learn.evaluation.scoring import Score, ScoredEpisodes, scores_of
from simduct.learn.training.report import run_sections
from simduct.targets.finding import find_target
from simduct.view.report import Table

DOUBTS = "does not beat doing nothing", "only by chance", "no better than random"
LUCK = np.random.default_rng(0).normal(size=100) * 50
NOISE = np.tile([0.5, -0.5], 50)


def scored(**returns):
    """The stored scores of policies with these returns, in which NaN is a fault."""
    played = {}
    for name, each in returns.items():
        kept = each[~np.isnan(each)]
        mean, faults = float(kept.mean()) if len(kept) else None, len(each) - len(kept)
        chatter = {"a": Chatter(1, 0.5, 0.01), "b": Chatter(1, 0.001, 1.0)}
        score = Score(
            mean, 1, 1000, 0, len(kept), faults, 0, interval=interval_of_mean(each), chatter=chatter
        )
        played[name] = ScoredEpisodes(score, each)
    stored = {name: asdict(score) for name, score in scores_of(played).items()}
    return json.loads(json.dumps(stored, allow_nan=False))


def faulting(returns, where):
    return np.where(np.isin(np.arange(len(returns)), where), np.nan, returns)


@pytest.mark.parametrize(
    ("means", "said"),
    [
        ({"random": -7.6, "idle": 0, "scripted": -0.7, "learned": -0.9}, DOUBTS[0]),
        ({"random": -7.6, "idle": 0, "scripted": -0.7, "learned": 0}, DOUBTS[0]),
        ({"random": -7.6, "idle": 0, "scripted": -0.7, "learned": 0.05}, DOUBTS[1]),
        ({"random": -7.6, "idle": 0, "scripted": 2, "learned": 1}, ""),
        ({"random": 0, "scripted": 1, "learned": 0}, DOUBTS[2]),
        ({"random": 0, "runs/a": 1, "runs/b": -1}, f"runs/b is {DOUBTS[2]}"),
        ({"random": 0, "idle": 1, "scripted": -1}, ""),
    ],
)
def test_a_policy_of_no_use_is_not_praised(means, said):
    scores = scored(**{name: mean + NOISE * (name == "learned") for name, mean in means.items()})
    text = " ".join(part for part in score_parts(scores) if isinstance(part, str))
    assert said in text
    assert [each for each in DOUBTS if each in text] == [each for each in DOUBTS if each in said]


@pytest.mark.parametrize(
    ("scripted", "learned", "said"),
    [
        (
            LUCK,
            LUCK - 0.95 + NOISE,
            "is worse than the scripted controller: -0.95 ± 0.10 in mean return, "
            "over 100 paired episodes.",
        ),
        (
            LUCK,
            LUCK + (2 + NOISE) * 1e-3,
            "is better than the scripted controller: +0.0020 ± 0.0001",
        ),
        (
            LUCK,
            LUCK + 0.05 + NOISE,
            "is not distinguishable from the scripted controller: +0.050 ± 0.100",
        ),
        (LUCK, LUCK, "from the scripted controller: the return is the same in each of 100 paired"),
        (
            LUCK[:1],
            LUCK[:1] + 9,
            "too little data for an interval: +9.00 in mean return, over 1 paired episode.",
        ),
        (
            LUCK,
            faulting(LUCK + 1, [3, 4]),
            "because it faulted more often: +1.00 ± 0.00 in mean return, over 98 paired "
            "episodes. Faulted episodes are left out: 2 under learned play, and 0",
        ),
        (LUCK, faulting(LUCK, [3]), "cannot be called better or worse"),
        (LUCK, faulting(LUCK - 1, [3]), "is worse than"),
        (faulting(LUCK, [3]), LUCK + 1, "is better than"),
        (faulting(LUCK, [3]), LUCK - 1, "because the scripted controller faulted more often"),
        (faulting(LUCK[:2], [0]), faulting(LUCK[:2], [1]), "in each episode, one of them faulted"),
        (LUCK * np.nan, LUCK, "in each episode, one of them faulted"),
        (LUCK, LUCK * np.nan, "has no score, because every episode faulted."),
    ],
)
def test_the_first_sentence_is_the_paired_verdict(scripted, learned, said):
    first = score_parts(scored(idle=np.zeros(len(learned)), scripted=scripted, learned=learned))[0]
    assert first.startswith("The learned policy ")
    assert said in first


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (["random", "idle", "learned"], ["The learned policy is better than doing nothing"]),
        (["random", "learned"], ["The learned policy is better than random play"]),
        (["idle", "scripted"], ["The scripted controller is better than doing nothing"]),
        (["learned"], ["The learned policy has a mean return of"]),
        (
            ["scripted", "a", "b"],
            ["a is better than the scripted", "b is better than the scripted"],
        ),
    ],
)
def test_the_rival_is_the_strongest_kind_that_there_is(names, said):
    parts = score_parts(scored(**{name: LUCK + k for k, name in enumerate(names)}))
    assert all(part.startswith(each) for part, each in zip(parts, said, strict=False))


def test_a_lead_is_that_of_the_paired_t_test():
    learned = faulting(LUCK + np.random.default_rng(1).normal(size=100), [5])
    lead = scored(scripted=LUCK, learned=learned)["learned"]["leads"]["scripted"]
    wanted = stats.ttest_rel(np.delete(learned, 5), np.delete(LUCK, 5)).confidence_interval()
    assert lead["interval"] == pytest.approx(list(wanted), abs=1e-4)
    assert (lead["episodes"], lead["faults"], lead["rival_faults"]) == (99, 1, 0)


def test_the_printed_numbers_agree_with_the_verdict_at_every_size():
    random = np.random.default_rng(0)
    for _ in range(3000):
        mean = random.choice([-1, 1]) * 10 ** random.uniform(-15, 15)
        margin = abs(mean) * 10 ** random.choice([random.uniform(-4, 1), random.normal(0, 0.01)])
        text = with_margin(mean, (mean - margin, mean + margin), "+")
        *shown, power = re.fullmatch(r"\(?(\S+) ± ([\d.]+)\)?(e[+-]\d+)?", text).groups("")
        read_mean, read_margin = (float(each + power) for each in shown)
        assert abs(read_mean - mean) <= 0.051 * max(abs(mean), margin), text
        assert read_margin == pytest.approx(margin, rel=0.5), text
        assert (abs(read_mean) > read_margin) == (abs(mean) > margin), text
        assert len(text) <= 26


@pytest.mark.parametrize("name", ["learned", "runs/pendulum-seed-1+guard", "r" * 40])
@pytest.mark.parametrize("scale", [1e-9, 1, 300, 1e5, 1e12])
def test_the_table_fits_a_terminal(name, scale, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    scores = scored(scripted=(LUCK - 99) * scale, **{name: faulting(LUCK * scale, [0])})
    _print(drawn := next(part for part in score_parts(scores) if isinstance(part, Table)))
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 80
    assert "Faults" in drawn.columns
    if name == "learned":
        assert drawn.rows[1][-2:] == ("50.0%", "100.0%")


@pytest.mark.parametrize("file", sorted(ROOT.glob("tests/formats/*/ppo/run.json")))
def test_an_earlier_record_still_prints_and_reports(file):
    record = json.loads(file.read_text())
    record["scores"]["learned"]["tallies"] = {"profit": 2.0}
    learned, scripted = (record["scores"][name]["mean_return"] for name in ("learned", "scripted"))
    assert f"{learned - scripted:+.2f}" in score_parts(record["scores"])[0]
    sections = run_sections(find_target("simduct/Pendulum-v0"), file.parent, record, {})
    assert {"Learning", "Settings"} <= {name for name, parts in sections.items() if [*parts]}


@pytest.mark.slow
def test_train_and_eval_lead_with_the_verdict_and_store_it(tmp_path):
    brief = "--steps", 1, "--episodes", 20, "--validations", 0, "--no-videos"
    said = simduct("train", "simduct/Pendulum-v0", "--out", tmp_path, *brief, report=True)
    verdict = simduct("eval", tmp_path, "--episodes", 20).splitlines()[0]
    assert verdict.startswith("The learned policy is worse than the scripted controller: -")
    assert said.index(verdict) < said.index("Mean return")
    page = (tmp_path / "report.html").read_text()
    assert page.index(verdict) < page.index("<table>") < page.index("Reversals, learned")
    scores = json.loads((tmp_path / "run.json").read_text())["scores"]
    assert [*scores["learned"]["leads"]] == ["random", "idle", "scripted"]
    assert scores["learned"]["leads"]["scripted"]["verdict"] == "worse"
    assert scores["random"]["chatter"]["torque"]["travel"] == pytest.approx(1 / 3, abs=0.02)
    assert scores["random"]["chatter"]["torque"]["reversals"] == pytest.approx(2 / 3, abs=0.03)
