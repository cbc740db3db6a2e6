import math

import numpy as np
import pint
import pytest

import simduct as sd
from simduct.io.fingerprint import fingerprint

SI, CELSIUS, KELVIN = {"x": "m"}, {"x": "degC"}, {"x": "K"}


def equations(value, states, measure=lambda p: p, **more):
    """Its output "seen" is the number that it gets for the parameter "p"."""
    return sd.Equations(
        lambda u: (0.0,) * len(states),
        states=states,
        parameters={"p": value},
        outputs={"seen": ""},
        measure=measure,
        **{"inputs": {"u": ""}, **more},
    )


def seen(model, options=None, **parts):
    action = {"u": sd.Signal(model.interface.signals["u"].unit, -1, 1)}
    task = sd.Task(
        period=1,
        horizon=9,
        actions=action,
        observations=action,
        rewards=[lambda seen: seen],
        **parts,
    )
    env = sd.make(task, model, compile=False)
    env.reset(options=options)
    return env.step([0])[1]


@pytest.mark.parametrize(
    ("value", "states", "expected"),
    [
        ("1 mH", SI, 1e-3),
        ("1 mH", CELSIUS, 1e-3),
        ((4.7, "µF"), CELSIUS, 4.7e-6),
        (pint.Quantity(2, "mm"), SI, 2e-3),
        ("1340 gcm2", SI, 1.34e-4),
        ("12.9 V/krpm", SI, 12.9 * 0.06 / math.tau),
        ("3000 rpm", SI, 100 * math.pi),
        ("2 kHz", SI, 2000),
        ("30 deg", SI, math.pi / 6),
        ("85 %", SI, 0.85),
        ("2.5 Ah", SI, 9000),
        (7, SI, 7),
        ("20 degC", CELSIUS, 20),
        ("293.15 K", CELSIUS, 20),
        ("68 °F", CELSIUS, 20),
        ("20 degC", KELVIN, 293.15),
        ("2 K", KELVIN, 2),
        ("300 K", SI, 300),
        ("20 degC", {"x": "degF"}, 68),
        ("9 delta_degF", CELSIUS, 5),
        ("2 delta_degC", KELVIN, 2),
        ("6 degC/min", CELSIUS, 0.1),
        ("4.2 kJ/kg°C", CELSIUS, 4200),
        ("220e-6 F", CELSIUS, 220e-6),
        # Beside states that are not in SI, these can mean only what is written.
        ("5 mm", {"x": "mm"}, 5),
        ("40 N/mm", {"x": "mm"}, 40),
        ("3 L/s", {"x": "L"}, 3),
        ("2 kg", {"x": "mm"}, 2),
        ("9.81 m/s^2", {"x": "km/h"}, 9.81),
        ("0.1 s", {"x": "L/min"}, 0.1),
        ("6 barg", {"x": "barg"}, 6),
        ("2 delta_degF", {"x": "degF"}, 2),
        (7, {"x": "mm"}, 7),
    ],
)
def test_what_the_equations_get(value, states, expected):
    assert seen(equations(value, states)) == pytest.approx(expected, rel=1e-12)


def test_a_temperature_follows_the_states_and_else_the_inputs():
    assert seen(equations("20 degC", KELVIN, inputs={"u": "degC"})) == pytest.approx(293.15)
    assert seen(equations("293.15 K", SI, inputs={"u": "degC"})) == pytest.approx(20)


def test_an_array_is_converted():
    model = equations(([1, 2], "mm"), SI, lambda p: p[1])
    assert seen(model) == pytest.approx(2e-3)


