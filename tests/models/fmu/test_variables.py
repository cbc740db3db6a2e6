"""What a description's units, types, bounds and starts mean, on the FMU in `probe.c`."""

import math
from contextlib import closing

import needs
import numpy as np
import pytest

import simduct as sd
from simduct.core.units.conversion import conversion
from simduct.models.fmu.description import BaseUnit
from simduct.models.fmu.units import signal_unit

pytestmark = needs.compiler

versions = pytest.mark.parametrize("version", [2, 3])
PRESSURE = {"kg": 1, "m": -1, "s": -2}


def echoed(causality="input", reference=20, **attributes):
    """A variable `u`, and an output `y` that shows the FMU's own number for it."""
    same = {k: v for k, v in attributes.items() if k in ("type", "inside")}
    same |= {"type": "Int32"} if same.get("type") == "Enumeration" else {}
    return {
        "u": (reference, {"causality": causality, "start": 0} | attributes),
        "y": (reference + 20, {"causality": "output"} | same),
    }


def after_reset(model, **values):
    with closing(model.open(0.1)) as simulator:
        return simulator.reset({**model.interface.defaults, **values}, 0)


def task_of(observations, actions=None, **more):
    actions = actions or {"u": sd.Signal(None, -1, 1)}
    parts = {"actions": actions, "observations": observations, "rewards": [lambda x: x]}
    return sd.Task(period=0.1, horizon=5, dtype="float64", **parts, **more)


@pytest.mark.parametrize(
    ("name", "base", "unit", "two"),
    [
        ("kg.m2", None, "g*m^2", 2000),
        ("W/(m2.K)", None, "W/m^2/K", 2),
        ("m.s-1", None, "cm/s", 200),
        ("1", None, "", 2),
        ("rev/min", BaseUnit({"s": -1}, 0, math.pi / 30), "rpm", 2),
        ("1/min", BaseUnit({"s": -1}, 1, math.pi / 30), "rpm", 2),
        ("rad/s", BaseUnit({"s": -1}), "rad/s", 2),
        ("1/s", BaseUnit({"s": -1}, 1), "rad/s", 2),
        ("Hz", BaseUnit({"s": -1}, 1, math.tau), "Hz", 2),
        ("Umdrehung/s", BaseUnit({"s": -1}, 1, math.tau), "rpm", 120),
        ("degC", BaseUnit({"K": 1}, 0, 1, 273.15), "K", 275.15),
        ("degC", BaseUnit({"K": 1}), "K", 275.15),  # As OpenModelica defines these two.
        ("degF", BaseUnit({"K": 1}, 0, 5 / 9), "degC", -50 / 3),
        ("C", BaseUnit({"K": 1}, 0, 1, 273.15), "degC", 2),
        ("g", BaseUnit({"m": 1, "s": -2}, 0, 9.81), "m/s^2", 19.62),
        ("gal", BaseUnit({"m": 3}, 0, 4.54609e-3), "L", 9.09218),
        ("bar", BaseUnit(PRESSURE, 0, 1e5, 101325), "kPa", 301.325),
        ("pu", BaseUnit({}), "", 2),
        ("per cent", BaseUnit({}, 0, 0.01), "", 0.02),
    ],
)
def test_two_of_a_unit_are_what_the_fmu_defines_them_as(name, base, unit, two):
    own, to_signal = signal_unit("it", name, base)
    assert conversion("it", own, unit)(to_signal(2.0)) == pytest.approx(two)


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("furlongs-ish", None),
        ("mm", BaseUnit({"m": 1})),
        ("deg", BaseUnit({}, 1)),
        ("rpm", BaseUnit({})),
    ],
)
def test_a_unit_that_is_unknown_or_defined_without_its_factor_is_refused(name, base):
    with pytest.raises(sd.InputError, match="unit"):
        signal_unit("it", name, base)


