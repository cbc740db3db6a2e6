import re

import pytest
from plants import ROOT, python, simduct

import simduct as sd
from simduct_command import MODULES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {page.name: re.findall(r"(?s)```python\n(.*?)```", page.read_text()) for page in PAGES}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, blocks in BLOCKS.items() if blocks])
def test_the_code_runs(name, tmp_path, monkeypatch):
    if name == "runs.md":
        short = "--steps", 1, "--episodes", 1
        simduct("train", "simduct/Pendulum-v0", "--out", tmp_path / "runs/pendulum", *short)
    if name == "deployment.md":
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
        run, short = tmp_path / "runs/motor", ("--steps", 1, "--episodes", 1, "--validations", 1)
        simduct("train", "simduct/MotorSpeed-v0", "--out", run, *short)
        simduct("export", run, "--out", tmp_path / "motor.onnx")
        simduct("record", run, "--dataset", "motor/rough-v0", "--episodes", 20, "--noise", 0.3)
    (tmp_path / "page.py").write_text("\n".join(BLOCKS[name]))
    done = python("page.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_api_page_lists_what_is_exported():
    cells = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs/api.md").read_text())
    live = [f"live.{name}" for name in sd.live.__all__]
    commands = [f"simduct {name}" for name in MODULES]
    assert sorted(re.findall("`(.*?)`", "".join(cells))) == sorted([*sd.__all__, *commands, *live])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]+)#?(.*?)\)", page.read_text()):
        assert (page.parent / path).exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / path).read_text())
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_importing_loads_nothing_heavy():
    done = python(
        "-c", "import simduct, sys; print(*{'numba', 'pint', 'torch', 'pygame'} & set(sys.modules))"
    )
    assert (done.returncode, done.stdout.strip()) == (0, "")
