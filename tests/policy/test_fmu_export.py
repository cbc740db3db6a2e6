"""Exported FMUs, as FMPy, a C compiler, simduct's own importer and a Modelica motor see them."""

import contextlib
import dataclasses
import io
import json
import math
import runpy
import shutil
import subprocess
import zipfile
from html.parser import HTMLParser
from pathlib import Path

import fmpy
import needs
import numpy as np
import pytest
from deployed import policy_for, random_policy, save_run
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from gymnasium import spaces
from modelica import built_example
from plants import ROOT, simduct

import simduct as sd
from simduct.io.ownership import kind_of
from simduct.learn.export.exporter import ExportOptions, export
from simduct.learn.export.source import RunSource
from simduct.policy.controller.interface import ControllerProgram, unbounded_port
from simduct.policy.export.c import printer as c_printer
from simduct.policy.export.cases import Cases
from simduct.policy.export.fmu import binary, printer
from simduct.policy.export.fmu.units import define_unit
from simduct.policy.export.printing import Export
from simduct.program.builder import Builder

pytestmark = needs.compiler

PERIOD = 1e-3
READING, COUNT, HELD, MEMORY = range(4)  # The counter's value references.
HEADERS = Path(fmpy.__file__).with_name("c-code")
TEXT = '</p><script>&amp; "]]> */ %s\x01\n'
VERIFIED = {"error": 0, "tolerance": 0, "rows": 1, "episodes": []}
TASK = sd.Task(
    period=0.02,
    horizon=10,
    rewards={"none": lambda: 0.0},
    actions={
        "torque": sd.Signal("N*m", [-2, 1], [2, 3], slew=20, safe=[0, 1.5]),
        "gear": sd.Signal("", 1, 5),
    },
    observations={
        "speed": sd.Signal("rpm", -3000, 3000),
        "θ": sd.Signal("deg", -90, 90),
        "valid": sd.Signal("%", 10, 100),
        "state": sd.Signal("degC", -20, 120, shape=(2, 3)),
        "rise": sd.Signal("delta_degC", 0, 50),
        "gain": sd.Signal("dB", -20, 20),
        "torque": sd.Signal("N*m", [-2, 1], [2, 3]),
    },
)


def write(file, controller, **metadata):
    draft = Export(controller, file, "float64", None, metadata | {"verified": VERIFIED})
    final = dataclasses.replace(draft, metadata=draft.metadata | printer.describe(draft))
    file.write_bytes(printer.contents(final)[file])
    return file


def counting(period=PERIOD, names=("reading", "count", "held"), meaning=""):
    """It counts its samples, and holds the last reading."""
    code, (reading, count, held) = Builder(), names
    total = code.input("state.count", ()) + 1
    results = {f"outputs.{count}": total, "state.count": total}
    program = code.program(results | {f"outputs.{held}": code.input(f"inputs.{reading}", ())})
    first, *outputs = (unbounded_port(name, (), meaning) for name in names)
    state = unbounded_port("count", (), "", initial=np.zeros(1))
    return ControllerProgram(program, [first], outputs, [state], period)


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    return write(tmp_path_factory.mktemp("counter") / "counter.fmu", counting())


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    run = save_run(tmp_path_factory.mktemp("learned"), policy_for(TASK), TASK)
    export(RunSource(run), run / "2 wheels.fmu", ExportOptions())
    return run / "2 wheels.fmu"


@pytest.fixture
def start(tmp_path):
    """Gives an initialized instance, whose attribute `messages` holds what it has logged."""

    def start(file, time=0.0, stop=None, memory=None):
        folder = tmp_path / file.stem
        if not folder.exists():
            fmpy.extract(file, folder)
        messages = []
        fmu = fmpy.instantiate_fmu(
            folder,
            fmpy.read_model_description(folder, validate=False),
            logger=lambda *fields: messages.append(fields[-1].decode()),
        )
        stack.callback(fmu.freeInstance)
        fmu.messages = messages
        fmu.setupExperiment(startTime=time, stopTime=stop)
        if memory is not None:
            fmu.setReal([MEMORY], [memory])
        fmu.enterInitializationMode()
        fmu.exitInitializationMode()
        return fmu

    with contextlib.ExitStack() as stack:
        yield start


