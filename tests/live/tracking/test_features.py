import math
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shop import ORDERS, shop

import simduct as sd
from simduct import live
from simduct.live.deciding.logic import TaskLogic
from simduct.live.sources.events import Events
from simduct.live.tracking.tracker import Tracker


def ema(values, rate):
    return (
        values[0] if len(values) == 1 else (1 - rate) * ema(values[:-1], rate) + rate * values[-1]
    )


def rsi(values, count):
    changes = np.diff(values)
    if len(changes) < count:
        return math.nan
    gain, loss = (np.maximum(sign * changes[:count], 0).mean() for sign in (1, -1))
    for change in changes[count:]:
        gain, loss = (
            ((count - 1) * gain + max(change, 0)) / count,
            ((count - 1) * loss + max(-change, 0)) / count,
        )
    return 100 * gain / (gain + loss) if gain + loss else 50


def recent(values, ages):
    return [value for value, age in zip(values[-4:], ages[-4:], strict=True) if age < 5]


DEFINITIONS = {
    live.Lag("value", 2): lambda v, _: v[-3] if len(v) > 2 else math.nan,
    live.Returns("value"): lambda v, _: v[-1] / v[-2] - 1 if len(v) > 1 else math.nan,
    live.Sum("value", 3): lambda v, _: sum(v[-3:]),
    live.Sum("value", 4, within=5): lambda v, ages: sum(recent(v, ages)),
    live.Mean("value", 4, within=5): lambda v, a: statistics.mean(recent(v, a) or [math.nan]),
    live.Deviation("value", 3): lambda v, _: statistics.stdev(v[-3:]) if len(v) > 1 else math.nan,
    live.Ema("value", 4): lambda v, _: ema(v, 0.4) if v else math.nan,
    live.Rsi("value", 3): lambda v, _: rsi(v, 3),
    live.Normalised("value"): lambda v, _: (
        (v[-1] - np.mean(v)) / (np.std(v) or 1) if v else math.nan
    ),
}
EVERY = shop(features={f"f{number}": each for number, each in enumerate(DEFINITIONS)})
ROWS = st.lists(
    st.tuples(st.integers(0, 3), st.sampled_from("abc"), st.integers(0, 1), st.integers(1, 9)),
    min_size=1,
    max_size=30,
)


def tracked(task, rows, cut=0, **texts):
    """Each row is the time since the last, a key, a stream, and the value of its one number."""
    gaps, keys, streams, values = map(np.array, zip(*rows, strict=True))
    numbers = {
        next(iter(each.numbers)): np.where(streams == place, values, np.nan)
        for place, each in enumerate(task.streams.values())
    }
    texts = {name: np.array(each, object) for name, each in texts.items()}
    events = Events(np.cumsum(gaps) + 0.0, keys.astype(object), gaps, numbers, texts)
    tracker = Tracker(TaskLogic(task))
    parts = [tracker.add(events[part], streams[part]) for part in (slice(cut), slice(cut, None))]
    signals = {n: np.concatenate([p.signals[n] for p in parts]) for n in parts[0].signals}
    return signals | {"seen": np.concatenate([part.seen for part in parts])}


@given(ROWS, st.integers(0, 30), st.sampled_from([0, 1e6]))
def test_each_feature_is_its_definition_over_its_keys_past(rows, cut, offset):
    rows = [(*row[:3], row[3] + offset) for row in rows]
    found = tracked(EVERY, rows, cut)
    for now, (_, key, _, _) in enumerate(rows):
        past = [k for k in range(now + 1) if rows[k][1:3] == (key, 0)]
        values, ages = [rows[k][3] for k in past], found["time"][now] - found["time"][past]
        expected = [definition(values, ages) for definition in DEFINITIONS.values()]
        got = [found[name][now] for name in EVERY.features]
        assert got == pytest.approx(expected, rel=1e-7, abs=1e-7, nan_ok=True)


@given(ROWS, ROWS, ROWS)
def test_later_events_change_nothing_earlier(past, future, other_future):
    one, other = tracked(EVERY, past + future), tracked(EVERY, past + other_future, len(past))
    for name in one:
        np.testing.assert_array_equal(one[name][: len(past)], other[name][: len(past)])


def test_a_stream_without_keys_is_seen_by_every_key():
    task = shop(
        streams={"orders": ORDERS, "market": live.Stream(["rate"])},
        features={
            "usual": live.Mean("rate", 2),
            "price": lambda value, usual: value * usual,
            "spent": live.Sum("price", 9),
        },
        outcomes={"any": live.Outcome(1)},
    )
    found = tracked(
        task, [(1, "", 1, 2), (1, "a", 0, 1), (1, "", 1, 4), (1, "b", 0, 5), (1, "a", 0, 1)]
    )
    assert found["spent"][[1, 3, 4]].tolist() == [2, 15, 2 + 3]


def test_a_category_is_seen_as_one_among_zeros_and_the_unknown_as_zero():
    task = shop(
        features={"kind": live.Category("order", ["Big", "small"]), "before": live.Lag("value")},
        observations={"kind": "", "before": sd.Signal("", 0, 4)},
    )
    found = tracked(
        task, [(1, "a", 0, 9), (1, "a", 0, 1), (1, "a", 0, 1)], order=["SMALL", "?", "big"]
    )
    assert found["seen"].tolist() == [[0, 1, 0, 0], [0, 0, 1, 1], [1, 0, 0, -0.5]]


@given(ROWS, st.integers(0, 30))
def test_a_key_that_was_silent_too_long_starts_anew(rows, cut):
    rows = [(gap, key, 0, 1) for gap, key, *_ in rows]
    found, last, counts = (
        tracked(shop(features={"n": live.Sum("value", 99)}, forget=3), rows, cut),
        {},
        {},
    )
    for (_, key, *_), time, count in zip(rows, found["time"], found["n"], strict=True):
        counts[key] = counts[key] + 1 if time - last.get(key, -9) <= 3 else 1
        last[key] = time
        assert count == counts[key]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": {"x": live.Lag("valeu")}}, 'Did you mean "value"'),
        ({"features": {"x": live.Lag("y"), "y": live.Lag("value")}}, "no number field or earlier"),
        ({"features": {"x": lambda offer: offer}}, 'reads "offer", which nothing provides'),
        ({"features": {"value": live.Lag("paid")}}, "two signals"),
        ({"observations": {"nope": ""}}, 'Nothing provides the observation "nope"'),
        ({"actions": {"offer": sd.Signal()}}, "needs a low and a high"),
        ({"business_id": None}, "needs a business_id"),
        ({"outcomes": {"x": live.Outcome(1, stream="pay")}}, "of no stream"),
        ({"outcomes": {"x": live.Outcome(1, credit=live.ByWindow(delay=11))}}, "longer than"),
        ({"window": 10**5, "observations": {"value": "", "paid": ""}}, "size of an observation"),
    ],
)
def test_a_wrong_task_is_refused_with_the_cause(changes, message):
    with pytest.raises(sd.InputError, match=message):
        Tracker(TaskLogic(shop(**changes)))
