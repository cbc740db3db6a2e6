import math

import pint
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simduct import InputError
from simduct.core.units.coherent import coherent_dimensions
from simduct.core.units.conversion import _registry, conversion, si_unit, split_quantity
from simduct.core.units.table import ROWS


@pytest.mark.parametrize(
    ("source", "target", "value", "expected"),
    [
        ("rpm", "rad/s", 60, math.tau),
        ("deg", "rad", 180, math.pi),
        ("degC", "K", 20, 293.15),
        ("degF", "degC", 212, 100),
        ("mN*m", "N*m", 800, 0.8),
        ("g*cm^2", "kg*m^2", 1340, 1.34e-4),
        ("µH", "H", 1, 1e-6),
        ("μF", "F", 1, 1e-6),
        ("kΩ", "ohm", 2, 2000),
        ("%", "", 50, 0.5),
        ("pu", "%", 0.5, 50),
        ("K", "degC", 293.15, 20),
        ("delta_degC", "K", 2, 2),
        ("delta_degC", "degC", 2, 2),
        ("K", "delta_degF", 5, 9),
        ("degF", "delta_degC", 9, 5),
        ("degC/min", "K/s", 60, 1),
        ("K/W", "degC/kW", 1, 1000),
        ("barg", "bar", 2, 3.01325),
        ("barg", "kPag", 2, 200),
        ("barg/s", "Pa/s", 2, 2e5),
        ("dBm", "dBW", 30, 0),
        ("V/krpm", "Wb", 1, 0.06 / math.tau),
        ("N*m*s/rad", "N*m*s", 3, 3),
        ("deg", "", 180, math.pi),
        ("kHz", "1/s", 1, 1000),
    ],
)
def test_known_conversions(source, target, value, expected):
    assert conversion("x", source, target)(value) == pytest.approx(expected, rel=1e-12)


@given(st.sampled_from([("rpm", "deg/s"), ("degF", "K"), ("inch", "km")]), st.floats(-1e6, 1e6))
def test_the_inverse_undoes_a_conversion(units, value):
    there = conversion("x", *units)
    assert there.inverse()(there(value)) == pytest.approx(value, abs=1e-8)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("V", "A", 'from "V" to "A"'),
        ("nm", "N*m", 'the torque is "Nm"'),
        ("C", "K", 'degrees Celsius are "degC"'),
        ("F", "degC", 'degrees Fahrenheit are "degF"'),
        ("g", "m/s^2", 'standard gravity is "g_0"'),
        ("lb", "N", 'the force is "lbf"'),
        ("1/min", "rpm", "a factor of 2 pi"),
        ("Hz/s", "rad/s^2", "a factor of 2 pi"),
        ("rpm/s", "1/s^2", "a factor of 2 pi"),
        ("kHz/V", "rad/s/V", "a factor of 2 pi"),
        ("V/Hz", "V/rpm", "a factor of 2 pi"),
        ("turns", "", "a factor of 2 pi"),
        ("mm/rev", "mm", "a factor of 2 pi"),
        ("A*turn", "A", "a factor of 2 pi"),
        ("%", "deg", "an angle and the other a ratio"),
        ("dB", "", "by a scale and an offset"),
        ("Hz", "rad/s", "a factor of 2 pi"),
        ("vlots", "V", 'unknown unit "vlots"'),
        ("Kpa/s", "Pa/s", 'For "Kpa", did you mean "kPa"'),
        ("dBm", "W", "by a scale and an offset"),
    ],
)
def test_refused_conversions(source, target, message):
    with pytest.raises(InputError, match=message):
        conversion("x", source, target)


@pytest.mark.parametrize(
    ("unit", "si"), [("rpm", "rad/s"), ("mH", "H"), ("N*m", "N*m"), ("degC", "K"), ("kPa", "Pa")]
)
def test_si_units(unit, si):
    assert si_unit("x", unit) == si


@pytest.mark.parametrize(
    ("given", "value", "unit"),
    [
        ("0.4 ohm", 0.4, "ohm"),
        ("-1.6e-4H", -1.6e-4, "H"),
        (" 3 ", 3, None),
        ("2 1/s", 2, "1/s"),
        (2, 2, None),
        ((5, "kg"), 5, "kg"),
        (pint.Quantity(2, "mm"), 2, "millimeter"),
    ],
)
def test_quantities(given, value, unit):
    assert split_quantity("x", given) == (value, unit)


@pytest.mark.parametrize("given", ["0,4 ohm", "1 000 V", "ohm", math.nan, None, "1.2.3 V"])
def test_an_ambiguous_quantity_is_never_misread(given):
    with pytest.raises(InputError):
        split_quantity("x", given)


def test_units_that_are_resolved_without_pint_are_what_pint_makes_of_them():
    found = {row.name: coherent_dimensions([(row.name, 1)]) for row in ROWS}
    coherent = {name: dimensions for name, dimensions in found.items() if dimensions is not None}
    assert {"newton", "farad", "hertz", "radian"} < set(coherent)
    for name, dimensions in coherent.items():
        root = _registry().Quantity(1, name).to_root_units()
        assert {key.strip("[]"): n for key, n in root.dimensionality.items()} == dimensions
        assert root.magnitude == pytest.approx(1000 ** dimensions.get("mass", 0), rel=1e-15)
