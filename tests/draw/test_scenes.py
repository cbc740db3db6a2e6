import dataclasses
import math
import pickle
import re
import typing

import gymnasium
import needs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plants import EVERYTHING, SLIDER, SWING, python, slider_task

import simduct as sd
from simduct import draw
from simduct.core.catalogue import PROBLEMS
from simduct.draw.renderer import new_picture
from simduct.draw.shapes import Shape
from simduct.draw.stage import Stage

RED, GREEN, BLUE, WHITE = [255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]


def frame(*shapes, size=(200, 100)):
    """Of a world from -2 to 2 by -1 to 1."""
    scene = sd.Scene(lambda: shapes, x=(-2, 2), y=(-1, 1), size=size)
    (picture := new_picture(Stage(scene, {}, None, None, 30))).add(0, {})
    return picture.pixels()


def at(pixels, x, y):
    return pixels[int(50 - 50 * y), int(100 + 50 * x)].tolist()


def where(pixels, color):
    """The middle of all pixels of that colour, in the world."""
    rows, columns = np.nonzero((pixels == color).all(axis=2))
    return (columns.mean() - 99.5) / 50, (49.5 - rows.mean()) / 50


def drawn(function, mode="rgb_array", **changes):
    scene = function and sd.Scene(function, x=(-2, 2), y=(-1, 1), size=(200, 100))
    env = sd.make(slider_task(scene=scene, **changes), SLIDER, compile=False, render_mode=mode)
    env.reset(seed=0)
    return env


def plain(text):
    return re.sub("\x1b\\[[0-9;]*m", "", text)


@given(st.floats(-1.7, 1.7), st.floats(-0.7, 0.7))
def test_shapes_are_where_the_world_has_them(x, y):
    for shape in (
        draw.Circle((x, y), 0.2, color="red"),
        draw.Circle(complex(x, y), 0.2, color="#ff0000", outline=3),
        draw.Box((x, y), (0.4, 0.2), color=(255, 0, 0), angle=x),
        draw.Line([(x - 0.2, y - 0.1), (x + 0.2, y + 0.1)], color="red", width=5),
    ):
        pixels = frame(shape)
        assert (pixels.shape, pixels.dtype) == ((100, 200, 3), np.uint8)
        assert where(pixels, RED) == pytest.approx((x, y), abs=0.025)


def test_the_module_offers_its_shapes_and_nothing_else():
    assert dir(draw) == draw.__all__ == sorted(each.__name__ for each in typing.get_args(Shape))


def test_a_circle_stays_round_at_any_size():
    rows, columns = np.nonzero(
        frame(draw.Circle((0, 0), 0.5, color="red"), size=(200, 400))[..., 2] < 99
    )
    assert np.ptp(rows) == np.ptp(columns) == pytest.approx(50, abs=1)


def test_angles_turn_anticlockwise_and_arrows_point_to_their_end():
    pixels = frame(draw.Box((0, 0), (1.6, 0.1), color="red", angle=math.pi / 4))
    assert (at(pixels, 0.4, 0.4), at(pixels, 0.4, -0.4)) == (RED, WHITE)
    pixels = frame(draw.Arrow((-1, 0), (1, 0), color="red", width=4))
    assert (at(pixels, 0.72, 0.08), at(pixels, -0.72, 0.08)) == (RED, WHITE)


def test_a_distant_corner_bends_nothing():
    pixels = frame(draw.Line([(-1e6, -1e5), (1e6, 1e5)], color="red", width=3))
    assert at(pixels, 1.5, 0.15) == at(pixels, -1.5, -0.15) == RED
    pixels = frame(draw.Polygon([(1e6, 1e5), (-1e6, -1e5), (1e6, -1e7)], color="red"))
    assert [at(pixels, x, y) for x, y in ((1.5, 0.1), (1.5, 0.2), (-1.5, -0.9))] == [
        RED,
        WHITE,
        RED,
    ]