@versions
def test_a_unit_of_the_fmus_own_converts_values_starts_and_bounds(probe, version):
    gauge = '<BaseUnit kg="1" m="-1" s="-2" factor="1e5" offset="101325"/>'
    gauge += '<DisplayUnit name="psi" factor="14.5"/>'
    header = f'<UnitDefinitions><Unit name="gauge">{gauge}</Unit></UnitDefinitions>'
    variables = echoed(unit="gauge", displayUnit="psi", start=1, min=0, max=4)
    variables["z"] = 40, {"causality": "output", "unit": "gauge"}
    model = sd.Fmu(probe(version, variables, header))
    signal = model.interface.signals["u"]
    assert conversion("u", signal.unit, "Pa").scale == pytest.approx(1)
    assert (signal.low, model.interface.defaults["u"], signal.high) == (101325, 201325, 501325)
    for pascals in np.random.default_rng(0).uniform(2e5, 5e5, 3):
        outputs = after_reset(model, u=pascals)
        assert (outputs["y"], outputs["z"]) == pytest.approx((pascals / 1e5 - 1.01325, pascals))


@versions
def test_a_relative_quantity_takes_no_offset(probe, version):
    relative = 'unit="degF" relativeQuantity="true"'
    defined = {2: f'<SimpleType name="Rise"><Real {relative}/></SimpleType>'}
    defined[3] = f'<Float64Type name="Rise" {relative}/>'
    outputs = {
        "celsius": {"unit": "degC", "relativeQuantity": "true"},
        "kelvin": {"unit": "K", "relativeQuantity": "1"},
        "typed": {"declaredType": "Rise"},
        "absolute": {"declaredType": "Rise", "relativeQuantity": "false", "unit": "degC"},
    }
    variables = echoed() | {n: (40, {"causality": "output"} | a) for n, a in outputs.items()}
    file = probe(version, variables, f"<TypeDefinitions>{defined[version]}</TypeDefinitions>")
    task = task_of({"celsius": "K", "kelvin": "degF", "typed": "K", "absolute": "K"})
    with closing(sd.make(task, sd.Fmu(file), compile=False)) as env:
        env.reset(seed=0)
        assert env.step([0.39])[0] == pytest.approx([0.39, 0.702, 0.39 / 1.8, 273.54])
    assert sd.Fmu(file, units={"typed": "degC"}).interface.signals["typed"].unit == "delta_degC"


@versions
@pytest.mark.parametrize("causality", ["parameter", "input"])
@pytest.mark.parametrize("start", ["INF", "-INF", "1e60", "1.7976931348623157E308"])
def test_a_huge_start_reaches_the_fmu_as_it_is_and_can_be_replaced(
    probe, version, causality, start
):
    model = sd.Fmu(probe(version, echoed(causality, start=start, min="-INF", max="NaN")))
    assert (after_reset(model)["y"], after_reset(model, u=3.0)["y"]) == (float(start), 3)


def test_odd_starts_of_variables_that_a_task_ignores_cause_no_fault(probe):
    starts = {"a": "INF", "b": "1e60", "c": "NaN", "d": "-1"}
    variables = echoed() | {
        name: (21 + k, {"causality": "parameter", "start": start, "min": 0})
        for k, (name, start) in enumerate(starts.items())
    }
    variables["e"] = 41, {"causality": "output", "initial": "exact", "start": "INF"}
    file = probe(2, variables)
    with closing(sd.make(task_of({"y": ""}), sd.Fmu(file), compile=False)) as env:
        env.reset(seed=0)
        assert (env.step([0.5])[0], dict(env.faults)) == ([0.5], {})
    with pytest.raises(sd.InputError, match='needs "c"'):
        sd.make(task_of({"y": ""}), sd.Fmu(file, names={"c": "c"}), compile=False)


@pytest.mark.parametrize(
    ("version", "kind", "low", "high"),
    [
        (2, "Int32", -(2**31), 2**31 - 1),
        (2, "Boolean", 0, 1),
        (3, "Boolean", 0, 1),
        (3, "Int8", -128, 127),
        (3, "UInt8", 0, 255),
        (3, "Int64", -(2**63), 2**63 - 1),
        (3, "UInt64", 0, 2**64 - 1),
    ],
)
def test_integers_reach_their_limits_and_never_wrap(probe, version, kind, low, high):
    model = sd.Fmu(probe(version, echoed(type=kind)))
    signal = model.interface.signals["u"]
    assert (signal.low, signal.high) == (float(low), float(high))
    for value in (float(low), float(high)):
        assert after_reset(model, u=value)["y"] == value
    for value in (2.0 * low - 1, 2.0 * high + 1):
        with pytest.raises(ValueError, match=f"takes {low} to {high}"):
            after_reset(model, u=value)