def variables(file):
    return {each.name: each for each in fmpy.read_model_description(file).modelVariables}


def step(fmu, time, size, reading=None):
    fmu.setReal([READING], [time if reading is None else reading])
    fmu.doStep(time, size)
    return fmu.getReal([COUNT, HELD])


def test_it_is_valid_and_its_variables_are_the_signals(learned):
    assert validate_fmu(str(learned)) == []
    found = variables(learned)
    inputs = [name for name, each in found.items() if each.causality == "input"]
    matrix = [f"state[{row},{column}]" for row in (1, 2) for column in (1, 2, 3)]
    assert sorted(inputs) == sorted(["speed", "theta", "valid", *matrix, "rise", "gain"])
    outputs = {name: each.type for name, each in found.items() if each.causality == "output"}
    assert outputs == {
        "torque[1]": "Real",
        "torque[2]": "Real",
        "gear": "Real",
        "is_valid": "Boolean",
    }
    assert float(found["controller_state.torque[2]"].start) == 1.5
    assert float(found["valid"].start) == 10
    assert found["theta"].description == 'The signal "θ". Its range is -90 to 90.'
    assert all(each.min is each.max is None for each in found.values())


def test_simducts_own_importer_reads_the_units(learned):
    names = {"speed": "speed", "share": "valid", "hot": "state[2,3]", "rise": "rise"}
    names |= {"angle": "theta", "gain": "gain"}
    inputs = sd.Fmu(learned, names=names).interface.inputs
    units = [inputs[name].unit for name in names]
    assert units == ["rpm", "%", "degC", "delta_degC", "deg", "dB"]


@pytest.mark.parametrize(
    ("text", "name", "base"),
    [
        ("rpm", "rpm", {"s": -1, "rad": 1, "factor": math.pi / 30}),
        ("degC", "degC", {"K": 1, "offset": 273.15}),
        ("degF", "degF", {"K": 1, "factor": 5 / 9, "offset": 273.15 - 32 * 5 / 9}),
        ("degC/W", "degC/W", {"K": 1, "kg": -1, "m": -2, "s": 3}),
        ("%", "%", {"factor": 0.01}),
        ("", "1", {}),
        ("g*cm^2", "g.cm2", {"kg": 1, "m": 2, "factor": 1e-7}),
        ("m*s^-2", "m.s-2", {"m": 1, "s": -2}),
        ("kV", "kV", {"kg": 1, "m": 2, "s": -3, "A": -1, "factor": 1000}),
        ("dBm", "dBm", None),
        ("V/Hz^0.5", "V/Hz^0.5", None),
    ],
)
def test_units_are_defined_by_the_base_units(text, name, base):
    unit = define_unit(text)
    assert unit.name == name
    assert (unit.base and {k: float(v) for k, v in unit.base.items()}) == pytest.approx(base)


def test_it_gives_the_commands_of_the_c_over_an_episode(learned, start, monkeypatch):
    drafts, original = [], c_printer.run
    monkeypatch.setattr(c_printer, "run", lambda draft: drafts.append(draft) or original(draft))
    monkeypatch.setattr(c_printer, "contents", lambda _: {})
    export(RunSource(learned.parent), learned.with_name("same.c"), ExportOptions())
    (draft,), rows, random = drafts, 30, np.random.default_rng(0)
    fmu, found = start(learned), variables(learned)

    def references(name):
        return [v.valueReference for n, v in found.items() if n.split("[")[0] == name]

    inputs = {
        port.name: random.uniform(1.5 * port.low, 1.5 * port.high, (rows, port.size))
        for port in draft.controller.inputs
    }
    inputs["speed"][20:23] = np.nan
    commands = references("torque") + references("gear")
    given, flags = [fmu.getReal(commands)], []
    assert given[0] == [0, 1.5, 1]
    for row in range(rows):
        for name, values in inputs.items():
            fmu.setReal(references(name.replace("θ", "theta")), values[row])
        fmu.doStep(row * TASK.period, TASK.period)
        given.append(fmu.getReal(commands))
        flags += fmu.getBoolean(references("is_valid"))
    assert np.flatnonzero(np.logical_not(flags)).tolist() == [20, 21, 22]

    # The only memory is the last command, so the C can take all steps at once.
    feed = {f"inputs.{name}": values for name, values in inputs.items()}
    feed["state.torque"] = np.array(given)[:-1, :2]
    cases = Cases(draft.controller, feed, {"rows": np.zeros(rows)})
    expected = original(dataclasses.replace(draft, cases=cases))
    expected = np.hstack([expected["outputs.torque"], expected["outputs.gear"]])
    assert np.ptp(expected, axis=0).all()
    np.testing.assert_array_equal(given[1:], expected)
    about = json.loads(zipfile.ZipFile(learned).read("documentation/simduct.json"))
    assert about["resources"] == c_printer.describe(draft)["resources"]


