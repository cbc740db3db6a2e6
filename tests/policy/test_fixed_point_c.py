"""The C of fixed point gives the interpreter's integers, here and on an ATmega328P in simavr."""

import contextlib
import subprocess

import needs
import numpy as np
import pytest
from c_programs import CORTEX_M4, STRICT, controller_of, export_of
from deployed import policy_for, save_run
from plants import ROOT, simduct, slider_task
from wired import example

import simduct as sd
from simduct.policy.controller.interface import INPUTS, OUTPUTS
from simduct.policy.export.c.printer import run_sources
from simduct.policy.export.c.sources import write_sources
from simduct.policy.policy import Form
from simduct.program.builder import Builder
from simduct.program.operators import FIXED_POINT
from simduct.program.program import Kind

pytestmark = needs.compiler

AVR = example("firmware/avr")
SANITISED = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


@pytest.fixture(scope="module")
def extremes():
    """An export of each operator, with weights at their bound and the inputs that reach it."""
    code, random = Builder(), np.random.default_rng(0)

    def write(operator, operands, size, *data):
        return code.write(operator, operands, (size,), Kind.INT16, *map(np.array, data))

    values = write("to_int16", [code.input(INPUTS + "x", (6,))], 6)
    values = code.join([values, code.constant([-32768], Kind.INT16)])
    steep = np.sort(np.r_[0, random.integers(9000, size=60), random.integers(3e4, 2**15, 68)])
    outputs = {
        "converted": values,
        "rectified": write("relu_int16", [values], 7),
        "interpolated": write("interpolate_int16", [values, code.constant(steep, Kind.INT16)], 7),
    }
    signs = random.choice([-1, 1], (2, 7))
    for shift in 0, 1, 8, 13, 15, 16:
        weights = signs * random.multinomial(65535 - 64, np.ones(7) / 7, 2)
        biases = random.integers(-(2**21), 2**21, (2, 1)).astype("<i4")
        table = code.constant(np.hstack([biases.view("<i2"), weights]), Kind.INT16)
        operands = [values, table]
        outputs[f"dense_{shift}"] = write("dense_int16", operands, 2, [shift])
        table = code.constant([[7, 0, -32768], [-1, -1, 3]], Kind.INT16)
        outputs[f"single_{shift}"] = write("dense_int16", [values[:1], table], 2, [shift])
    controller = controller_of(code, {name: code.real(each) for name, each in outputs.items()})
    assert {*FIXED_POINT} <= {each.operator for each in controller.program.operations}
    special = [0.5, 1.5, -2.5, 32766.5, -32766.5, 32767.5, 1e-40, 1e30, np.inf, -np.inf, np.nan]
    rows = [
        random.uniform(-1, 1, (400, 6)) * 2.0 ** random.integers(17, size=(400, 1)),
        random.choice(special, (50, 6)),
        4e4 * np.vstack([signs, -signs])[:, :6],
    ]
    return export_of(controller, {INPUTS + "x": np.vstack(rows).astype("f").astype("d")})


def test_it_is_exact_and_has_no_undefined_behaviour(extremes):
    sources, cases = write_sources(extremes, "made"), extremes.cases
    found = run_sources(sources, cases.inputs, cases.rows, options=[*STRICT, "-O0", *SANITISED])
    for name, expected in cases.outputs.items():
        np.testing.assert_array_equal(found[name], expected, name)


def written(export, folder):
    sources = write_sources(export, "made", self_test=True)
    (folder / "made.h").write_text(sources.header)
    (folder / "made.c").write_text(sources.source)
    return folder / "made.c"


