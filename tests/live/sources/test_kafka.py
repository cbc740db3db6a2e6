import contextlib
import json
import time

import pytest
from broker import PARTITIONS, Broker

from simduct import InputError, Signal
from simduct.live.definition.stream import Stream
from simduct.live.sources.events import Events
from simduct.live.sources.kafka import brokers, topic
from simduct.live.sources.opening import open_readers
from simduct.live.sources.source import Source

BARS = Stream({"close": Signal(None, 0)}, key="symbol")


@pytest.fixture(scope="module")
def broker():
    with Broker() as broker:
        yield broker


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stack:
        yield lambda address, stream=BARS, **options: [
            stack.enter_context(contextlib.closing(reader))
            for reader in open_readers(Source(address, **options), stream)
        ]


def bars(times, **more):
    return [{"time": t, "symbol": "A", "close": t + 0.5, **more} for t in times]


def read_until(reader, done, most=1000):
    """`done` is given how many messages have come. The deadline only ends a test that hangs."""
    parts, malformed, deadline = [], [], time.monotonic() + 60
    while not (parts and done(sum(map(len, parts)) + len(malformed))):
        assert time.monotonic() < deadline
        events, bad = reader.read(most)
        assert len(events) <= most
        parts.append(events)
        malformed += bad
        time.sleep(0 if len(events) or bad else 0.005)
    return Events.joined(parts), malformed


def read_all(reader, most=1000):
    return read_until(reader, lambda _: reader.ended, most)


def test_each_partition_ends_at_what_it_held(broker, opened):
    broker.produce("held", bars(range(5)), 0)
    broker.produce("held", bars(range(10, 13)), 2)
    readers = opened(broker.address("held"), follow=False)
    broker.produce("held", bars([99]), 0)
    assert [reader.name for reader in readers] == [f"partition {k}" for k in range(PARTITIONS)]
    times = [read_all(reader)[0].times.tolist() for reader in readers]
    assert times == [[0, 1, 2, 3, 4], [], [10, 11, 12], []]
    assert [reader.position["offset"] for reader in readers] == [5, 0, 3, 0]


def test_messages_are_read_as_json_lines_are(broker, opened, tmp_path):
    lines = [
        '{"Timestamp": "2024-02-01T10:00:00+01:00", "SYMBOL": 17850.0, "close": "2.5"}',
        '{"time": 1706778001000, "bar": {"symbol": "B", "close": 3}}',
        '{"time": 1706778002, "symbol": "B", "close": -1}',
        '{"time": 1706778003, "symbol": "B", "clo',
        "[1]",
        '{"time": null, "symbol": "B", "close": 1}',
    ]
    broker.produce("same", lines)
    (file := tmp_path / "same.jsonl").write_text("\n".join(lines))
    filed, filed_bad = read_all(opened(file)[0])
    for most in (1, 100):
        events, bad = read_all(opened(broker.address("same"), follow=False)[0], most)
        assert events.times.tolist() == filed.times.tolist() == [1706778000, 1706778001]
        assert events.keys.tolist() == filed.keys.tolist() == ["17850", "B"]
        assert [(row.place + 1, *row[1:]) for row in bad] == filed_bad


def test_what_only_a_message_can_hold(broker, opened):
    broker.produce("own", [{"close": 1}], key="K", timestamp=1_700_000_000_250)
    broker.produce("own", bars([5]), key="ignored")
    soon = int(time.time()) + 3600
    odd = [None, b"\xff", *bars([soon + 86_400]), {"time": "01/02/2024"}, {"close": 1}]
    broker.produce("own", [*odd, *bars([soon])])
    events, bad = read_all(opened(broker.address("own"), follow=False)[0])
    assert events.times.tolist() == [1_700_000_000.25, 5, soon]
    assert events.keys.tolist() == ["K", "A", "A"]
    reasons = ["not JSON", "not UTF-8", "a day ahead", "--day-first", '"symbol" is missing']
    assert [row.place for row in bad] == [2, 3, 4, 5, 6]
    assert all(reason in row.reason for reason, row in zip(reasons, bad, strict=True))
    optional = Stream(["close"], key="symbol", key_optional=True)
    events, _ = read_all(opened(broker.address("own"), optional, follow=False)[0])
    assert events.keys.tolist() == ["K", "A", "", "A"]


def test_a_position_resumes_its_own_topic_only(broker, opened):
    broker.produce("resumed", [*bars([0]), "bad", *bars([2]), "worse", *bars([4])])
    broker.produce("other", bars(range(9)))
    first, second = (opened(broker.address("resumed"), follow=False)[0] for _ in range(2))
    read_until(first, lambda count: count == 2, most=1)
    position = json.loads(json.dumps(first.position))
    second.seek(position)
    events, bad = read_all(second)
    assert (events.places.tolist(), [row.content for row in bad]) == ([2, 4], ["worse"])
    other = opened(broker.address("other"))[0]
    for foreign in (position, other.position | {"cluster": "elsewhere"}, {"events": 3}, None):
        with pytest.raises(InputError, match="not the topic and cluster"):
            other.seek(foreign)
    with pytest.raises(InputError, match="ends at offset 9"):
        other.seek(other.position | {"offset": 10})