def test_an_image_has_its_first_row_at_the_top():
    pixels = frame(draw.Image(np.uint8([[RED, GREEN], [BLUE, BLUE]]), x=(0, 2), y=(-1, 1)))
    assert [at(pixels, 0.5, 0.5), at(pixels, 1.5, 0.5), at(pixels, 1, -0.5)] == [RED, GREEN, BLUE]


def test_layers_decide_what_is_on_top_and_colours_can_be_clear():
    pixels = frame(
        draw.Circle((0, 0), 0.2, color="red", layer="overlay"),
        draw.Circle((0, 0), 0.4, color="#00ff00"),
        draw.Circle((0, 0), 0.6, color="blue", layer="background"),
        draw.Circle((1.5, 0), 0.2, color="#00000080"),
    )
    assert [at(pixels, x, 0) for x in (0, 0.3, 0.5, 0.7)] == [RED, GREEN, BLUE, WHITE]
    assert at(pixels, 1.5, 0) == pytest.approx([127] * 3, abs=1)


def test_a_heat_map_has_its_first_row_at_the_bottom():
    pixels = frame(draw.HeatMap([[0, 1], [np.nan, 0.5]], x=(0, 2), y=(-1, 1), colormap="brg"))
    assert [at(pixels, 0.5, -0.5), at(pixels, 1.5, -0.5)] == [BLUE, GREEN]
    assert at(pixels, 1.5, 0.5) == pytest.approx(RED, abs=2)
    assert at(pixels, 0.5, 0.5) == at(pixels, -0.5, -0.5) == WHITE


@pytest.mark.parametrize("far", [math.nan, math.inf, 1e300])
def test_a_diverged_shape_is_left_out(far):
    shapes = draw.Circle((far, 0), 0.1), draw.Box((0, far), (1, 1)), draw.Text((far, far), "x")
    assert (frame(*shapes) == 255).all()


def test_a_trail_holds_the_steps_that_were_not_rendered_until_a_reset():
    env = drawn(lambda position: [draw.Trail((position, 0), color="red", width=5)])
    for _ in range(3):
        env.step([0.5])
    assert [at(env.render(), x, 0) for x in (-0.2, 0.2, 1.4, 1.7)] == [WHITE, RED, RED, WHITE]
    env.reset()
    assert at(env.render(), 0.2, 0) == WHITE


def test_a_scene_reads_the_units_of_the_task():
    seen = []
    env = drawn(
        lambda position, time: seen.append((position, time)) or [],
        observations={"position": sd.Signal("cm")},
    )
    env.step([1])
    env.render()
    assert seen == [(100, 0.5)]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda positon: [], 'reads "positon", which nothing provides. Did you mean "position"'),
        (lambda: ["circle"], "none of simduct.draw's shapes"),
        (lambda: [draw.Circle((0, 0), 1, color="tomatoe")], 'Did you mean "tomato"'),
        (lambda: [draw.Circle((0, 0), 1, color=(0.5, 0.5, 1.0))], "numbers from 0 to 255"),
        (lambda: [draw.Circle((0, 0, 0), 1)], "cannot be drawn"),
        (lambda: [draw.Circle((0, 0), 1, layer="top")], 'no layer "top"'),
        (lambda: iter(lambda: draw.Grid(1), None), "limit of 100,000 shapes"),
    ],
)
def test_a_bad_scene_is_explained(function, message):
    with pytest.raises(sd.InputError, match=message):
        drawn(function).render()


def test_a_task_without_a_scene_gets_an_oscilloscope():
    env, pixels = drawn(None, "ansi"), drawn(None)
    before = pixels.render()
    for each in (env, pixels):
        each.step([1])
    assert re.search(r"position 1 m\n.* speed 2 m/s \(-2 to 2\)", plain(env.render()))
    assert (pixels.render() != before).any()


