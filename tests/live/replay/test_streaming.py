import gc
import threading

import gymnasium
import numpy as np
import pytest
from broker import Broker
from forking import in_child, is_refusal, needs_fork, outcome
from plants import simduct
from shop import dump, events, query

import simduct as sd
from simduct import live

pytestmark = pytest.mark.slow

TRADING = "simduct/Trading-v0"
PRICES = 100 * np.exp(np.cumsum(np.random.default_rng(0).normal(0, 0.01, (90, 2, 2)), axis=0))
BARS = [
    {"time": 1_600_000_000 + 60 * k, "symbol": symbol, "open": opening, "close": closing}
    for k, both in enumerate(PRICES.tolist())
    for symbol, (opening, closing) in zip("AB", both, strict=True)
]


@pytest.fixture(scope="module")
def broker():
    with Broker() as running:
        yield running


@pytest.fixture
def file(tmp_path):
    return events(tmp_path / "bars.jsonl", " ".join(BARS[0]), [bar.values() for bar in BARS])


def test_a_topic_that_is_followed_and_resumed_gives_the_ledger_of_its_file(broker, file, tmp_path):
    def produce(bars):
        for partition in range(2):
            broker.produce("resumed", bars[partition::2], partition)

    live.run(TRADING, file, tmp_path / "file", explore=0.3)
    produce(BARS[:100])
    options, ledger = {"explore": 0.3, "idle": 0.3}, tmp_path / "topic"
    totals = live.run(
        TRADING, broker.address("resumed"), ledger, watch=lambda n, _: n == 60, **options
    )
    assert not totals["ended"]
    produce(BARS[100:])
    broker.produce("resumed", [BARS[-1], BARS[1], "{"], 1)
    given = "--data", broker.address("resumed"), "--no-follow", "--explore", 0.3, "--json"
    totals = simduct("live", TRADING, *given, "--ledger", ledger)
    assert totals["aside"] == {"late": 1, "duplicate": 1, "malformed": 1}
    results = "decisions outcomes credits keys"
    assert dump(ledger, results) == dump(tmp_path / "file", results)
    assert query(ledger, "SELECT DISTINCT reader FROM aside") == [("partition 1",)]


def test_a_live_step_equals_the_replays_and_waits_only_so_long(broker, file):
    broker.produce("stepped", BARS[:60])
    ours = gymnasium.make(TRADING, data=broker.address("stepped"), timeout=4, horizon=30)
    replay = gymnasium.make(TRADING, data=file, period="all", horizon=30)
    options = {"key": "B", "time": 0}
    np.testing.assert_equal(ours.reset(options=options), replay.reset(options=options))
    (later := threading.Timer(0.5, broker.produce, ["stepped", BARS[60:106]])).start()
    for action in np.random.default_rng(0).uniform(-1.1, 1.1, (30, 1)):
        np.testing.assert_equal(ours.step(action), last := replay.step(action))
    later.join()
    assert last[3]
    ours.reset()
    seen = ours.step([1.0])[0]
    np.testing.assert_equal(ours.step([1.0]), (seen, 0.0, False, True, {"fault": "timeout"}))
    with pytest.raises(sd.FaultError, match="No event to start from has come in 4 s"):
        ours.reset()
    ours.close()
    with pytest.raises(sd.InputError, match="has no end"):
        gymnasium.make_vec(TRADING, 2, data=broker.address("stepped"))


@needs_fork
def test_a_forked_child_leaves_the_topic_to_its_parent(broker, file):
    broker.produce("forked", BARS[:80])
    held = [gymnasium.make(TRADING, data=broker.address("forked"), timeout=20)]
    replay, options = (
        gymnasium.make(TRADING, data=file, period="all", horizon=30),
        {"key": "B", "time": 0},
    )
    held[0].reset(options=options), replay.reset(options=options)

    def child():
        refused = [is_refusal(outcome(*use)) for use in [(held[0].step, [0.5]), (held[0].reset,)]]
        held.pop().close()
        gc.collect()
        return refused

    assert in_child(child) == [True, True]
    np.testing.assert_equal(held[0].step([0.5]), replay.step([0.5]))
    held[0].close()