@pytest.mark.parametrize("begin", [0, -0.0375, 12.3456, 1.7e9])
@pytest.mark.parametrize("parts", [1, 3, 10])
def test_it_samples_once_a_period_from_the_start_time(counter, start, begin, parts):
    fmu, time = start(counter, begin), begin
    for k in range(20 * parts):
        assert step(fmu, time, PERIOD / parts, k) == [k // parts + 1, k - k % parts]
        time += PERIOD / parts
    assert fmu.messages == []


@pytest.mark.parametrize(
    ("longest", "warnings"), [(0.9, ["passes over"]), (4, ["holds several", "passes over"])]
)
def test_steps_that_miss_the_samples_keep_their_number_and_warn(counter, start, longest, warnings):
    fmu, time = start(counter), 0.0
    for size in np.random.default_rng(1).uniform(0, longest * PERIOD, 300):
        count, _ = step(fmu, time, size)
        time += size
        assert count == math.ceil(time / PERIOD)
    assert len(fmu.messages) == len(warnings)
    assert all(any(part in text for text in fmu.messages) for part in warnings)


def test_fmpys_own_master_has_a_delay_of_a_tenth_of_a_period(counter):
    ramp = np.array([(0, 0), (1, 1)], [("time", float), ("reading", float)])
    result = fmpy.simulate_fmu(counter, input=ramp, validate=False)
    samples = np.arange(1000) // 10
    np.testing.assert_array_equal(result["count"], [0, *samples + 1])
    np.testing.assert_allclose(result["held"][1:], samples * PERIOD, atol=1e-12)


def test_a_master_that_gets_right_after_it_sets_has_no_delay(counter, start):
    fmu = start(counter)
    for k in range(6):
        for reading in -1, k:  # It may iterate.
            fmu.setReal([READING], [reading])
            early = fmu.getReal([COUNT, HELD])
        fmu.doStep(k * PERIOD / 2, PERIOD / 2)
        assert early == fmu.getReal([COUNT, HELD]) == [k // 2 + 1, k - k % 2]


DRIVER = """
#include <stdio.h>
#include "fmi2Functions.h"

int main(int count, char **arguments)
{
    fmi2Component c = fmi2Instantiate("a", fmi2CoSimulation, arguments[count - 1], "", 0, 0, 0);
    fmi2ValueReference reading = 0, outputs[] = {1, 2};
    double time = 1e5, values[2];
    long wrong = 0;
    fmi2SetupExperiment(c, 0, 0, time, 0, 0);
    fmi2EnterInitializationMode(c);
    fmi2ExitInitializationMode(c);
    for (long k = 0; k < 5000000; k++, time += 1e-4) {
        values[0] = (double)k;
        fmi2SetReal(c, &reading, 1, values);
        wrong += fmi2DoStep(c, time, 1e-4, 1) != fmi2OK;
        fmi2GetReal(c, outputs, 2, values);
        wrong += values[0] != k / 10 + 1 || values[1] != k - k % 10;
    }
    printf("%ld %g", wrong, time - 100500);
    fmi2FreeInstance(c);
    return 0;
}
"""


def test_its_sources_build_cleanly_and_keep_time_over_millions_of_steps(counter, tmp_path):
    folder = Path(fmpy.extract(counter, tmp_path)) / "sources"
    (folder / "main.c").write_text(DRIVER)
    description = fmpy.read_model_description(counter)
    files = description.buildConfigurations[0].sourceFileSets[0].sourceFiles
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{HEADERS}"]
    subprocess.run(["cc", *strict, *files, "main.c", "-lm"], cwd=folder, check=True)
    wrong, drift = subprocess.check_output([folder / "a.out", description.guid]).split()
    assert int(wrong) == 0
    assert abs(float(drift)) > PERIOD / 100  # The master's clock has drifted.
    for option, is_prefixed in ("-DOTHER", True), ("-DFMI2_OVERRIDE_FUNCTION_PREFIX", False):
        command = ["cc", *strict, option, "-E", "-dM", "counter_fmi.c"]
        macros = subprocess.check_output(command, cwd=folder)
        assert (b"#define FMI2_FUNCTION_PREFIX counter_\n" in macros) == is_prefixed


def test_instances_are_independent_and_can_be_saved_and_reset(counter, start):
    first, second = start(counter), start(counter, memory=40)
    assert step(first, 0, PERIOD / 2, 7) == [1, 7]
    assert step(second, 0, PERIOD / 2, 8) == [41, 8]
    saved = first.getFMUstate()
    moved = second.deSerializeFMUstate(first.serializeFMUstate(saved))
    for fmu, state in (first, saved), (first, saved), (second, moved):
        fmu.setFMUstate(state)
        assert step(fmu, PERIOD / 2, PERIOD / 2, 1) == [1, 7]
        assert step(fmu, PERIOD, PERIOD / 2, 2) == [2, 2]
    first.freeFMUstate(saved)
    second.freeFMUstate(moved)
    first.reset()
    first.setupExperiment(startTime=5)
    first.enterInitializationMode()
    first.exitInitializationMode()
    assert first.getReal([READING, COUNT, HELD, MEMORY]) == [0, 0, 0, 0]
    assert step(first, 5, PERIOD) == [1, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fmu: fmu.doStep(0, -PERIOD), "must be positive"),
        (lambda fmu: fmu.doStep(0, math.nan), "must be positive"),
        (lambda fmu: fmu.doStep(0, 1e9), "a million periods"),
        (lambda fmu: fmu.doStep(0.5, PERIOD), "where the last one ended"),
        (lambda fmu: fmu.doStep(0, 3), "after the stop time"),
        (lambda fmu: fmu.setReal([COUNT], [1]), "An output cannot be set"),
        (lambda fmu: fmu.setReal([MEMORY], [1]), "until initialization ends"),
        (lambda fmu: fmu.getReal([4]), "No variable"),
        (lambda fmu: fmu.setInteger([READING], [1]), "No variable"),
        (lambda fmu: fmu.enterInitializationMode(), "present mode"),
        (lambda fmu: fmu.deSerializeFMUstate(b"other"), "not a state of this FMU"),
    ],
)
def test_a_wrong_call_is_refused_and_logged(counter, start, call, message):
    fmu = start(counter, stop=1)
    with pytest.raises(FMICallException):
        call(fmu)
    assert message in fmu.messages[0]
    with pytest.raises(FMICallException):
        fmu.doStep(0, PERIOD)


