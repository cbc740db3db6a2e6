import html
import re

import numpy as np
import pytest
from plants import simduct
from shop import guessing, query

from simduct import live
from simduct.live.deciding.logic import TaskLogic
from simduct.live.ledger.store import Ledger
from simduct.live.monitoring.review import find_anomalies, review_of

LEAKY = """
import numpy as np
from shop import guessing
from simduct import live

def keys(columns):
    columns["hint"][columns["key"] == 7] = 8
    columns["key"] = [f"<b>{each}</b>" for each in columns["key"]]

bonus = live.Outcome(5.0, when=lambda guess: guess > 3.95)
outcomes = guessing().outcomes | {"bonus": bonus}
task = guessing(2020, keys, horizon=20, outcomes=outcomes, scripted=lambda hint: hint.clip(-4, 4))
"""


def reviewed(task, ledger):
    live.run(task, None, ledger)
    book = Ledger(ledger, logic := TaskLogic(task))
    try:
        return review_of(logic, book)
    finally:
        book.close()


def test_episodes_earn_what_the_ledger_says_and_honest_ones_raise_no_flag(tmp_path):
    review = reviewed(guessing(horizon=50), tmp_path / "ledger")
    wanted = query(
        tmp_path / "ledger",
        "SELECT total(reward) FROM decisions JOIN rewards ON id = decision "
        "GROUP BY key, (time - 1 - (time - 1) % 50) ORDER BY key, min(id)",
    )
    assert review.returns == pytest.approx(np.ravel(wanted))
    assert [*find_anomalies(review)] == []


def test_the_report_shows_a_loophole_and_keeps_keys_as_text(tmp_path):
    (file := tmp_path / "leaky.py").write_text(LEAKY)
    given = "live", f"{file}:task", "--ledger", tmp_path / "ledger"
    totals = simduct(*given, "--json")
    again = simduct(*given, "--no-run", "--report", tmp_path / "page.html", "--json")
    assert again["decisions"] == totals["decisions"] == 2000
    page = (tmp_path / "page.html").read_text()
    assert "<b>7" not in page
    text = html.unescape(re.sub("<[^>]*>", " ", page))
    assert "Number 1: <b>7</b>" in text
    assert "100% of their decisions have guess at a limit, against 0% in the others." in text
    assert '100% of their gains are from "bonus", against 0% in the others.' in text
