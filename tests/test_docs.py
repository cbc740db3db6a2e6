import ast
import re
import shlex

import pytest
import typer
from plants import ROOT, python, simduct

import simduct as sd
from simduct_command import MODULES, app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def path_of(page):
    return page.relative_to(ROOT).as_posix()


BLOCKS = {path_of(p): re.findall(r"(?s)```(python|sh)\n(.*?)```", p.read_text()) for p in PAGES}


def run(command, folder):
    program, *arguments = shlex.split(command)
    done = python(*["-m", "simduct"] * (program == "simduct"), *arguments, cwd=folder)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, blocks in BLOCKS.items() if blocks])
def test_the_code_runs(name, tmp_path, monkeypatch):
    """A block that begins with a file's name is part of that file, and the others of one script."""
    if name == "docs/reference/runs.md":
        short = "--steps", 1, "--episodes", 1
        simduct("train", "simduct/Pendulum-v0", "--out", tmp_path / "runs/pendulum", *short)
    if name in ("docs/reference/deployment.md", "docs/reference/onnx.md"):
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
        out, short = tmp_path / "runs/speed", ("--steps", 1, "--episodes", 1, "--validations", 1)
        simduct("train", "simduct/MotorSpeed-v0", "--out", out, *short)
    if name == "docs/reference/onnx.md":
        simduct("export", out, "--out", tmp_path / "speed.onnx")
        simduct("export", out, "--out", tmp_path / "whole.onnx", "--whole")
    if name == "docs/reference/deployment.md":
        simduct("record", out, "--dataset", "motor/rough-v0", "--episodes", 20, "--noise", 0.3)
    for language, text in BLOCKS[name]:
        if language == "sh":
            for command in text.splitlines():
                run(command, tmp_path)
        else:
            named = re.match(r"# (\w+\.py)\n", text)
            with (tmp_path / (named[1] if named else "page.py")).open("a") as file:
                file.write(text)
    if (tmp_path / "page.py").exists():
        run("python page.py", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=path_of)
def test_each_command_that_is_shown_parses(page):
    group = typer.main.get_command(app)
    for line in re.findall(
        r"(?m)^(?: {4})?(?:\w+=\S+ )?simduct ([a-z]+(?: .*)?)$",
        page.read_text().replace("\\\n", ""),
    ):
        if line.split()[0] in MODULES and " [--" not in line:  # That is a synopsis.
            name, command, rest = group.resolve_command(
                typer.Context(group), shlex.split(line, comments=True)
            )
            command.make_context(name, rest)


def test_troubleshooting_quotes_real_messages():
    trees = (ast.parse(file.read_text()) for file in (ROOT / "src").rglob("*.py"))
    texts = [n.value for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant)]
    quotes = re.findall(
        r"(?m)^\| `([^`:]+)` \|", (ROOT / "docs/reference/troubleshooting.md").read_text()
    )
    assert len(quotes) > 10
    source = str(texts)
    assert [quote for quote in quotes if quote not in source] == []


def test_the_api_page_lists_what_is_exported():
    cells = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs/reference/api.md").read_text())
    live = [f"live.{name}" for name in sd.live.__all__]
    commands = [f"simduct {name}" for name in MODULES]
    assert sorted(re.findall("`(.*?)`", "".join(cells))) == sorted([*sd.__all__, *commands, *live])


@pytest.mark.parametrize("page", PAGES, ids=path_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]+)#?(.*?)\)", page.read_text()):
        assert (page.parent / path).exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / path).read_text())
            words = (re.sub(r"[^\w -]", "", heading.lower()) for heading in headings)
            assert anchor in [each.replace(" ", "-") for each in words]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (
            "import simduct",
            "numba pint torch pygame mujoco ray simduct.envs simduct.kernel simduct.live",
        ),
        (
            "from simduct.core.units.conversion import *; conversion('', si_unit('', 's'), 's')",
            "pint",
        ),
        ("from simduct import *", "numba pint torch pygame mujoco ray"),
        ("from simduct_command import app; app(['--help'], standalone_mode=False)", "numpy rich"),
    ],
)
def test_starting_loads_nothing_heavy(code, unwanted):
    done = python("-c", f"{code}; import sys; print(*sys.modules)")
    assert done.returncode == 0, done.stderr
    assert not set(unwanted.split()) & set(done.stdout.splitlines()[-1].split())