@pytest.mark.slow
def test_a_partition_is_quiet_only_once_it_is_caught_up(broker, opened):
    broker.produce("quiet", bars(range(20)))
    reader = opened(broker.address("quiet"))[0]
    read_until(reader, lambda count: count == 19, most=1)
    assert reader.quiet == 0
    assert read_until(reader, lambda _: reader.quiet > 0.3)[0].times.tolist() == [19]
    broker.produce("quiet", bars([20]))
    assert read_until(reader, bool)[0].times.tolist() == [20]
    assert (reader.quiet, reader.ended) == (0, False)


@pytest.mark.slow
def test_following_loses_and_doubles_nothing(broker, opened, monkeypatch):
    monkeypatch.setattr(topic, "_RECHECK", 0)
    broker.produce("followed", [])
    reader, times = opened(broker.address("followed"))[0], []
    for start in range(0, 15, 3):
        broker.produce("followed", bars(range(start, start + 3)))
        times += read_until(reader, lambda count: count >= 3, most=2)[0].times.tolist()
        times += read_until(reader, lambda _: reader.quiet > 0)[0].times.tolist()
    assert times == list(range(15))


@pytest.mark.slow
def test_what_retention_removed_is_an_error(broker, opened):
    broker.produce("kept", bars([0]))
    waiting = opened(broker.address("kept"))[0]
    for k in range(1, 9):
        broker.produce("kept", bars([k], padding="x" * 900_000))
    with pytest.raises(InputError, match="retention"):
        read_until(waiting, bool)
    late, fresh = (opened(broker.address("kept"), follow=False)[0] for _ in range(2))
    with pytest.raises(InputError, match=r"at offset 0, but now starts at .* retention"):
        late.seek(waiting.position)
    assert read_all(fresh)[0].times[-1] == 8


@pytest.mark.slow
def test_a_broker_that_goes_away_is_waited_for(opened, caplog, capfd, monkeypatch):
    def read_on(done):
        read_until(readers[0], lambda _: [readers[1].read(9), done()][-1])

    with Broker() as broker:
        broker.produce("away", bars([0]))
        address = broker.address("away")
        readers = opened(address)[:2]
        read_on(lambda: all(reader.quiet for reader in readers))
        monkeypatch.setattr(brokers, "TIMEOUT", 2.0)
        with broker.frozen():
            read_on(lambda: caplog.messages and not any(reader.quiet for reader in readers))
        assert caplog.messages == [f"simduct: {address} does not answer. Waiting for it."]
        broker.produce("away", bars([1]))
        assert read_until(readers[0], bool)[0].times.tolist() == [1]
        read_on(lambda: all(reader.quiet for reader in readers))
        broker.kill()
        read_on(lambda: len(caplog.messages) == 2 and not any(each.quiet for each in readers))
        with pytest.raises(InputError, match=f"No broker answers at {address}: .*refused"):
            opened(address)
    assert capfd.readouterr().err == ""


def test_an_absent_topic_is_named(broker, opened):
    with pytest.raises(InputError, match=f"{broker.address('absent')} .*Unknown topic"):
        opened(broker.address("absent"))


def test_settings_come_from_a_file_and_stay_secret(broker, opened, tmp_path, monkeypatch):
    broker.produce("set", bars([1]))
    monkeypatch.setenv("SIMDUCT_KAFKA_CONFIG", str(file := tmp_path / "client.properties"))
    file.write_text("# Ours\nclient.id = desk\nenable.partition.eof=false\n")
    assert len(read_all(opened(broker.address("set"), follow=False)[0])[0]) == 1
    for text, message in [("sasl.pasword=hunter2", "sasl.pasword"), ("hunter2", "line 1")]:
        file.write_text(text)
        with pytest.raises(InputError, match=message) as refusal:
            opened(broker.address("set"))
        assert "hunter2" not in str(refusal.value)
    with pytest.raises(InputError, match="no credentials") as refusal:
        Source(broker.address("set").replace("//", "//me:hunter2@"))
    assert "hunter2" not in str(refusal.value)


def test_a_position_of_0_1_0_goes_on_after_a_message_of_bad_quality(broker, opened):
    broker.produce("quality", bars([1, 2]) + bars([3, 4], quality="Bad") + bars([5]))
    reader = opened(broker.address("quality"), follow=False)[0]
    reader.seek({"cluster": reader.position["cluster"], "topic": "quality", "offset": 3}, (), 3.0)
    events, bad = read_all(reader)
    assert (events.times.tolist(), [row.place for row in bad]) == ([5], [3])
