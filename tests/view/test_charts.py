import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simduct.draw.strips import COLORS
from simduct.view.charts import Chart
from simduct.view.scales import Scale


def drawn(chart):
    """Return the texts by their content, and the points of each piece of the first curve."""
    root = ElementTree.fromstring(chart.svg())
    texts = {each.text: each.attrib for each in root.findall(".//{*}text")}
    route = next(p for p in root.findall("{*}path") if p.get("stroke") == COLORS[0]).get("d")
    pieces = [re.findall(r"([-\d.]+) ([-\d.]+)", piece) for piece in route.split("M")[1:]]
    return texts, [np.array(piece, float) for piece in pieces]


def test_a_point_lies_at_the_labels_of_its_values():
    texts, (points,) = drawn(Chart("t", "y", {"<a> & 速": ([10, 20, 50], [300, 700, 400])}))
    assert {"t", "y", "<a> & 速"} < set(texts)
    for (x, y), across, up in zip(points, ("10", "20", "50"), ("300", "700", "400"), strict=True):
        assert x == pytest.approx(float(texts[across]["x"]), abs=0.1)
        assert y == pytest.approx(float(texts[up]["y"]), abs=4)


def test_a_curve_has_gaps_where_it_diverged():
    values = [1, 2, np.nan, 3, np.inf, 1e300, 4, 5]
    _, pieces = drawn(Chart("t", "y", {"a": (range(8), values)}))
    assert [len(piece) for piece in pieces] == [2, 1, 2]


def test_long_labels_get_room():
    texts, _ = drawn(Chart("t", "y", {"a": ([0, 1], [10132.501, 10132.502])}))
    assert float(texts["10132.5020"]["x"]) > 5.5 * len("10132.5020") + 9


def test_only_a_near_limit_widens_the_scale():
    curve = {"a": ([0, 1], [10, 20])}
    assert "30" in drawn(Chart("t", "y", curve, limits=[30]))[0]
    assert Chart("t", "y", curve, limits=[3000]).svg() == Chart("t", "y", curve).svg()


@given(st.lists(st.floats(), max_size=3))
def test_any_values_stay_inside_the_picture(values):
    _, pieces = drawn(Chart("t", "y", {"a": (values, values)}))
    assert all(((piece > 0) & (piece < [403, 180])).all() for piece in pieces)


@given(st.lists(st.floats(-1e99, 1e99), min_size=1, max_size=2), st.sampled_from([4, 6, 9]))
def test_each_tick_is_labelled_with_its_own_value(values, intervals):
    ticks, factor = (scale := Scale.around([np.array(values)], 0, 100)).ticks(intervals)
    assert 1 <= len({label for _, label in ticks}) == len(ticks) <= intervals + 1
    for place, label in ticks:
        value = float(label.replace("\N{MINUS SIGN}", "-")) * float(factor or 1)
        assert scale.place(value) == pytest.approx(place, abs=0.1)
