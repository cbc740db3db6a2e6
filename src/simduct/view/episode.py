"""An episode as parts of a report: its animation, its signals and its reward terms."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from simduct.core.errors import InputError
from simduct.draw.stage import Stage
from simduct.draw.strips import COLORS, sort_into_strips
from simduct.view.charts import Chart
from simduct.view.report import Animation, Part, Table
from simduct.view.shots import Shot

MOST_FRAMES = 120
MOST_CHARTS = 12
LONGEST_EPISODE = 2000  # Steps.

_SMOOTH = 25  # Frames a second. With far fewer, a gait is a flicker.


def episode_sections(
    heading: str, stage: Stage, shots: Sequence[Shot]
) -> dict[str, Iterator[Part]]:
    if not shots:
        return {}
    return {
        heading: animation(stage, shots),
        "Signals": traces(stage, {"": shots}),
        "Reward terms": reward_terms(stage, shots),
    }


def animation(stage: Stage, shots: Sequence[Shot]) -> Iterator[Part]:
    from simduct.view.player import frames_of
    from simduct.view.screen import Screen
    from simduct.view.video import write_gif

    drawn = sum(shot.frame is not None for shot in shots)
    every = math.ceil(len(shots) / min(drawn or MOST_FRAMES, MOST_FRAMES))
    if stage.scene and stage.period and math.isclose(stage.fps * stage.period, 1):
        every = min(every, math.ceil(stage.fps / _SMOOTH))
    count = every * (MOST_FRAMES if not drawn else len(shots)) + 1
    first = 0 if shots[-1].ending in ("", "truncated") else max(len(shots) - count, 0)
    shown = shots[first : first + count]
    try:
        screen = Screen(stage, ())
        for shot in shots[:first]:
            screen.add([shot])
        frames = frames_of(screen, ([shot] for shot in shown), every)
        write_gif(stream := io.BytesIO(), frames, max(stage.fps / every, min(stage.fps, 12)))
    except Exception as error:  # A scene is the user's code, and must not cost them the report.
        cause = error if isinstance(error, InputError) else repr(error)
        yield f"It could not be drawn: {cause}"
    else:
        yield Animation(stream.getvalue(), "An animation of the episode")
        if len(shown) < len(shots):
            yield f"It shows steps {shown[0].step:,} to {shown[-1].step:,} of {shots[-1].step:,}."


def traces(stage: Stage, episodes: Mapping[str, Sequence[Shot]]) -> Iterator[Part]:
    """A second episode is dashed."""
    strips = sort_into_strips(stage.signals)
    for strip in strips[:MOST_CHARTS]:
        curves, dashed = {}, []
        for number, (name, shots) in enumerate(episodes.items()):
            values = np.array([strip.read(shot.signals) for shot in shots])
            for label, column in zip(strip.traces, values.T, strict=True):
                if not np.isnan(column).all():
                    label = f"{label} ({name})" if name else label
                    curves[label] = _times(stage, shots), column
                    dashed += [label] * number
        if curves:
            yield Chart(_time_label(stage), strip.unit, curves, strip.limits, dashed=dashed)
    if len(strips) > MOST_CHARTS:
        yield f"{len(strips) - MOST_CHARTS} more are not shown."


def reward_terms(stage: Stage, shots: Sequence[Shot]) -> Iterator[Part]:
    if not (steps := [shot for shot in shots if shot.terms]):
        return
    terms = {name: np.array([s.terms.get(name, 0) for s in steps]) for name in steps[0].terms}
    largest = sorted(terms, key=lambda name: -np.abs(terms[name]).sum())[: len(COLORS)]
    yield Chart(_time_label(stage), "", {n: (_times(stage, steps), terms[n]) for n in largest})
    rows = [[n, *(f"{x:.5g}" for x in (v.sum(), v.min(), v.max()))] for n, v in terms.items()]
    yield Table({"Term": "left"} | dict.fromkeys(["Sum", "Least", "Greatest"], "right"), rows)


def _times(stage: Stage, shots: Sequence[Shot]) -> list[float]:
    return [shot.step * (stage.period or 1) for shot in shots]


def _time_label(stage: Stage) -> str:
    return "time (s)" if stage.period else "step"
