"""`simduct export --out NAME.c`: its files, its self-test, and both on simulated chips."""

import contextlib
import re
import runpy
import shutil
import subprocess

import needs
import numpy as np
import pytest
from c_programs import CORTEX_M4, STRICT, controller_of, export_of, random_inputs
from deployed import finished_run, policy_for, random_policy, save_run
from gymnasium import spaces
from plants import ROOT, SLIDER, simduct, slider_task

import simduct as sd
from simduct.io.ownership import kind_of
from simduct.policy.controller.interface import INPUTS, OUTPUTS, STATE
from simduct.policy.export.c import compiling, printer
from simduct.policy.export.c.sources import write_sources
from simduct.program.builder import Builder

pytestmark = needs.compiler

TASK = slider_task(
    actions={"speed": sd.Signal("m/s", -2, 2, slew=4, safe=0.5)},
    observations={"position": sd.Signal("m", -1, 1), "speed": sd.Signal("m/s", -2, 2)},
)


def output_of(folder, name, main):
    """Build a user's program around an export, and return what it prints."""
    lines = (
        f'#include "{name}.h"\n#include <math.h>\n#include <stdio.h>\nint main(void) {{{main}}}\n'
    )
    (folder / "user.c").write_text(lines)
    command = ["cc", "-std=c99", *STRICT, "user.c", f"{name}.c", "-lm", "-o", "user"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.check_output([folder / "user"], text=True)


def in_qemu(file, *options):
    command = ["sh", ROOT / "examples/firmware/cortex_m4/run.sh", file, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def with_another_weight(text):
    """Add 0.05 to the first weight of the second layer."""
    return re.sub(r"(weights_2\[16\]\[16\].*\s+\{)", r"\g<1>0.05f + ", text, count=1)


@pytest.fixture(scope="module")
def slider(tmp_path_factory):
    folder = save_run(tmp_path_factory.mktemp("slider"), policy_for(TASK), TASK)
    assert "bytes of flash" in simduct("export", folder, "--out", folder / "slider.c")
    return folder


@pytest.fixture
def copy(slider, tmp_path):
    return shutil.copytree(slider, tmp_path / "copy")


def test_a_users_program_gets_the_environments_commands_and_then_the_safe_one(copy):
    env, policy, positions, applied = sd.make(TASK, SLIDER, compile=False), policy_for(TASK), [], []
    observation, _ = env.reset(seed=0)
    for _ in range(4):
        positions.append(f"{env.signals()['position']:e}f")
        observation, *_ = env.step(policy(observation))
        applied.append(float(env.signals()["speed"]))
    stride = 4 * TASK.period
    for _ in range(4):
        applied.append(np.clip(0.5, applied[-1] - stride, applied[-1] + stride))
    main = f"""
        const float positions[] = {{{", ".join(positions)}, NAN, INFINITY, NAN, NAN}};
        slider_state state;
        slider_reset(&state);
        for (int step = 0; step < 8; ++step) {{
            const slider_inputs inputs = {{.position = positions[step]}};
            slider_outputs outputs;
            slider_step(&state, &inputs, &outputs);
            printf("%g %d ", (double)outputs.speed, outputs.valid);
        }}
        printf("%g %d", (double)SLIDER_PERIOD, slider_self_test());"""
    *steps, last = np.array(output_of(copy, "slider", main).split(), float).reshape(-1, 2).tolist()
    speeds, valid = zip(*steps, strict=True)
    assert speeds == pytest.approx(applied, abs=1e-4)
    assert (valid, last) == ((1, 1, 1, 1, 0, 0, 0, 0), [TASK.period, 0])
    assert "In m/s, from -2 to 2, safe at 0.5, slew 4 per s." in (copy / "slider.h").read_text()


def test_sums_in_float32_keep_changes_that_are_smaller_than_their_rounding(tmp_path):
    def scripted(position, total):
        return 0.0, min(total + 1e-3 * position + 300 * (total == 0), 400)

    task = slider_task(
        period=1e-3,
        actions={"push": sd.Signal("m/s^2", -1e3, 1e3)},
        derived={"speed": lambda previous_speed, push: previous_speed + push - 1e-6},
        observations={
            "position": sd.Signal("m", -400, 400),
            "smooth": sd.LowPass("position", "60 s"),
            "area": sd.Integral("position", -500, 500),
        },
        start={"area": 400.0, "speed": 100.0},
    )
    controller = sd.Controller(scripted, memory=["total"])
    run = finished_run(tmp_path, policy_for(task), task, SLIDER, controller)
    about = simduct("export", run, "--policy", "scripted", "--out", run / "sums.c", "--json")
    assert about["dtype"] == "float32"
    main = """
        sums_state state;
        sums_outputs outputs;
        sums_reset(&state);
        for (long step = 0; step <= 1000000; ++step) {
            const sums_inputs inputs = {.position = 0.005f};
            sums_step(&state, &inputs, &outputs);
        }
        printf("%.9g %.9g %.9g", (double)state.area, (double)state.total, (double)outputs.speed);
        sums_reset(&state);
        for (long step = 0; step <= 600000; ++step) {
            const sums_inputs inputs = {.position = step ? 310.0f : 300.0f};
            sums_step(&state, &inputs, &outputs);
        }
        printf(" %.9g %.9g %d", (double)state.smooth, (double)state.area, sums_self_test());"""
    found = [float(each) for each in output_of(run, "sums", main).split()]
    assert found == pytest.approx([405, 305, 99, 310 - 10 * np.exp(-10), 500, 0], abs=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        with_another_weight,
        lambda text: text.replace("-1.0f, 1.0f);", "-1.0f, 1.1f);", 1),
        lambda text: text.replace("state->speed = 0.5f;", "state->speed = 0.0f;"),
        lambda text: text.replace("fabsf(inputs->position) <= 1e+30f", "true"),
    ],
    ids=["a weight", "a limit", "the reset", "the check for NaN"],
)
def test_the_self_test_fails_after_a_change_of(change, copy):
    text = (copy / "slider.c").read_text()
    assert change(text) != text
    (copy / "slider.c").write_text(change(text))
    assert 1 <= int(output_of(copy, "slider", 'printf("%d", slider_self_test());')) <= 32


@pytest.mark.parametrize("option", ["-ffast-math", "-ffinite-math-only", "-Ofast"])
def test_options_that_would_remove_the_fail_safe_are_refused(option, slider):
    done = subprocess.run(["cc", option, "-E", slider / "slider.c"], capture_output=True, text=True)
    assert done.returncode
    assert "fail-safe" in done.stderr


@pytest.mark.parametrize("name", ["slider.c", "slider.h"])
def test_an_edited_file_is_never_replaced(name, copy):
    file, arguments = copy / name, ("export", copy, "--out", copy / "slider.c", "--overwrite")
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert kind_of(file) == "export"
    for edited in file.read_bytes() + b"int mine;\n", b"/* Mine. */\n" + file.read_bytes():
        file.write_bytes(edited)
        assert "has been edited" in " ".join(simduct(*arguments, status=2).split())
        assert file.read_bytes() == edited


def test_an_export_is_the_same_each_time_and_replaces_its_own_files(slider, copy):
    simduct("export", copy, "--out", copy / "slider.c", "--overwrite")
    for name in "slider.c", "slider.h":
        assert (copy / name).read_bytes() == (slider / name).read_bytes()


@pytest.mark.slow
def test_choices_are_integers_and_arrays_keep_their_shape(tmp_path):
    observations = spaces.Dict(gear=spaces.Discrete(3, start=1), grid=spaces.Box(-1, 1, (2, 3)))
    policy = random_policy(observations, spaces.MultiDiscrete([3, 4], start=[-1, 5]))
    about = simduct("export", save_run(tmp_path, policy), "--out", tmp_path / "bare.c", "--json")
    assert about["outputs"][0]["dtype"] == "int32"
    main = """
        bare_inputs inputs = {.observation_grid = {{0.5f, -1, 0}, {0.25f, 1, -0.5f}}};
        bare_state state;
        bare_outputs outputs;
        for (inputs.observation_gear = 1; inputs.observation_gear <= 4; ++inputs.observation_gear) {
            bare_step(&state, &inputs, &outputs);
            printf("%d %d %d ", outputs.action[0], outputs.action[1], outputs.valid);
        }"""
    grid = np.float32([[0.5, -1, 0], [0.25, 1, -0.5]])
    expected = [[*policy({"gear": gear, "grid": grid}), 1] for gear in (1, 2, 3)] + [[0, 5, 0]]
    assert (
        np.array(output_of(tmp_path, "bare", main).split(), int).reshape(4, 3).tolist() == expected
    )


def test_the_self_test_keeps_no_case_that_is_near_a_tie():
    code = Builder()
    controller = controller_of(code, {"above": code.input(INPUTS + "x", ()) * 0.3 > 0.21})
    inputs = {INPUTS + "x": np.tile([0.7, 0.7 + 1e-8, 0.2, 0.9], 8)[:, None]}
    source = write_sources(export_of(controller, inputs), "made", self_test=True).source
    assert {*re.findall(r"\{(0\.\d+)f\}", source)} == {"0.2", "0.9"}


def test_without_a_compiler_the_remedy_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", "missing-cc -O2")
    with pytest.raises(sd.InputError, match='CC is "missing-cc -O2"'):
        printer.paths(tmp_path / "a.c")
    monkeypatch.delenv("CC")
    monkeypatch.setattr(compiling.importlib.util, "find_spec", lambda _: None)
    with pytest.raises(sd.InputError, match="pip install ziglang"):
        printer.paths(tmp_path / "a.c")


def test_nothing_is_written_if_the_compiler_fails(copy, monkeypatch):
    monkeypatch.setenv("CC", "cc --no-such-option")
    assert "could not compile" in simduct("export", copy, "--out", copy / "new.c", status=1)
    assert not [*copy.glob("new.*")]


@pytest.fixture(scope="module")
def motor(tmp_path_factory):
    """The demo's export with made-up weights, and what it says that it needs."""
    example = ROOT / "examples/motor.py"
    task = runpy.run_path(example)["task"]
    run = save_run(tmp_path_factory.mktemp("motor"), policy_for(task), task)
    options = "--target", f"{example}:problem", "--allow-changed-task", "--json"
    about = simduct("export", run, "--out", run / "motor.c", *options)
    return run / "motor.c", about["resources"]


@pytest.mark.slow
@needs.cortex_m
def test_the_demo_passes_its_self_test_on_a_cortex_m4_unless_a_weight_is_changed(motor, tmp_path):
    file, _ = motor
    done = in_qemu(file, "-O2", "-ffp-contract=fast")
    assert (done.returncode, "has passed" in done.stderr) == (0, True), done.stderr
    shutil.copy(file.with_suffix(".h"), tmp_path)
    (tmp_path / file.name).write_text(with_another_weight(file.read_text()))
    done = in_qemu(tmp_path / file.name)
    assert (1 <= done.returncode <= 32, "has failed" in done.stderr) == (True, True), done.stderr


@pytest.mark.slow
@needs.cortex_m
def test_the_resources_are_near_what_the_compiler_reports(motor, tmp_path):
    file, stated = motor

    def tool(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    tool(*CORTEX_M4, "-Os", "-DMOTOR_NO_SELF_TEST", "-fstack-usage", "-c", file)
    assert tool("arm-none-eabi-size", "motor.o").split()[7:9] == ["0", "0"]  # It has no variables.
    assert tool("arm-none-eabi-nm", "--undefined-only", "motor.o").split() == ["U", "tanhf"]
    tool(*CORTEX_M4, "-nostartfiles", "-Wl,--gc-sections,-e,motor_step", "motor.o", "-lm")
    flash = int(tool("arm-none-eabi-size", "a.out").split()[6])
    stack = max(int(line.split()[-2]) for line in (tmp_path / "motor.su").read_text().splitlines())
    assert stated["flash"] == pytest.approx(flash, rel=0.15)
    assert stack <= stated["stack"] <= stack + 100
    assert (stated["state"], stated["multiply_adds"]) == (4, 5 * 16 + 16 * 16 + 16)
    assert stated["library_calls"] == 32


@pytest.mark.slow
@needs.arduino
def test_an_avr_reads_each_kind_of_table_from_flash_and_gets_the_functions_it_lacks(tmp_path):
    code, random = Builder(), np.random.default_rng(0)
    x, kept = code.input(INPUTS + "x", ()), code.input(STATE + "kept", (5,))
    size = code.apply("absolute", x)
    outputs = {
        **{name: code.apply(name, x) for name in ("expm1", "rint")},
        "log1p": code.apply("log1p", size),
        "looked_up": code.lookup(random.normal(size=1000), code.search([-1, 0, 1, 2], x) * 240.0),
        "flag": code.lookup([True, False, False, True], size),
    }
    valid = code.apply("isfinite", x)
    outputs = {name: code.where(valid, each, False) for name, each in outputs.items()}
    controller = controller_of(code, outputs, {"kept": kept[[3, 0, 4, 1, 2]]})
    export = export_of(controller, random_inputs(controller), file=tmp_path / "made.c")
    for file, content in printer.contents(export).items():
        file.write_bytes(content)
    numbers = [0, 1e-9, -1e-5, 0.3, 0.5, -0.5, 1.5, 2.5, -3.5, 2.51, 40, -200]
    inputs = {INPUTS + "x": np.array(numbers)[:, None], **controller.initial_state(len(numbers))}
    expected = export_of(controller, inputs).cases.outputs
    open_chip = runpy.run_path(ROOT / "examples/firmware/avr/run.py")["Chip"]
    with contextlib.closing(open_chip(export.file)) as chip:
        found = np.array([chip.step({"x": each}, True) for each in numbers])
    for name in outputs:
        np.testing.assert_allclose(found[name], expected[OUTPUTS + name][:, 0], 5e-6, err_msg=name)
    assert chip.ram < 200
