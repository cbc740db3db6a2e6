"""Builds the sections of the HTML reports of `simduct compare` and `simduct replay`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simduct.check.compare import Comparison, Pair
from simduct.check.replay import ReplayResult
from simduct.core.signal import Signal
from simduct.draw.stage import Stage
from simduct.targets.simulated import SimulatedTarget
from simduct.view.charts import Chart
from simduct.view.episode import MOST_CHARTS, animation, episode_sections, reward_terms, traces
from simduct.view.report import Sections, settings_table
from simduct.view.snapshots import snapshots_of

_OF_INCIDENT = ("kind", "target", "model", "seed", "episode", "instance", "timeouts", "versions")


def comparison_sections(
    target: SimulatedTarget,
    names: tuple[str, str],
    result: Comparison,
    pairs: Sequence[Pair],
    settings: Mapping[str, Any],
) -> Sections:
    """Return a comparison's report: the episode that differs most, the returns and the settings."""
    names = (names[0], f"{names[1]} again") if names[0] == names[1] else names

    def gap(pair: Pair) -> float:
        count = min(map(len, pair)) + 1
        return sum(
            float(np.abs(pair[0].signals[n][:count] - pair[1].signals[n][:count]).mean())
            / (g.range or 1)
            for n, g in result.gaps.items()
        )

    stage, worst = Stage.of(target.task, target.chosen), max(pairs, key=gap)
    shots = {
        name: snapshots_of(e, target.task.period) for name, e in zip(names, worst, strict=True)
    }
    # Each signal gets a chart of its own: there are two curves for it already.
    outputs = {
        name: Signal(g.unit, shape=worst[0].signals[name].shape[1:])
        for name, g in result.gaps.items()
    }
    charts = [
        chart
        for name, signal in list({**outputs, **target.task.actions}.items())[:MOST_CHARTS]
        for chart in traces(dataclasses.replace(stage, signals={name: signal}), shots)
    ]
    returns = {
        name: (range(1, len(pairs) + 1), [pair[side].rewards.sum() for pair in pairs])
        for side, name in enumerate(names)
    }
    return {
        "The episode in which they differ most": charts,
        **{
            f"That episode on {name}": [*animation(stage, each), *reward_terms(stage, each)]
            for name, each in shots.items()
        },
        "Returns": [Chart("episode", "return", returns, dashed=names[1:])],
        "Settings": [settings_table(settings)],
    }


def replay_sections(result: ReplayResult) -> Sections:
    """Return a replay's report: the steps that led to the fault, and what was recorded."""
    recorded = {name: getattr(result.recorded, name) for name in _OF_INCIDENT}
    return {
        **(episode_sections("What led to it", *result.episode) if result.episode else {}),
        "As it was recorded": [settings_table(recorded)],
    }