def test_a_scene_in_a_terminal_keeps_its_axes_and_its_text_harmless():
    shapes = draw.Box((-1, 0.5), (2, 1), color="red"), draw.Text((1, -0.5), "电机\x1b[2J")
    lines = drawn(lambda: shapes, "ansi").render().splitlines()
    assert lines[1].startswith("\x1b[38;2;255;0;0m")
    assert "255;0;0" not in lines[-1]
    assert "电机 [2J" in plain(lines[len(lines) * 3 // 4 - 1] + lines[len(lines) * 3 // 4])


@needs.chinese
def test_chinese_labels_are_no_empty_boxes():
    one, other = (frame(draw.Text((0, 0), text, size=40)) for text in ("电机", "速度"))
    assert (one != other).any()


def test_a_missing_font_is_named(monkeypatch):
    monkeypatch.setattr("pygame.font.get_fonts", list)
    with pytest.raises(sd.InputError, match="fonts-noto-cjk"):
        frame(draw.Text((0, 0), "转矩"))


def test_text_survives_the_closing_of_an_environment_of_gymnasium():
    before = frame(draw.Text((0, 0), "ab"), draw.Text((1, 0), "c"))
    (env := gymnasium.make("CartPole-v1", render_mode="rgb_array")).reset()
    env.render()
    env.close()
    assert (frame(draw.Text((0, 0), "ba"), draw.Text((1, 0), "c")) != before).any()


def test_rendering_changes_no_trajectory():
    envs = [
        sd.make_vec(EVERYTHING, SWING, 3, compile=False, render_mode=mode)
        for mode in (None, "rgb_array", "ansi")
    ]
    envs[0].action_space.seed(0)
    for each in envs:
        each.reset(seed=0)
    for _ in range(15):
        actions = envs[0].action_space.sample()
        unseen, *seen = (each.step(actions)[:4] for each in envs)
        np.testing.assert_equal(seen, [unseen] * 2)
        assert [len(each.render()) for each in envs[1:]] == [3, 3]


def test_each_instance_of_a_batch_is_drawn_as_it_is_alone():
    task = slider_task(
        scene=sd.Scene(lambda position: [draw.Circle((position, 0), 0.2)], x=(-2, 2), y=(-1, 1)),
        start={"position": sd.Uniform(-1, 1, "m")},
    )
    envs = sd.make_vec(task, SLIDER, 70, compile=False, render_mode="rgb_array")
    envs.reset(seed=0)
    frames = envs.render()
    for index in (1, 69):
        (env := sd.make(task, SLIDER, compile=False, render_mode="rgb_array")).reset(seed=index)
        assert (env.render() == frames[index]).all()


def test_a_copy_draws_the_same():
    env = gymnasium.make("simduct/CartPole-v0", render_mode="rgb_array", compile=False)
    env.reset(seed=0)
    assert (pickle.loads(pickle.dumps(env)).render() == env.render()).all()


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_task_of_the_catalogue_has_a_scene_that_moves(name):
    assert PROBLEMS[name].task.scene
    env = gymnasium.make(name, render_mode="rgb_array", compile=False)
    env.reset(seed=0)
    first = env.render()
    env.action_space.seed(0)
    env.step(env.action_space.sample())
    assert (env.render() != first).any()
    env.close()


def test_a_scene_draws_an_environment_of_gymnasium():
    scene = sd.Scene(
        lambda place: [draw.Circle((place, 0), 0.1, color="red")], x=(-2, 2), y=(-1, 1)
    )
    scene = dataclasses.replace(scene, size=(200, 100))
    env = sd.with_scene(
        gymnasium.make("MountainCar-v0"), scene, signals={"place": lambda state: state[0]}
    )
    env.reset(seed=0)
    observation = env.step(2)[0]
    assert where(env.render(), RED) == pytest.approx((observation[0], 0), abs=0.025)
    with pytest.raises(sd.InputError, match='reads "place", which nothing provides'):
        sd.with_scene(gymnasium.make("MountainCar-v0"), scene).reset()


def test_only_a_window_needs_a_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    make = "import simduct; simduct.make('simduct/CartPole-v0', compile=False, render_mode='human')"
    assert "no display to open a window on" in python("-c", f"{make}.reset()").stderr