def test_users_text_stays_text_and_clashing_names_part(tmp_path):
    controller = counting(names=("time", "input_time", TEXT), meaning=TEXT)
    file = write(tmp_path / "text.fmu", controller, target=TEXT, notes=[TEXT])
    assert validate_fmu(str(file)) == []
    found, shown = variables(file), TEXT.replace("\x01\n", "  ")
    assert list(found) == ["input_time", "next_input_time", "p_script_amp_s", "state.count"]
    assert found["input_time"].description.endswith(shown)
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(zipfile.ZipFile(file).read("documentation/index.html").decode())
    assert "script" not in tags
    assert shown in texts


def test_a_policy_of_bare_spaces_decides_in_every_step(tmp_path, start):
    seen = spaces.Dict({"level": spaces.Box(-1, 1, (2,)), "mode": spaces.Discrete(3, start=4)})
    policy, file = random_policy(seen, spaces.Discrete(4, start=-1)), tmp_path / "bare.fmu"
    export(RunSource(save_run(tmp_path / "run", policy)), file, ExportOptions())
    assert validate_fmu(str(file)) == []
    assert [each.type for each in variables(file).values()][2:] == ["Integer"] * 2 + ["Boolean"]
    fmu, actions = start(file), set()
    seen.seed(0)
    for k in range(30):
        observation = seen.sample()
        fmu.setReal([0, 1], observation["level"])
        fmu.setInteger([2], [observation["mode"]])
        fmu.doStep(k * 0.37, 0.37)
        actions.add(action := fmu.getInteger([3])[0])
        assert action == policy(observation)
    assert len(actions) > 1


