"""A student's first maze, with the usual slips."""

import textwrap

import pytest
from plants import python, simduct

import simduct as sd

MAZE = """
    import simduct as sd

    PLAN, MOVES = ["..#", "..."], {{0: -1, 1: 1}}

    def walk(place, move):
        {body}

    model = sd.Equations(walk, states={{"place": ""}}, inputs={{"move": ""}}, method="discrete")
    task = sd.Task(
        period=1,
        horizon=9,
        actions={{"move": sd.Signal("", levels=[0, 1])}},
        observations={{"place": sd.Signal("", -9, 9)}},
        rewards=[lambda place: place],
    )
    problem = sd.Problem(task, model, scripted=lambda: 1, {options})
"""


@pytest.fixture
def maze(tmp_path):
    def write(body, options=""):
        (file := tmp_path / "maze.py").write_text(
            textwrap.dedent(MAZE).format(body=body, options=options)
        )
        return file

    return write


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        ("return place + (PLAN[move] == '.')", "index with int(...)"),
        ("return place + MOVES[int(move)]", '"MOVES" is a dictionary'),
    ],
)
def test_what_cannot_be_compiled_gets_its_remedy(maze, body, remedy):
    assert remedy in simduct("eval", maze(body), "--json", status=2)["error"]


def test_a_problem_can_ask_the_commands_for_plain_python(maze):
    file = maze("return place + MOVES[int(move)]", "compile=False")
    assert simduct("eval", file, "--json")["scripted_return"] == sum(range(10))


@pytest.mark.slow
def test_check_shows_the_line_at_which_compiled_code_raised(maze):
    file = maze("return place + len(PLAN[int(place)])")
    found = simduct("check", file, "--effort", 0.05, "--json", status=1)["findings"]
    (crash,) = (each["evidence"] for each in found if each["code"] == "crash")
    assert "line 7, in walk" in crash
    assert "IndexError" in crash
    assert crash.count("File") == 1


def test_an_exception_in_a_scene_shows_only_the_users_frames(maze, tmp_path):
    file = maze("return place + move", "compile=False")
    scene = "scene=sd.Scene(lambda place: PLAN[7], x=(0, 1), y=(0, 1)), period=1"
    file.write_text(file.read_text().replace("period=1", scene))
    said = simduct("watch", file, "--out", tmp_path / "maze.gif", status=1)
    assert "IndexError" in said
    assert said.count("File") == said.count("maze.py") == 1


def test_a_file_that_the_target_leaves_open_is_flushed(maze, tmp_path):
    file = maze("return place + trace.write('.')", "compile=False")
    file.write_text(file.read_text() + "trace = open('trace.txt', 'w')")
    assert python("-m", "simduct", "eval", file, "--episodes", 1, cwd=tmp_path).returncode == 0
    assert len((tmp_path / "trace.txt").read_text()) >= 9


def test_a_shape_takes_its_color_by_position():
    assert sd.draw.Circle((0, 0), 1, "red").color == "red"
