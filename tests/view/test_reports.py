"""Each report is opened in Chromium, inside a page whose script tells what it has become."""

import base64
import html
import json
import os
import re
import subprocess

import needs
import pytest
from plants import simduct

import simduct as sd
from simduct.cli.reporting import report_file
from simduct.draw.stage import Stage
from simduct.targets.finding import find_target
from simduct.view.episode import animation
from simduct.view.snapshots import StepSnapshot

NAME = "<b>转速<img src=x onerror=alert(1)> $x^$ {{7*7}}"
PLANT = f"""
import dataclasses
import simduct as sd

model = sd.Equations(
    lambda position, speed, drag: speed - drag * position,
    states={{"position": "m"}}, inputs={{"speed": "m/s"}}, parameters={{"drag": "1 / s"}},
)
task = sd.Task(
    period=0.1,
    horizon=20,
    actions={{"speed": sd.Signal("m/s", -1, 1)}},
    observations={{"position": sd.Signal("cm", -200, 200)}},
    start={{"position": sd.Uniform(-1, 1, "m")}},
    rewards={{{NAME!r}: lambda position: 1 - abs(position) / 100}},
)
models = {{"fine": model, "coarse": dataclasses.replace(model, method="euler")}}
problem = sd.Problem(task, models, scripted=lambda position: -position / 100)
"""
FRAME = """<iframe src="{page}" width="1200" onload="
    const page = this.contentDocument;
    document.body.textContent = JSON.stringify({{
        text: page.body.innerText,
        headings: [...page.querySelectorAll('h2')].map(each => each.textContent),
        images: [...page.images].map(each => [each.className, each.naturalWidth]),
        foreign: page.querySelectorAll('b, script, link, [onerror], [src]:not([src^=data])').length,
    }})"></iframe>"""
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    (file := tmp_path_factory.mktemp("reports") / "<b>plant.py").write_text(PLANT, "utf-8")
    return file


def opened(answer, folder):
    (folder / "frame.html").write_text(FRAME.format(page=answer["report"].replace("<", "%3C")))
    command = ["chromium", *FLAGS.split(), *["--no-sandbox"] * (os.getuid() == 0)]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / 'profile'}"]
    dom = subprocess.run([*command, folder / "frame.html"], capture_output=True, timeout=120).stdout
    page = json.loads(html.unescape(re.search("<body>(.*)</body>", dom.decode(), re.S)[1]))
    assert page["foreign"] == 0
    assert all(width > 0 for _, width in page["images"])
    assert {kind for kind, _ in page["images"]} == {"chart", "animation"}
    return page


@needs.chromium
@pytest.mark.slow
class TestInChromium:
    def test_train(self, plant, tmp_path):
        short = "--steps", 20_000, "--episodes", 5, "--json"
        answer = simduct("train", plant, "--out", tmp_path / "run", *short, report=True)
        page = opened(answer, tmp_path)
        assert {"Learning", "Signals", "Reward terms", "Faults", "Settings"} < {*page["headings"]}
        assert NAME in page["text"]
        assert f"{answer['mean_return']:.2f}" in page["text"]
        charts = re.findall(r'svg\+xml;base64,(.*?)"', (tmp_path / "run/report.html").read_text())
        texts = html.unescape("".join(base64.b64decode(each).decode() for each in charts))
        assert all(f">{label}</text>" in texts for label in (NAME, "cm", "m/s", "time (s)"))

    def test_check(self, plant, tmp_path):
        page = opened(simduct("check", plant, "--effort", 0.1, "--json", report=True), tmp_path)
        assert "Errors: 0." in page["text"]
        assert NAME in page["text"]

    def test_compare(self, plant, tmp_path):
        options = "--episodes", 2, "--tolerance", 1, "--json"
        page = opened(simduct("compare", plant, "fine", "coarse", *options, report=True), tmp_path)
        assert {"That episode on fine", "That episode on coarse"} < {*page["headings"]}

    def test_fit(self, plant, tmp_path):
        options = "--out", tmp_path / "fit", "--steps", 2000, "--json"
        page = opened(simduct("fit", plant, *options, report=True), tmp_path)
        assert {"A held-out rollout", "Region"} < {*page["headings"]}

    def test_replay(self, plant, tmp_path):
        env = sd.make(find_target(str(plant)).problem, compile=False)
        env.reset(seed=0, options={"drag": -1e15})
        assert any("fault" in env.step([0])[4] for _ in range(19))
        answer = simduct("replay", env.incidents[0], "--target", plant, "--json", report=True)
        assert "What led to it" in opened(answer, tmp_path)["headings"]


@pytest.mark.slow
def test_a_report_that_cannot_be_written_costs_no_result(plant):
    options = "--episodes", 1, "--report", plant / "report.html", "--json"
    answer = simduct("compare", plant, "fine", "fine", *options, report=True)
    assert (answer["agree"], answer["report"]) == (True, None)


def test_a_name_cannot_leave_the_folder_of_reports():
    file = report_file("check", "../../a b.py:c")
    assert (str(file.parent), file.name) == (os.environ["SIMDUCT_REPORT_DIR"], "check-a-b-c.html")


@pytest.mark.parametrize(("ending", "steps"), [("truncated", "0 to 120"), ("crash", "180 to 300")])
def test_a_long_episode_in_real_time_is_cut_and_not_thinned(ending, steps):
    scene = sd.Scene(lambda: [sd.draw.Grid(1)], x=(0, 1), y=(0, 1), size=(20, 20))
    shots = [StepSnapshot(step, {}, ending=ending * (step == 300)) for step in range(301)]
    _, caption = animation(Stage(scene, {}, 0.05, 300, 20), shots)
    assert caption == f"It shows steps {steps} of 300."
