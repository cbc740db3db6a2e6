"""Checks of rendering."""

import functools
import math
import re
import time
from collections.abc import Iterator
from contextlib import closing

from simduct.check.exam.contract import FlawError, digest
from simduct.check.exam.subject import first_difference
from simduct.check.exam.survey import RANDOM, Survey
from simduct.check.exam.witness import Seen
from simduct.draw.shapes import Pixels
from simduct.envs.rendering.foreign import open_rendering
from simduct.view.episode import MOST_FRAMES
from simduct.workers.instances import Factory

CODES = ("render-effect", "blank-frames", "frozen-frames")

_MODES = ("rgb_array", "ansi")
_SECONDS = 1.5
_FEWEST, _ENOUGH = 4, 60  # Frames.
_LACKING = re.compile(
    r"pip install|ModuleNotFound|ImportError|Open ?GL|\b(EGL|GLX|GLFW|OSMesa|gladLoadGL|DISPLAY)"
    r"|video device|No installed font",
    re.IGNORECASE,
)


def check_frames(survey: Survey, factory: Factory, repeats: bool) -> dict[int, Pixels]:
    """Returns some frames of the first episode, by step, if the environment draws itself."""
    ledger, kept = survey.ledger, dict[int, Pixels]()
    if not set(_MODES) & set(survey.facts.metadata.get("render_modes") or ()):
        ledger.skip(CODES, 'it has no render mode "rgb_array" or "ansi"')
        return kept
    if not repeats:
        ledger.skip(CODES[:1], "it does not repeat its episodes")
    drawn: list[tuple[bytes, bool, bytes]] = []
    trials, subject = [t for t in survey.of(RANDOM) if t.seeded], survey.subject
    until = time.perf_counter() + _SECONDS * survey.effort

    def rendered(steps: Iterator[Seen], every: int) -> Iterator[Seen]:
        for step, seen in enumerate(steps):
            wanted = bool(every) and step % every == 0
            mark, blank, frame = subject.ask("draw", 1, wanted, slow=not drawn)
            observed = seen.outcome if seen.observation is None else digest(seen.observation)
            drawn.append((mark, blank, observed))
            if frame is not None:
                kept[step] = frame
            yield seen
            if time.perf_counter() > until and len(drawn) >= _FEWEST:
                return

    with survey.guarded("rendering", survey.seed, *CODES), closing(subject):
        try:
            facts = subject.open(1, functools.partial(open_rendering, factory, _MODES))
            if facts.render_mode not in _MODES:
                ledger.skip(CODES, "its render_mode cannot be set")
                return kept
            for trial in trials:
                own = trial is trials[0] and not survey.simulated
                every = math.ceil(len(trial) / MOST_FRAMES) if own else 0
                steps = list(rendered(subject.repeat(trial, 1), every))
                if repeats and (found := first_difference(trial, iter(steps))):
                    evidence = (
                        f"With render() after each step, at {trial.moment(found[0])}, {found[1]}."
                    )
                    ledger.add("render-effect", evidence, trial.seed)
                if len(drawn) >= _ENOUGH * survey.effort or time.perf_counter() > until:
                    break
        except FlawError as flaw:
            if drawn or not _LACKING.search(cause := flaw.args[1]):
                raise
            lines = [each for each in cause.splitlines() if _LACKING.search(each)]
            line = min(reversed(lines), key=lambda each: each.startswith(" "))  # Not quoted source.
            ledger.skip(CODES, f"it cannot render here: {line.split('Error: ', 1)[-1].strip()}")
            return kept
        marks, blanks, observations = zip(*drawn, strict=True)
        if all(blanks):
            ledger.add("blank-frames", f"All {len(drawn):,} frames are of one color.", survey.seed)
        elif len(set(marks)) == 1 and len(set(observations)) > 1:
            evidence = f"All {len(drawn):,} frames are the same, though the observation changes."
            ledger.add("frozen-frames", evidence, survey.seed)
    return kept
