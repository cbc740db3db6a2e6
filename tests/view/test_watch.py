import contextlib
import io
import os
import re
import subprocess
import sys
import time
import tracemalloc

import gymnasium
import needs
import numpy as np
import pytest
from PIL import Image, ImageSequence
from plants import simduct

from simduct.learn.seeds import evaluation_seed
from simduct.view.values import Axis, ValueMap
from simduct.view.video import write_gif, write_video

DOT = """
import simduct as sd

model = sd.Equations(lambda speed: speed, states={"position": "m"}, inputs={"speed": "m/s"})
task = sd.Task(
    period=0.05,
    horizon=HORIZON,
    actions={"speed": sd.Signal("m/s", -1, 1, safe=0)},
    observations={"position": sd.Signal("m", -2, 2), "speed": sd.Signal("m/s", -1, 1)},
    rewards={"right": lambda speed: speed},
    scene=sd.Scene(
        lambda position: [sd.draw.Circle((position, 0), 0.1, color="red")],
        x=(-2, 2), y=(-1, 1), size=(200, 100),
    ),
)
problem = sd.Problem(task, model, scripted=lambda: 1.0)
"""
WINDOW = "search", "--onlyvisible", "--class", "^watched$"


def save(folder, horizon):
    (folder / "dot.py").write_text(DOT.replace("HORIZON", str(horizon)))
    return folder / "dot.py"


@pytest.fixture
def dot(tmp_path):
    return save(tmp_path, 20)


def frames_in(file):
    with Image.open(file) as film:
        return [np.array(each.convert("RGB")) for each in ImageSequence.Iterator(film)]


def places(frames):
    """Of the red dot, in metres."""
    columns = (np.nonzero((f[..., 0] > 200) & (f[..., 1] < 60))[1] for f in frames)
    return [(each.mean() - 99.5) / 50 for each in columns]


@pytest.mark.slow
def test_a_gif_holds_every_nth_step_and_the_last(dot, tmp_path):
    film = "--out", tmp_path / "dot.gif", "--panels", "none"
    assert simduct("watch", dot, *film, "--every", 8, "--json")["frames"] == 4
    assert places(frames_in(tmp_path / "dot.gif")) == pytest.approx([0, 0.4, 0.8, 1], abs=0.02)
    assert "--overwrite" in simduct("watch", dot, *film, status=2)


@needs.ffmpeg
def test_an_mp4_plays_in_ffmpeg(dot, tmp_path):
    simduct("watch", dot, "--out", tmp_path / "-a b.mp4", "--panels", "none", "--every", 5)
    command = ["ffmpeg", "-i", tmp_path / "-a b.mp4", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    raw = subprocess.run(command, capture_output=True, check=True).stdout
    frames = np.frombuffer(raw, np.uint8).reshape(-1, 124, 200, 3)
    assert places(frames) == pytest.approx([0, 0.25, 0.5, 0.75, 1], abs=0.03)


def test_a_gif_of_few_colours_comes_back_exactly():
    random = np.random.default_rng(0)
    colors = random.integers(0, 256, (200, 3), np.uint8)
    frames = [colors[random.integers(0, 200, (30, 40))]]
    for top, left in random.integers(0, 30, (6, 2)):
        frames.append(frames[-1].copy())
        frames[-1][top : top + 9 : 2, left : left + 9] = colors[top]
    write_gif(stream := io.BytesIO(), [*frames, frames[-1]], 10)
    np.testing.assert_equal(frames_in(stream), [*frames, frames[-1]])


@pytest.mark.parametrize(("colors", "error"), [(600, 15), (6400, 60)])
def test_a_gif_of_many_colours_comes_back_nearly(colors, error):
    random, frame = np.random.default_rng(0), np.full((100, 80, 3), 255, np.uint8)
    shades = np.linspace([0, 60, 120], [250, 250, 250], colors)
    frame.reshape(-1, 3)[:colors] = (shades + random.normal(0, colors / 300, (colors, 3))).clip(
        0, 255
    )
    write_gif(stream := io.BytesIO(), [frame], 10)
    (back,) = frames_in(stream)
    assert np.abs(back.astype(int) - frame).max() <= error
    assert np.abs(back.astype(int) - frame).mean() <= error / 10


def test_a_gif_rests_on_its_last_frame():
    write_gif(stream := io.BytesIO(), [np.full((4, 4, 3), k, np.uint8) for k in range(3)], 10)
    frames = ImageSequence.Iterator(Image.open(stream))
    assert [each.info["duration"] for each in frames] == [100, 100, 1000]


def test_a_film_is_streamed_and_a_failed_one_leaves_no_file(tmp_path):
    def frames():
        yield from (np.full((100, 100, 3), k % 256, np.uint8) for k in range(300))
        raise KeyboardInterrupt

    tracemalloc.start()
    with pytest.raises(KeyboardInterrupt):
        write_video(tmp_path / "long.gif", frames(), 30)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * 30_000
    assert not list(tmp_path.iterdir())


def test_tiles_and_panels_lie_side_by_side(dot, tmp_path):
    simduct("watch", dot, "--out", tmp_path / "a.gif", "--tiles", 4, "--steps", 1)
    assert frames_in(tmp_path / "a.gif")[0].shape == (364, 2 * 150 + 1 + 2 * 331, 3)


def test_the_value_map_takes_the_observations_that_move_it():
    axes = [Axis(name, "m", (-1, 1), (0, 10), [k]) for k, name in enumerate("abc")]
    heat, *_ = ValueMap(lambda rows: rows @ [1, 0, 10], axes, (), [0, 1, 2]).shapes(
        np.zeros(3), (300, 200)
    )
    assert heat.values[[0, 0, -1], [0, -1, 0]] == pytest.approx([-10.725, -8.775, 8.775])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "a.avi"], ".gif or .mp4"),
        (["--panels", "signal"], 'Did you mean "signals"'),
        (["--panels", "value"], "needs a trained policy"),
        (["--tiles", 65], "64"),
    ],
)
def test_bad_options_are_explained(dot, options, message):
    assert message in simduct("watch", dot, *options, status=2)