def test_an_unsigned_integer_has_its_bounds_and_a_large_start_all_of_its_bits(probe):
    model = sd.Fmu(probe(3, echoed(type="UInt8", min=1, max=6, start=1)))
    with pytest.raises(sd.InputError, match="takes only 1 to 6"):
        sd.make(task_of({"y": ""}, {"u": sd.Signal("", levels=[1, 7])}), model, compile=False)
    variables = echoed("parameter", type="Int64", start=2**60 + 1)
    (variable,) = (v for n, v in sd.Fmu(probe(3, variables))._plan.variables.items() if n == "u")
    assert variable.numbers(variable.default) == [2**60 + 1]


@versions
def test_an_enumeration_takes_only_its_items(probe, version):
    items = '<Item name="a" value="1"/><Item name="b" value="2"/><Item name="c" value="5"/>'
    defined = {2: f'<SimpleType name="Gear"><Enumeration>{items}</Enumeration></SimpleType>'}
    defined[3] = f'<EnumerationType name="Gear">{items}</EnumerationType>'
    variables = echoed(type="Enumeration", declaredType="Gear", start=1)
    file = probe(version, variables, f"<TypeDefinitions>{defined[version]}</TypeDefinitions>")
    model = sd.Fmu(file)
    assert (after_reset(model, u=5.0)["y"], model.interface.signals["u"].high) == (5, 5)
    with pytest.raises(ValueError, match=r"takes \[1, 2, 5\], not 3"):
        after_reset(model, u=3.0)


@pytest.mark.parametrize(("start", "whole"), [("7", [7, 7, 7]), ("1 INF -2", [1, math.inf, -2])])
def test_an_array_has_the_size_of_its_structural_parameter(probe, start, whole):
    variables = echoed("parameter", 37, start=start, inside='<Dimension valueReference="30"/>')
    variables["n"] = 30, {"type": "UInt64", "causality": "structuralParameter", "start": 3}
    variables["empty"] = 31, {"causality": "input", "inside": '<Dimension start="0"/>'}
    model = sd.Fmu(probe(3, variables))
    assert after_reset(model)["y"].tolist() == whole
    assert after_reset(model, u=np.array([4.0, 5, 6]))["y"].tolist() == [4, 5, 6]
    assert "empty" not in model.interface.signals


@versions
def test_an_alias_does_not_overwrite_the_input_that_it_stands_for(probe, version):
    variables = echoed()
    variables["u"][1]["inside"] = '<Alias name="other"/>'
    variables |= {"other": (20, {"causality": "input", "start": 0})} if version == 2 else {}
    file = probe(version, variables)
    assert after_reset(sd.Fmu(file), u=4.0)["y"] == 4
    assert after_reset(sd.Fmu(file, names={"push": "other"}), push=4.0)["y"] == 4
    with pytest.raises(sd.InputError, match="one input of the FMU"):
        sd.Fmu(file, names={"a": "u", "b": "other"})


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"start": "1,5"}, 'start="1,5" of "u"'),
        ({"max": "ten"}, 'max="ten" of "u"'),
        ({"type": "Int32", "start": "1.5"}, "of the type Int32"),
        ({"declaredType": "Nothing"}, "a type that the FMU defines"),
        ({"start": "1 2", "inside": '<Dimension start="3"/>'}, "one for each of 3"),
        ({"inside": '<Dimension valueReference="99"/>'}, "that of a variable"),
        ({"inside": '<Dimension start="1000000000000"/>'}, "1 to 10,000"),
    ],
)
def test_a_malformed_attribute_is_named(probe, attributes, words):
    with pytest.raises(sd.InputError, match=words):
        sd.Fmu(probe(3, echoed(**attributes)))
