"""The C of any program does what the interpreter does, and every compiler accepts it."""

import subprocess

import needs
import numpy as np
import pytest
from c_programs import (
    CORTEX_M4,
    STRICT,
    controller_of,
    every_operator,
    export_of,
    random_controller,
    random_inputs,
)

from simduct.core.errors import InputError
from simduct.policy.controller.interface import INPUTS, OUTPUTS, STATE
from simduct.policy.export.c import printer
from simduct.policy.export.c.sources import write_sources
from simduct.policy.export.c.step.rules import RULES
from simduct.program.builder import Builder
from simduct.program.operators import FIXED_POINT, OPERATORS

pytestmark = needs.compiler

SANITISED = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
AVR = ["avr-gcc", "-mmcu=atmega328p"]
NAMES = [
    *(
        "speed",
        "Speed",
        "int",
        "int_value",
        "class",
        "new",
        "NAN",
        "y1",
        "gamma",
        "signbit",
        "errno",
    ),
    *("linux", "M_PI", "SP", "HIGH", "int32_t", "_x", "__x", "x", "a-b", "a b", "a_b", "2nd", ""),
    *("θ", "Δω", "größe", "速度", "i", "sum", "clip", "state", "inputs", "tanhf", "my_motor_step"),
    *("MY_MOTOR_PERIOD", "*/ #error", "/* x", "??/", "end\\", "two\nlines", "\u202e", "n" * 99),
]


def results_of(export, *options):
    text = write_sources(export, "made")
    cases = export.cases
    return printer.run_sources(text, cases.inputs, cases.rows, options=[*STRICT, "-O0", *options])


def hostile_export():
    code, outputs, state = Builder(), {}, {}
    for number, name in enumerate(NAMES):
        with code.section(name):
            table = code.real(np.arange(4.0) + number).named(name)
            value = code.reduce("sum", table * code.input(INPUTS + name, ())).named(name)
            outputs[name] = code.clip(code.apply("tanh", value), -0.5, 0.9)
            state[name] = value + code.input(STATE + name, ())
    controller = controller_of(code, outputs, state, period=0.01)
    ports = [{"name": name} for name in NAMES]
    about = {"target": "*/ #error\\", "notes": NAMES, "inputs": ports}
    return export_of(controller, random_inputs(controller, 8), file="-my motor.c", **about)


def test_every_operator_has_a_rule_and_a_test():
    assert OPERATORS.keys() - {"join"} <= RULES.keys()
    tested = {each.operator for each in every_operator()[0].program.operations}
    assert OPERATORS.keys() - set(FIXED_POINT) <= tested


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-13), ("float32", 1e-6)])
def test_each_operator_agrees_with_numpy_on_special_numbers(dtype, error):
    export = export_of(*every_operator(), dtype)
    found = results_of(export, *SANITISED)
    expected = {name: each.astype(float) for name, each in export.cases.outputs.items()}
    expected[OUTPUTS + "count"] = np.nan_to_num(expected[OUTPUTS + "count"]).clip(
        -(2**31), 2**31 - 1
    )
    for name, values in expected.items():
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(found[name], values.astype(dtype), error, err_msg=name)


@pytest.mark.parametrize(
    ("seed", "dtype", "error"),
    [
        (0, "float64", 1e-9),
        pytest.param(1, "float32", 1e-3, marks=pytest.mark.slow),
        pytest.param(2, "float64", 1e-9, marks=pytest.mark.slow),
    ],
)
def test_random_programs_agree_with_the_interpreter(seed, dtype, error):
    controller = random_controller(seed, parts=12 if seed == 2 else 30)
    export = export_of(controller, random_inputs(controller), dtype)
    found = results_of(export, *SANITISED * (seed == 2))
    for name, expected in export.cases.outputs.items():
        agrees = np.isclose(found[name], expected, error, error).all(axis=1)
        assert agrees.mean() > 0.95, name  # Rounding may tip a rare comparison.


def test_users_names_stay_identifiers_and_their_text_stays_comments():
    export = hostile_export()
    text = write_sources(export, export.file.stem, self_test=True)
    cases = export.cases
    found = printer.run_sources(text, cases.inputs, 8, self_test=True, options=[*STRICT, "-O0"])
    assert cases.error(found) < 1e-6
    described = printer.describe(export)
    fields = {port["name"]: port.get("identifier") for port in described["inputs"]}
    assert described["identifier"] == "my_motor"
    for name in "speed", "Speed", "int_value", "y1", "gamma", "x", "a_b", "state":
        assert fields[name] is None
    changed = {"int": "int_value_2", "θ": "theta", "a-b": "a_b_2", "2nd": "value_2nd", "_x": "x_2"}
    assert changed.items() <= fields.items()


def test_a_controller_without_inputs_or_state_is_legal_and_a_stem_may_begin_with_a_digit():
    code = Builder()
    export = export_of(controller_of(code, {"on": code.value(True)}), {})
    text = write_sources(export, "2x", self_test=True)
    assert "void controller_2x_step(" in text.header
    assert printer.run_sources(text, {}, 1, self_test=True, options=STRICT)[OUTPUTS + "on"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param([*CORTEX_M4, "-std=c99"], marks=needs.cortex_m, id="Cortex-M4"),
        pytest.param([*AVR, "-std=c99"], marks=needs.arduino, id="AVR"),
        pytest.param([*AVR, "-xc++", "-std=gnu++11"], marks=needs.arduino, id="Arduino"),
        pytest.param(["cc", "-xc++", "-std=c++17"], id="C++"),
    ],
)
def test_compilers_for_chips_and_for_cpp_give_no_warning(compiler, tmp_path):
    mixed = random_controller(3, parts=6)
    exports = export_of(*every_operator()), export_of(mixed, random_inputs(mixed)), hostile_export()
    for number, export in enumerate(exports):
        text = write_sources(export, f"c{number}", self_test=True)
        (tmp_path / f"c{number}.h").write_text(text.header, "utf-8")
        (tmp_path / f"c{number}.c").write_text(text.source, "utf-8")
    command = [*compiler, *STRICT, "-c", "c0.c", "c1.c", "c2.c"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_array_is_used_again_once_nothing_reads_it():
    code, weights = Builder(), np.random.default_rng(0).normal(0, 0.2, (32, 32))
    value = code.input(INPUTS + "x", (32,))
    for _ in range(10):
        value = code.apply("tanh", value @ weights).named("layer")
    controller = controller_of(code, {"y": code.reduce("sum", value)})
    export = export_of(controller, random_inputs(controller))
    assert export.cases.error(results_of(export)) < 1e-5
    needs = write_sources(export, "made").resources
    assert 2 * 128 < needs["stack"] < 3 * 128
    assert 4096 < needs["flash"] < 2 * 4096
    assert (needs["multiply_adds"], needs["library_calls"]) == (10 * 32 * 32, 10 * 32)


def test_a_program_that_is_too_large_is_refused():
    code = Builder()
    value = code.input(INPUTS + "x", (1000,)) @ np.ones((1000, 1001))
    controller = controller_of(code, {"y": value})
    with pytest.raises(InputError, match=r"1,001,000 constants.*at most 1,000,000.*--hidden"):
        write_sources(export_of(controller, random_inputs(controller, 1)), "made")


@pytest.mark.parametrize("name", ['a"b.c', "a\\b.c", "a\nb.c", "a??-.c", "math.c", "Stdint.c"])
def test_a_name_that_c_cannot_include_is_refused(name, tmp_path):
    with pytest.raises(InputError, match="Give --out"):
        printer.paths(tmp_path / name)