def test_an_environment_of_gymnasium_draws_itself(tmp_path):
    options = "--panels", "none", "--steps", 2, "--workers", 1
    simduct("watch", "MountainCar-v0", "--out", tmp_path / "car.gif", *options)
    env = gymnasium.make("MountainCar-v0", render_mode="rgb_array")
    env.reset(seed=evaluation_seed(0))
    assert np.abs(frames_in(tmp_path / "car.gif")[0][:400].astype(int) - env.render()).mean() < 0.01


@pytest.mark.slow
def test_a_run_shows_its_value_map(dot, tmp_path):
    simduct("train", dot, "--out", tmp_path / "run", "--steps", 1, "--episodes", 1)
    film = "--out", tmp_path / "a.gif", "--steps", 1, "--panels", "value"
    simduct("watch", tmp_path / "run", *film, "--axes", "speed,position")
    viridis = np.abs(frames_in(tmp_path / "a.gif")[0].astype(int) - [253, 231, 37]).sum(axis=2)
    assert viridis.min() < 30
    assert "speed" in simduct("watch", tmp_path / "run", "--axes", "sped,position", status=2)


def test_an_incident_can_be_watched(tmp_path):
    env = gymnasium.make("simduct/CartPole-v0", compile=False)
    env.reset(seed=0, options={"pole_mass": -1})
    steps = next(k for k in range(1, 99) if "fault" in env.step(1)[4])
    answer = simduct("watch", env.unwrapped.incidents[0], "--out", tmp_path / "a.gif", "--json")
    assert answer["frames"] == steps + 1


@contextlib.contextmanager
def on_a_screen(*arguments):
    """Runs Python under Xvfb. Gives a function that calls xdotool, and the process."""
    with contextlib.ExitStack() as stack:

        def start(command, **options):
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        def xdotool(*words):
            command = ["xdotool", *words]
            return subprocess.run(command, env=variables, capture_output=True, text=True).stdout

        server = start(["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"])
        variables = os.environ | {"DISPLAY": f":{int(server.stdout.readline())}"}
        variables["SDL_VIDEO_X11_WMCLASS"] = "watched"
        yield xdotool, start([sys.executable, *map(str, arguments)], env=variables)


def wait_for_title(xdotool, pattern):
    until = time.monotonic() + 90
    while time.monotonic() < until:
        if found := re.search(pattern, title := xdotool(*WINDOW, "getwindowname")):
            return found
        time.sleep(0.05)
    pytest.fail(f"The title stayed {title!r}.")


@needs.screen
@pytest.mark.slow
def test_the_window_pauses_steps_drives_and_resets(tmp_path):
    command = "-m", "simduct", "watch", save(tmp_path, None), "--policy", "idle"
    with on_a_screen(*command) as (xdotool, process):
        wait_for_title(xdotool, r"step [1-9].* return 0$")
        xdotool(*WINDOW, "windowfocus", "--sync")
        xdotool("key", "space")
        step = int(wait_for_title(xdotool, r"step (\d+) .*paused")[1])
        xdotool("key", "t", "n")
        wait_for_title(xdotool, rf"step {step + 1} .* return 0 +paused")
        xdotool("key", "r")
        wait_for_title(xdotool, "step 0 .*paused")
        xdotool("keydown", "Left", "key", "n", "n", "n")
        wait_for_title(xdotool, "step 3 .* return -3 +paused")
        xdotool("keyup", "Left", "keydown", "Right", "key", "space")
        wait_for_title(xdotool, r"return [1-9]\d*$")
        xdotool("keyup", "Right", "key", "q")
        assert process.wait(30) == 0


@needs.screen
@pytest.mark.slow
def test_the_human_mode_shows_each_step(dot):
    script = (
        f"import runpy, simduct; problem = runpy.run_path({str(dot)!r})['problem']\n"
        "env = simduct.make(problem, compile=False, render_mode='human'); env.reset()\n"
        "env.step([1]); print(env.render(), flush=True); import time; time.sleep(90)"
    )
    with on_a_screen("-c", script) as (xdotool, process):
        assert process.stdout.readline() == "None\n"
        assert "200x100" in xdotool(*WINDOW, "getwindowgeometry")