@pytest.mark.parametrize(
    ("value", "states", "unit", "expected"),
    [
        ("1 mH", {"x": "rpm"}, "H", 1e-3),
        ("1 mH", {"x": "mA"}, "mH", 1),
        ("0.005 m", {"x": "mm"}, "mm", 5),
        ("5 mm", {"x": "mm", "y": "m"}, "m", 0.005),
        ("2 cm^2", {"x": "mm"}, "cm^2", 2),
        ("90 %", {"x": "%"}, "", 0.9),
        ("2 K", CELSIUS, "K", 2),
        ("3950 K", CELSIUS, "K", 3950),
        ("77 K", CELSIUS, "degC", -196.15),
        ("25 degC", SI, "K", 298.15),
        ("25 degC", {"x": "degC", "y": "K"}, "degC", 25),
        ("100 F", CELSIUS, "F", 100),
        ("25 C", KELVIN, "C", 25),
        ("100 turns", SI, "turns", 100),
        ("5 mm/rev", SI, "m/rad", 0.005 / math.tau),
        ("600 rpm", {"x": "Hz"}, "rps", 10),
        ("6 barg", {"x": "Pa"}, "Pag", 6e5),
        ("20 dB", SI, "dB", 20),
    ],
)
def test_a_guess_is_refused_and_the_remedy_works(value, states, unit, expected):
    with pytest.raises(sd.InputError) as raised:
        equations(value, states)
    assert f'units={{"p": "{unit}"}}' in str(raised.value)
    assert seen(equations(value, states, units={"p": unit})) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("value", "states", "measure", "expected"),
    [
        ("1 mH", SI, lambda p: p * 1e-3, 1e-3),
        ("1 mH", SI, lambda p: p / 1000, 1e-3),
        ("60 rpm", SI, lambda p: p * 2 * math.pi / 60, math.tau),
        ("30 deg", SI, lambda p: np.sin(np.radians(p)), 0.5),
        ("50 %", SI, lambda p: p / 100, 0.5),
        ("50 %", SI, lambda p, x: (x + 2) * p / 100, 1),
        ("2 Ah", SI, lambda p, x: (x + 1) / p / 3600, 1 / 7200),
        ("2 Ah", SI, lambda p, x: (x + 1) / 3600 / p, 1 / 7200),
        ("100 mH", SI, lambda p, x: 1000 * (1 - x) / p, 10),
        ("100 mm", SI, lambda p: p**2 / 4 * 1e-6, 0.0025),
        ("100 mm", SI, lambda p: p / 2000, 0.05),
        ("3 1/day", SI, lambda p, x: (p * (1 - x) - x) / 24 / 3600, 3 / 86400),
        ("120 rpm", SI, lambda p: p / 60, 2),
        ("6 L/min", SI, lambda p: max(p, 0) / 1000 / 60, 1e-4),
        ("20 degC", KELVIN, lambda p: p + 273.15, 293.15),
        ("298.15 K", CELSIUS, lambda p, x: p - (x + 273.15), 25),
    ],
)
def test_equations_that_convert_by_themselves_must_say_so(value, states, measure, expected):
    with pytest.raises(sd.InputError, match="seems to convert it again"):
        seen(equations(value, states, measure))
    model = equations(value, states, measure, units={"p": value.split()[1]})
    assert seen(model) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("measure", "expected"),
    [(lambda p, x: p + 1000 * x, 1e-3), (lambda p, x: (1 + x / 1000) / p, 1000)],
)
def test_a_factor_of_another_signal_is_no_conversion(measure, expected):
    assert seen(equations("1 mH", SI, measure)) == pytest.approx(expected)


@pytest.mark.parametrize(("unit", "per_kilowatt"), [("kW", 1), ("W", 1000)])
def test_an_output_in_the_unit_of_a_parameter_leaves_that_unit_in_doubt(unit, per_kilowatt):
    def model(**more):
        parts = {"states": SI, "inputs": {"u": ""}, "parameters": {"p": "2 kW"}} | more
        outputs = {"outputs": {"seen": "kW"}, "measure": lambda p: 0.9 * p / per_kilowatt}
        return sd.Equations(lambda: 0.0, **parts, **outputs)

    with pytest.raises(sd.InputError, match="Say which unit it expects"):
        seen(model())
    assert seen(model(units={"p": unit})) == pytest.approx(1800)


def test_one_remedy_settles_all_parameters_that_are_in_doubt():
    parts = {"states": {"x": "mg"}, "parameters": {"a": "5 L/h", "b": "40 L", "c": "2 s"}}
    with pytest.raises(sd.InputError, match='"a": "L/h", "b": "L"'):
        sd.Equations(lambda: 0.0, **parts)
    model = sd.Equations(lambda: 0.0, **parts, units={"a": "L/h", "b": "L"})
    assert model.interface.defaults == {"x": 0, "a": 5, "b": 40, "c": 2}


@pytest.mark.parametrize(("units", "per_henry"), [({}, 1), ({"p": "mH"}, 1000)])
def test_the_task_overrides_a_parameter_in_any_unit(units, per_henry):
    model = equations("1 mH", SI, units=units)
    assert seen(model, start={"p": "2000 uH"}) == pytest.approx(2e-3 * per_henry)
    assert seen(model, start={"p": sd.Uniform(3, 3, "mH")}) == pytest.approx(3e-3 * per_henry)
    assert seen(model, {"p": "4 mH"}) == pytest.approx(4e-3 * per_henry)


def test_a_bare_number_takes_its_unit_from_units():
    model = equations(5, {"x": "mm"}, units={"p": "mm"})
    assert (seen(model), seen(model, start={"p": "1 cm"})) == pytest.approx((5, 10))


def test_a_finer_step_keeps_the_units():
    model, _ = equations("1 mH", SI, units={"p": "uH"}).halved(1)
    assert seen(model) == pytest.approx(1000)


@pytest.mark.parametrize(
    ("units", "message"),
    [({"q": "H"}, "no parameter"), ("H", "must map"), ({"p": "V"}, "cannot be converted")],
)
def test_bad_units(units, message):
    with pytest.raises(sd.InputError, match=message):
        equations("1 mH", SI, units=units)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"states": {"angle": "rad"}}, 'for the derivative of "angle".* multiply by 0.10472'),
        ({"outputs": {"y": "rad/s"}, "measure": lambda speed: speed}, 'in "rpm", for "y"'),
    ],
)
def test_a_result_in_the_wrong_unit_is_refused(changes, message):
    parts = {"states": {"angle": ""}, "inputs": {"speed": "rpm"}} | changes
    with pytest.raises(sd.InputError, match=message):
        sd.Equations(lambda speed: speed, **parts).open(1)


def test_the_fingerprint_changes_with_the_meaning_and_only_with_it():
    def of(value, **more):
        return fingerprint(equations(value, SI, **more))

    assert of("1 mH") == of("1 mH", units={"p": "H"}) != of("1 mH", units={"p": "mH"})
    assert of("1 H") == of("1 H", units={"p": "H"})
