from dataclasses import asdict

import pytest

from simduct.cli.scores import score_parts
from simduct.learn.evaluation.scoring import ReturnLead, Score

DOUBTS = "does not beat doing nothing", "only by chance", "no better than random", "of the way"


@pytest.mark.parametrize(
    ("means", "said"),
    [
        ({"random": -7.6, "idle": 0, "scripted": -0.7, "learned": -0.9}, DOUBTS[0]),
        ({"random": -7.6, "idle": 0, "scripted": -0.7, "learned": 0}, DOUBTS[0]),
        ({"random": -7.6, "idle": 0, "scripted": -0.7, "learned": 0.05}, DOUBTS[1]),
        ({"random": -7.6, "idle": 0, "scripted": 2, "learned": 1}, DOUBTS[3]),
        ({"random": 0, "scripted": 1, "learned": 0}, DOUBTS[2]),
        ({"random": 0, "runs/a": 1, "runs/b": -1}, f"runs/b is {DOUBTS[2]}"),
        ({"random": 0, "idle": 1, "scripted": -1}, ""),
    ],
)
def test_a_policy_of_no_use_is_not_praised(means, said):
    scores = {
        name: asdict(Score(mean, 1, 10, 0, 100, 0, 0, interval=(mean - 0.1, mean + 0.1)))
        for name, mean in means.items()
    }
    if "idle" in means and "learned" in means:
        lead = means["learned"] - means["idle"]
        scores["learned"]["leads"] = {"idle": asdict(ReturnLead(lead, (lead - 0.1, lead + 0.1)))}
    text = " ".join(part for part in score_parts(scores) if isinstance(part, str))
    assert said in text
    assert [each for each in DOUBTS if each in text] == [each for each in DOUBTS if each in said]
