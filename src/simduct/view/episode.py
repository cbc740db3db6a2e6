"""Makes a report's parts from an episode: its animation, its signals and its reward terms."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from simduct.core.errors import InputError
from simduct.draw.stage import Stage
from simduct.draw.strips import COLORS, sort_into_strips
from simduct.view.charts import Chart
from simduct.view.report import Animation, Part, Table
from simduct.view.snapshots import StepSnapshot

MOST_FRAMES = 120
MOST_CHARTS = 12
LONGEST_EPISODE = 2000  # Steps.

_SMOOTH = 25  # Frames a second. With far fewer, a gait is a flicker.


def episode_sections(
    heading: str, stage: Stage, snapshots: Sequence[StepSnapshot]
) -> dict[str, Iterator[Part]]:
    if not snapshots:
        return {}
    return {
        heading: animation(stage, snapshots),
        "Signals": traces(stage, {"": snapshots}),
        "Reward terms": reward_terms(stage, snapshots),
    }


def animation(stage: Stage, snapshots: Sequence[StepSnapshot]) -> Iterator[Part]:
    """Yield a GIF of the episode, or of its last steps if it is long and ended early."""
    from simduct.view.player import frames_of
    from simduct.view.screen import Screen
    from simduct.view.video import write_gif

    drawn = sum(snapshot.frame is not None for snapshot in snapshots)
    every = math.ceil(len(snapshots) / min(drawn or MOST_FRAMES, MOST_FRAMES))
    if stage.scene and stage.period and math.isclose(stage.fps * stage.period, 1):
        every = min(every, math.ceil(stage.fps / _SMOOTH))
    count = every * (MOST_FRAMES if not drawn else len(snapshots)) + 1
    first = 0 if snapshots[-1].ending in ("", "truncated") else max(len(snapshots) - count, 0)
    shown = snapshots[first : first + count]
    try:
        screen = Screen(stage, ())
        for snapshot in snapshots[:first]:
            screen.add([snapshot])
        frames = frames_of(screen, ([snapshot] for snapshot in shown), every)
        write_gif(stream := io.BytesIO(), frames, max(stage.fps / every, min(stage.fps, 12)))
    except Exception as error:  # A scene is the user's code, and must not cost them the report.
        cause = error if isinstance(error, InputError) else repr(error)
        yield f"It could not be drawn: {cause}"
    else:
        yield Animation(stream.getvalue(), "An animation of the episode")
        if len(shown) < len(snapshots):
            last = snapshots[-1].step
            yield f"It shows steps {shown[0].step:,} to {shown[-1].step:,} of {last:,}."


def traces(stage: Stage, episodes: Mapping[str, Sequence[StepSnapshot]]) -> Iterator[Part]:
    """Yield a chart for each strip of signals. The curves of a second episode are dashed."""
    strips = sort_into_strips(stage.signals)
    for strip in strips[:MOST_CHARTS]:
        curves, dashed = {}, []
        for number, (name, snapshots) in enumerate(episodes.items()):
            values = np.array([strip.read(snapshot.signals) for snapshot in snapshots])
            for label, column in zip(strip.traces, values.T, strict=True):
                if not np.isnan(column).all():
                    label = f"{label} ({name})" if name else label
                    curves[label] = _times(stage, snapshots), column
                    dashed += [label] * number
        if curves:
            yield Chart(_time_label(stage), strip.unit, curves, strip.limits, dashed=dashed)
    if len(strips) > MOST_CHARTS:
        yield f"{len(strips) - MOST_CHARTS} more are not shown."


def reward_terms(stage: Stage, snapshots: Sequence[StepSnapshot]) -> Iterator[Part]:
    if not (steps := [snapshot for snapshot in snapshots if snapshot.terms]):
        return
    terms = {name: np.array([s.terms.get(name, 0) for s in steps]) for name in steps[0].terms}
    largest = sorted(terms, key=lambda name: -np.abs(terms[name]).sum())[: len(COLORS)]
    yield Chart(_time_label(stage), "", {n: (_times(stage, steps), terms[n]) for n in largest})
    rows = [[n, *(f"{x:.5g}" for x in (v.sum(), v.min(), v.max()))] for n, v in terms.items()]
    yield Table({"Term": "left"} | dict.fromkeys(["Sum", "Least", "Greatest"], "right"), rows)


def _times(stage: Stage, snapshots: Sequence[StepSnapshot]) -> list[float]:
    return [snapshot.step * (stage.period or 1) for snapshot in snapshots]


def _time_label(stage: Stage) -> str:
    return "time (s)" if stage.period else "step"
