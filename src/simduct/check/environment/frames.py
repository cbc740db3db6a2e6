"""Checks that rendering shows something, follows the state, and does not change the episode."""

import functools
import math
import re
from collections.abc import Iterator
from contextlib import closing

from simduct.check.environment.context import RANDOM, CheckContext
from simduct.check.environment.contract import FlawError, digest
from simduct.check.environment.probe_client import first_difference
from simduct.check.environment.probe_env import StepRecord
from simduct.draw.shapes import Pixels
from simduct.envs.rendering.foreign import open_rendering
from simduct.view.episode import MOST_FRAMES

CODES = ("render-effect", "blank-frames", "frozen-frames")

_MODES = ("rgb_array", "ansi")
_SECONDS = 1.5
_FEWEST, _ENOUGH = 4, 60  # Frames.
_LACKING = re.compile(
    r"pip install|ModuleNotFound|ImportError|Open ?GL|\b(EGL|GLX|GLFW|OSMesa|gladLoadGL|DISPLAY)"
    r"|video device|No installed font",
    re.IGNORECASE,
)


def check_frames(context: CheckContext, repeats: bool) -> dict[int, Pixels]:
    """Report "render-effect", "blank-frames" and "frozen-frames".

    Returns some frames of the first episode, by step, if the environment draws itself. `repeats`
    says whether its episodes are deterministic.
    """
    findings, kept = context.findings, dict[int, Pixels]()
    if not set(_MODES) & set(context.properties.metadata.get("render_modes") or ()):
        findings.skip(CODES, 'it has no render mode "rgb_array" or "ansi"')
        return kept
    if not repeats:
        findings.skip(CODES[:1], "it does not repeat its episodes")
    drawn: list[tuple[bytes, bool, bytes]] = []
    episodes, probe = [t for t in context.played(RANDOM) if t.seeded], context.probe
    expired = context.timer(_SECONDS)

    def rendered(steps: Iterator[StepRecord], every: int) -> Iterator[StepRecord]:
        for step, record in enumerate(steps):
            wanted = bool(every) and step % every == 0
            mark, blank, frame = probe.ask("draw", 1, wanted, slow=not drawn)
            observed = record.outcome if record.observation is None else digest(record.observation)
            drawn.append((mark, blank, observed))
            if frame is not None:
                kept[step] = frame
            yield record
            if expired() and len(drawn) >= _FEWEST:
                return

    with context.guarded("rendering", *CODES), closing(probe):
        try:
            properties = probe.open(1, functools.partial(open_rendering, context.factory, _MODES))
            if properties.render_mode not in _MODES:
                findings.skip(CODES, "its render_mode cannot be set")
                return kept
            for episode in episodes:
                own = episode is episodes[0] and not context.simulated
                every = math.ceil(len(episode) / MOST_FRAMES) if own else 0
                steps = list(rendered(probe.repeat(episode, 1), every))
                if repeats and (found := first_difference(episode, steps)):
                    step, how = found
                    evidence = f"With render() after each step, at {episode.moment(step)}, {how}."
                    findings.add("render-effect", evidence, episode.seed)
                if len(drawn) >= _ENOUGH * context.effort or expired():
                    break
        except FlawError as flaw:
            if drawn or not _LACKING.search(cause := flaw.args[1]):
                raise
            lines = [each for each in cause.splitlines() if _LACKING.search(each)]
            line = min(reversed(lines), key=lambda each: each.startswith(" "))  # Not quoted source.
            findings.skip(CODES, f"it cannot render here: {line.split('Error: ', 1)[-1].strip()}")
            return kept
        marks, blanks, observations = zip(*drawn, strict=True)
        if all(blanks):
            findings.add("blank-frames", f"All {len(drawn):,} frames are of one color.")
        elif len(set(marks)) == 1 and len(set(observations)) > 1:
            evidence = f"All {len(drawn):,} frames are the same, though the observation changes."
            findings.add("frozen-frames", evidence)
    return kept
