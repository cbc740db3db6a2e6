import dataclasses
import json
import random
import sqlite3
import time
from contextlib import closing

import psutil
import pytest
from broker import Broker
from shop import dump, events, journal, query, shop

from simduct import InputError, live
from simduct.live.deciding.logic import TaskLogic
from simduct.live.ledger.store import Ledger
from simduct.live.loop import batches
from simduct.live.replay.envs import StreamEnv
from simduct.live.sources.intake import reader_queue
from simduct.live.sources.kafka import brokers
from simduct.live.sources.kafka import topic as kafka
from simduct.live.sources.opening import open_intake

pytestmark = pytest.mark.slow

START = 1_600_000_000
TASK = shop(
    streams={"orders": live.Stream(["value"], key="user", one_at_a_time=True)},
    outcomes={"gain": live.Outcome(lambda value: value)},
    business_id=None,
)


@pytest.fixture(scope="module")
def broker():
    with Broker(ids=True) as running:
        yield running


@pytest.fixture(scope="module")
def broker_without_ids():
    with Broker() as running:
        yield running


@pytest.fixture(params=["broker", "broker_without_ids"])
def either(request):
    return request.getfixturevalue(request.param)


def orders(times, user="a"):
    return [{"time": START + t, "user": user, "value": 1} for t in times]


def run_to_end(broker, topic, ledger):
    return live.run(TASK, live.Source(broker.address(topic), follow=False), ledger)


def follow(broker, topic, ledger, steps, until, task=TASK, **options):
    """Each of `steps` is called when so many decisions have been made."""
    deadline = time.monotonic() + 60  # It only ends a test that hangs.

    def watch(decisions, _):
        assert time.monotonic() < deadline
        steps.pop(decisions, lambda: None)()
        return decisions >= until

    return live.run(task, broker.address(topic), ledger, idle=0.1, watch=watch, **options)


@pytest.fixture
def visible(monkeypatch):
    """The mock cannot add partitions, so surveys show only the first `visible[0]` of them."""
    count, survey = [2], brokers.Brokers.query

    def partial(*arguments):
        found, shown = survey(*arguments), count[0]
        starts, ends = (
            {k: v for k, v in p.items() if k < shown} for p in (found.starts, found.ends)
        )
        return dataclasses.replace(found, starts=starts, ends=ends)

    monkeypatch.setattr(brokers.Brokers, "query", partial)
    return count


def as_of_the_first_release(ledger):
    """Its positions had no id and no checksum, and its readers' states had three parts."""
    ((text,),) = query(ledger, "SELECT json FROM notes WHERE name = 'intake'")
    state = json.loads(text)
    for name, (position, newest, held, *_) in state["readers"].items():
        kept = {key: position[key] for key in ("cluster", "topic", "offset")}
        state["readers"][name] = [kept, newest, held]
    with closing(sqlite3.connect(ledger)) as database, database:
        database.execute("UPDATE notes SET json = ? WHERE name = 'intake'", [json.dumps(state)])


def test_a_wrong_clock_at_the_end_of_one_run_costs_one_event_in_the_next(broker, tmp_path):
    broker.produce("ahead", orders([*range(0, 60, 2), 3660]))
    broker.produce("ahead", orders([9000, *range(1, 60, 2)], "b"), 1)
    assert run_to_end(broker, "ahead", tmp_path / "pieces")["decisions"] == 60
    broker.produce("ahead", orders(range(60, 90)))
    for name in ("pieces", "whole"):
        run_to_end(broker, "ahead", tmp_path / name)
        assert query(tmp_path / name, "SELECT time - ? FROM decisions", START) == [*zip(range(90))]
        aside = query(tmp_path / name, "SELECT reader, place FROM aside ORDER BY 1")
        assert aside == [("partition 0", 30), ("partition 1", 0)]