def test_the_bytes_depend_on_the_content_alone(counter, tmp_path):
    binary._built.cache_clear()
    assert write(tmp_path / "counter.fmu", counting()).read_bytes() == counter.read_bytes()
    other = Export(counting(period=0.5), counter, "float64", None, {})
    assert printer.describe(other)["guid"] != fmpy.read_model_description(counter).guid


def test_only_an_unchanged_export_is_replaced(learned, tmp_path):
    file = Path(shutil.copy(learned, tmp_path))
    assert kind_of(file) == "export"
    with zipfile.ZipFile(file, "a") as archive:  # This keeps the comment.
        archive.writestr("binaries/win64/controller_2_wheels.dll", "the user's")
    before = file.read_bytes()
    output = simduct("export", learned.parent, "--out", file, "--overwrite", status=2)
    assert "will not replace it" in " ".join(output.split())
    assert file.read_bytes() == before
    with zipfile.ZipFile(foreign := io.BytesIO(), "w") as archive:
        archive.writestr("modelDescription.xml", "<fmiModelDescription/>")
    file.write_bytes(foreign.getvalue())
    assert kind_of(file) is None


@pytest.mark.slow
def test_fmpy_builds_a_binary_from_the_sources_alone(counter, tmp_path, monkeypatch):
    from cmake import CMAKE_BIN_DIR
    from fmpy.build import build_platform_binary

    monkeypatch.setenv("PATH", CMAKE_BIN_DIR, prepend=":")
    folder = Path(fmpy.extract(counter, tmp_path))
    shutil.rmtree(folder / "binaries")
    build_platform_binary(folder)
    assert fmpy.simulate_fmu(folder)["count"][-1] == 100


@pytest.mark.slow
@needs.openmodelica
def test_it_closes_the_loop_with_the_modelica_motor(tmp_path, tmp_path_factory):
    folder, file = built_example(tmp_path_factory), tmp_path / "controller.fmu"
    simduct("export", f"{ROOT}/examples/motor.py:problem", "--policy", "scripted", "--out", file)
    assert validate_fmu(str(file)) == []
    loop, own = (runpy.run_path(str(folder / name)) for name in ("close_loop.py", "../motor.py"))

    # The same loop in plain Python, with the motor's linear equations solved exactly.
    from scipy.linalg import expm

    rates = [own["motor"](*unit, 0.365, 1.6e-4, 0.123, 1.3e-4) for unit in np.eye(4)]
    advance = expm(np.vstack([np.transpose(rates), np.zeros((2, 4))]) * PERIOD)[:2]
    state, voltage, error, expected = np.zeros(2), 0.0, 0.0, []
    for target in loop["TARGETS"]:
        wanted, error = own["pi"](state[1] * loop["RPM"], target, voltage, error)
        voltage = np.clip(np.clip(wanted, -48, 48), voltage - 2, voltage + 2)
        state = advance @ [*state, voltage, loop["LOAD"]]
        expected.append(state[1] * loop["RPM"])

    speeds = loop["simulate"](file, folder / "Motor.fmu")
    np.testing.assert_allclose(speeds, expected, atol=0.5)
    assert loop["settled_error"](speeds) < 1
    assert loop["settled_error"](loop["simulate"](file, folder / "Motor.fmu", 10, False)) < 1