@pytest.mark.slow
@needs.arduino
@pytest.mark.parametrize("options", [["-O0"], ["-O2"], ["-U__AVR_HAVE_LPMX__"]], ids=" ".join)
def test_it_is_exact_on_an_avr_with_and_without_its_assembly(extremes, options, tmp_path):
    with contextlib.closing(AVR["Chip"](written(extremes, tmp_path), options)) as chip:
        rows = extremes.cases.inputs[INPUTS + "x"]
        found = np.array([chip.step({"x": row}, True) for row in rows])
    for name, expected in extremes.cases.outputs.items():
        np.testing.assert_array_equal(found[name.removeprefix(OUTPUTS)], expected, name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param([*CORTEX_M4, "-std=c99"], marks=needs.cortex_m, id="Cortex-M4"),
        pytest.param(["avr-gcc", "-mmcu=atmega328p", "-std=c99"], marks=needs.arduino, id="AVR"),
        pytest.param(
            ["avr-gcc", "-mmcu=attiny85", "-xc++", "-std=gnu++11"],
            marks=needs.arduino,
            id="ATtiny, C++",
        ),
    ],
)
def test_compilers_for_chips_give_no_warning(extremes, compiler, tmp_path):
    command = [*compiler, *STRICT, "-Os", "-c", written(extremes, tmp_path)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_without_its_task_a_run_is_exported_and_the_return_is_said_to_be_unknown(tmp_path):
    task = slider_task(actions={"speed": sd.Signal("m/s", levels=[-1, 0, 2])})
    run = save_run(tmp_path / "run", policy_for(task, form=Form("relu")), task)
    output = simduct("export", run, "--out", tmp_path / "levels.c", "--dtype", "int16")
    assert "was not measured, because the task is not available" in " ".join(output.split())
    assert "rectified(" in (tmp_path / "levels.c").read_text()


def settled_on_the_chip(file, target):
    """The median error and ripple of current, in the last 20 ms before each change of target."""
    env, rows = AVR["open_env"](target), []
    with contextlib.closing(env), contextlib.closing(AVR["Chip"](file)) as chip:
        signals = env.unwrapped.signals
        for seed in range(5):
            env.reset(seed=seed)
            for step in range(300):
                rows.append([(now := signals())["error"], now["current"]])
                env.step(AVR["action_for"](chip.step(now, step == 0), env))
    error, current = np.reshape(rows, (-1, 100, 2))[:, -20:].T
    return np.median(np.abs(error).mean(axis=0)), np.median(np.ptp(current, axis=0))


@pytest.mark.slow
@needs.arduino
def test_the_demo_controls_its_motor_from_an_atmega328p_within_its_period(tmp_path):
    target, run, file = f"{ROOT}/examples/motor.py:problem", tmp_path / "run", tmp_path / "motor.c"
    short = "--validations", 1, "--episodes", 10
    simduct("train", target, "--out", run, *short)
    options = "--hidden", 8, "--dtype", "int16", "--json"
    report = simduct("export", run, "--out", file, *options)["smaller"]
    returns = {name: each["mean_return"] for name, each in report["returns"].items()}
    assert sd.load_policy(run).hidden == (64, 64)
    assert returns["trained"] > 0.99 * returns["scripted"]
    assert returns["fixed_point"] > 0.998 * returns["trained"]
    assert not report["clearly_worse"]

    result = AVR["play"](file, target, run, episodes=10)
    assert result["mean_return"] >= 0.99 * result["policy_return"]
    assert result["most_cycles"] < result["cycles_in_period"] == 16_000
    error, ripple = settled_on_the_chip(file, target)
    assert error <= 3  # rpm
    assert ripple <= 0.5  # A

    # The time of software floating point depends on the numbers, so it gets the worst kinds too.
    random, odd = np.random.default_rng(0), [0, 1e-44, -1e-38, 1e-3, 1e29, 1e38, np.inf, np.nan]
    with contextlib.closing(AVR["Chip"](file)) as chip:
        size = 200, len(chip.inputs.names)
        for row in [*random.normal(0, 30, size), *random.choice(odd, size)]:
            outputs = chip.step(dict(zip(chip.inputs.names, row, strict=True)), False)
            assert abs(outputs["voltage"]) <= 48
            assert outputs["valid"] == (np.abs(row) <= 1e30).all()
    assert max(chip.cycles) < 16_000