@pytest.mark.parametrize("running", [False, True])
def test_the_backlog_of_an_added_partition_is_used(broker, tmp_path, visible, running):
    topic, ledger = f"added-{running}", tmp_path / "ledger"
    broker.produce(topic, orders(range(100)))
    broker.produce(topic, orders([*range(50, 60), 59, *range(60, 120)], "b"), 3)
    if running:
        totals = follow(broker, topic, ledger, {100: lambda: visible.insert(0, 4)}, 170)
    else:
        run_to_end(broker, topic, ledger)
        visible[0] = 4
        totals = run_to_end(broker, topic, ledger)
    assert totals["aside"] == {"late": 0, "duplicate": 1, "malformed": 0}
    times = query(ledger, "SELECT time - ? FROM decisions WHERE key = 'b'", START)
    assert times == [(max(t, 99),) for t in range(50, 120)]
    assert ["up to 49 s" in reason for *_, reason in journal(ledger, "backlog")] == [True]


def test_an_old_event_of_a_backlog_is_not_executed(broker, tmp_path):
    sent, now = [], int(time.time()) - START
    task = dataclasses.replace(TASK, executor=live.Executor(sent.append))
    broker.produce("executed", orders([now - 1, now]))
    backlog = {2: lambda: broker.produce("executed", orders([now - 900, now - 9], "b"), 1)}
    totals = follow(broker, "executed", tmp_path / "ledger", backlog, 4, task, execute=True)
    assert totals["orders"] == {"sent": 3, "stale": 1}


def test_nor_is_it_executed_after_a_crash(broker, tmp_path, monkeypatch):
    sent, now, ledger = [], int(time.time()) - START, tmp_path / "ledger"
    task = dataclasses.replace(TASK, executor=live.Executor(sent.append))
    source = live.Source(broker.address("crashed"), follow=False)
    broker.produce("crashed", orders([now]))
    live.run(task, source, ledger, execute=True)
    broker.produce("crashed", orders([now - 900], "b"), 1)
    with monkeypatch.context() as patch:
        patch.setattr(batches.Dispatcher, "send", None)
        with pytest.raises(TypeError):
            live.run(task, source, ledger, execute=True)
    assert live.run(task, source, ledger, execute=True)["decisions"] == 2
    assert [order.key for order in sent] == ["a"]


