import json
import random

import numpy as np
from clock_rule import by_the_rule
from hypothesis import given
from hypothesis import strategies as st
from shop import shop

from simduct import live
from simduct.live.sources.events import Events
from simduct.live.sources.intake.merging import Intake


class Trickle:
    """A partition whose events have arrived only up to `arrived`."""

    outages, zone = 0, None

    def __init__(self, name, times, ids=None):
        self.name, self.position, self.arrived, self.quiet, self.final = name, 0, 0, 0.0, True
        texts = {"event": np.array(ids or [""] * len(times), object)}
        keys = np.array([f"{name}{place}" for place in range(len(times))], object)
        self.events = Events(np.array(times, float), keys, np.arange(len(times)), {}, texts)

    @property
    def ended(self):
        return self.final and self.position == len(self.events)

    @property
    def caught_up(self):
        return self.arrived >= len(self.events)

    @property
    def complete(self):
        return self.final and self.caught_up

    def seek(self, position, set_aside=(), newest=None):
        self.position = position

    close = seek

    def has_messages(self):
        return bool(len(self.peek(1)))

    def written(self, most):
        return self.peek(most).times

    def added(self):
        return []

    def peek(self, most):
        return self.events[self.position : min(self.position + most, self.arrived)]

    def read(self, most):
        events = self.peek(most)
        self.position += len(events)
        return events, []


def task_with(**options):
    stream = live.Stream(["value"], texts=["order"], key="user", **options)
    return shop(
        streams={
            "orders": stream,
            "payments": live.Stream(["paid"], texts=["order"], key="user", **options),
        }
    )


def drain(task, readers, chance):
    """Events arrive at random, and the intake is now and then made anew from its state."""
    everyone, used, aside, ids = [r for each in readers.values() for r in each], [], [], []
    intake = Intake(task, readers, 1.0)
    while not intake.ended:
        chance.choice(everyone).arrived += chance.randint(1, 4)
        if taken := intake.take(chance.randint(1, 5)):
            used += taken.events.keys.tolist()
            aside += [(each.cause, f"{each.reader}{each.place}") for each in taken.aside]
            ids += taken.ids.items()
        if chance.random() < 0.2:
            state, intake = json.loads(json.dumps(intake.state())), Intake(task, readers, 1.0)
            intake.restore(state, ids)
    return used, sorted(aside)


TIMES = st.lists(st.integers(-3, 3), max_size=15).map(
    lambda noise: [k // 2 + n for k, n in enumerate(noise)]
)


@given(st.lists(TIMES, min_size=3, max_size=3), st.sampled_from([0, 2]), st.integers(0, 99))
def test_the_order_and_what_is_late_do_not_depend_on_arrival(times, lateness, seed):
    a, b, c = map(Trickle, "abc", times)
    found = drain(
        task_with(lateness=lateness), {"orders": [b, c], "payments": [a]}, random.Random(seed)
    )
    rows = []
    for name, own in zip("abc", times, strict=True):
        ahead = by_the_rule(own, lateness)
        for k, t in enumerate(own):
            late = any(t < own[j] - lateness for j in range(k) if not ahead[j])
            rows.append((t, name, k, "malformed" if ahead[k] else "late" * late))
    assert found[0] == [f"{name}{k}" for _, name, k, cause in sorted(rows) if not cause]
    assert found[1] == sorted((cause, f"{name}{k}") for _, name, k, cause in rows if cause)


@given(
    st.lists(st.tuples(st.integers(0, 6), st.sampled_from("xyz")), max_size=20), st.integers(0, 99)
)
def test_an_id_is_a_duplicate_for_as_long_as_the_wait(rows, seed):
    times, ids = np.cumsum([gap for gap, _ in rows]).tolist(), [name for _, name in rows]
    readers = {"orders": [Trickle("a", times, ids)], "payments": []}
    used, aside = drain(task_with(id="event"), readers, random.Random(seed))
    firsts, expected = {}, []
    for place, (time, name) in enumerate(zip(times, ids, strict=True)):
        if time - firsts.get(name, -99) > 10:
            firsts[name] = time
            expected.append(f"a{place}")
    assert (used, [cause for cause, _ in aside]) == (
        expected,
        ["duplicate"] * (len(rows) - len(used)),
    )


def test_a_silent_partition_holds_the_others_back_only_for_a_while():
    orders, payments = Trickle("a", [1, 2, 10]), Trickle("b", [0, 1])
    orders.arrived, orders.final, payments.final = 3, False, False
    intake = Intake(task_with(lateness=5), {"orders": [orders], "payments": [payments]}, 1.0)

    def passed():
        return [key for _ in range(3) if (taken := intake.take()) for key in taken.events.keys]

    assert passed() == []
    payments.arrived, payments.events = 1, (whole := payments.events)[:1]
    assert passed() == []
    payments.quiet = 2
    assert passed() == ["b0", "a0", "a1"]
    orders.quiet = payments.quiet = 6
    assert passed() == ["a2"]
    payments.arrived, payments.events = 2, whole
    assert [each.cause for each in intake.take().aside] == ["late"]