@pytest.mark.parametrize("identity", [{"one_at_a_time": True}, {"id": "name"}], ids=str)
def test_crashes_in_a_backlog_change_nothing(broker, tmp_path, monkeypatch, visible, identity):
    """The added partition has each event twice, and both partitions have wrong clocks."""
    stream, topic = live.Stream(["value"], key="user", **identity), next(iter(identity))
    task = dataclasses.replace(TASK, streams={"orders": stream})
    first, backlog = [*range(40), 9000, *range(40, 100)], [t // 2 for t in range(100, 220)]
    backlog.insert(31, 7000)
    for partition, rows in ((0, orders(first)), (3, orders(backlog, "b"))):
        named = [row | {"name": f"{row['user']}{row['time']}"} for row in rows]
        broker.produce(topic, named, partition)
    source = live.Source(broker.address(topic), follow=False)
    for name in ("whole", "pieces"):
        live.run(task, source, tmp_path / name)
    visible[0] = 4
    totals = live.run(task, source, tmp_path / "whole")
    assert totals["aside"] == {"late": 0, "duplicate": 60, "malformed": 2}
    chance, keep_ids, crashes = random.Random(0), Ledger.keep_ids, 0

    def crashing(*arguments):
        keep_ids(*arguments)
        if chance.random() < 0.3:
            raise MemoryError

    monkeypatch.setattr(batches, "BATCH", 7)
    monkeypatch.setattr(Ledger, "keep_ids", crashing)
    while True:
        try:
            assert live.run(task, source, tmp_path / "pieces") == totals
            break
        except MemoryError:
            crashes += 1
    assert crashes > 2
    results = "decisions outcomes credits"
    assert dump(tmp_path / "pieces", results) == dump(tmp_path / "whole", results)


def test_an_environment_on_a_topic_pays_the_rewards_of_each_decision(broker):
    task = dataclasses.replace(TASK, outcomes={}, rewards={"cost": lambda offer: -offer}, wait=0)
    broker.produce("rewarded", orders(range(0, 20, 2)))
    broker.produce("rewarded", orders(range(1, 20, 2)), 1)
    offers, rewards = [k % 4 for k in range(19)], []
    with StreamEnv(TaskLogic(task), open_intake(task, broker.address("rewarded")), 60, None) as env:
        env.reset()
        for offer in offers:
            rewards.append(env.step([offer / 4])[1])
    assert rewards == [-offer for offer in offers]


def test_a_topic_that_follows_a_file_does_not_repeat_its_events(broker, tmp_path):
    rows = [each.values() for each in orders(range(50))]
    live.run(TASK, events(tmp_path / "a.jsonl", "time user value", rows), tmp_path / "ledger")
    broker.produce("after", orders(range(80)))
    assert run_to_end(broker, "after", tmp_path / "ledger")["decisions"] == 80


@pytest.mark.parametrize("running", [False, True])
def test_a_topic_that_was_made_anew_is_refused_though_it_is_longer(either, tmp_path, running):
    topic, ledger = f"anew-{running}", tmp_path / "ledger"

    def make_anew():
        either.make_anew(topic)
        either.produce(topic, orders(range(200)))

    either.produce(topic, orders(range(50)))
    if not running:
        run_to_end(either, topic, ledger)
        make_anew()
    with pytest.raises(InputError, match="made anew"):
        follow(either, topic, ledger, {50: make_anew} if running else {}, 51)
    assert query(ledger, "SELECT count(*) FROM decisions") == [(50,)]


@pytest.mark.parametrize("start", [1000, -1000])
def test_a_position_without_an_id_is_checked_by_its_times(broker, tmp_path, start):
    topic, ledger = f"earlier{start}", tmp_path / "ledger"
    broker.produce(topic, orders(range(50)))
    run_to_end(broker, topic, ledger)
    as_of_the_first_release(ledger)
    broker.produce(topic, orders(range(50, 60)))
    assert run_to_end(broker, topic, ledger)["decisions"] == 60
    as_of_the_first_release(ledger)
    broker.make_anew(topic)
    broker.produce(topic, orders(range(start, start + 200)))
    with pytest.raises(InputError, match="made anew"):
        run_to_end(broker, topic, ledger)


def test_a_zone_that_is_given_later_does_not_pass_for_a_new_topic(broker, tmp_path):
    rows = [{"time": f"2024-01-13 09:{k:02}", "user": "a", "value": 1} for k in range(30)]
    broker.produce("zoned", rows[:20])
    run_to_end(broker, "zoned", tmp_path / "ledger")
    as_of_the_first_release(tmp_path / "ledger")
    broker.produce("zoned", rows[20:])
    source = live.Source(broker.address("zoned"), follow=False, zone="America/New_York")
    assert live.run(TASK, source, tmp_path / "ledger")["decisions"] == 30


def test_many_partitions_share_a_few_descriptors_and_are_paced(broker, monkeypatch):
    """Partition 0 has many times its room, and must wait for the others all along."""
    for module in (kafka, reader_queue):
        monkeypatch.setattr(module, "LOOK_AHEAD", 50)
    monkeypatch.setattr(kafka, "_AT_ONCE", 500)
    broker.create("wide", 300)
    broker.produce("wide", orders(range(1, 8000, 2)))
    for partition in range(1, 300, 10):
        broker.produce("wide", orders(range(2 * partition, 8000, 600), str(partition)), partition)
    expected = [
        *range(1, 8000, 2),
        *(t for p in range(1, 300, 10) for t in range(2 * p, 8000, 600)),
    ]
    process, times, buffered = psutil.Process(), [], 0
    before, source = process.num_fds(), live.Source(broker.address("wide"), follow=False)
    with closing(open_intake(TASK, source)) as intake:
        while not intake.ended:
            times += taken.events.times.tolist() if (taken := intake.take(200)) else []
            buffered = max(buffered, len(intake._queues[0].reader._events))
        assert process.num_fds() - before < 40
    assert [t - START for t in times] == sorted(expected)
    assert buffered < 1000
