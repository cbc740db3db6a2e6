"""The sections of a fit's HTML report."""

from typing import Any

import numpy as np

from simduct.draw.stage import Stage
from simduct.fit.fit import Fit
from simduct.view.episode import animation, traces
from simduct.view.report import Sections, Table, settings_table
from simduct.view.snapshots import StepSnapshot


def fit_sections(fit: Fit) -> Sections:
    """Return the report's sections, which compare the longest held-out stretch with its rollout."""
    held, record = fit.held, fit.record
    stretch, rollout = max(zip(held.stretches, fit.rollouts, strict=True), key=lambda p: len(p[0]))
    steps = range(1, len(stretch) + 1)
    recorded = [
        StepSnapshot(k, {n: v[stretch.first + k] for n, v in stretch.signals.items()})
        for k in steps
    ]
    fitted = [StepSnapshot(k, {name: each[k - 1] for name, each in rollout.items()}) for k in steps]
    pairs = zip(recorded, fitted, strict=True)
    played = [StepSnapshot(a.step, {**a.signals, **b.signals}) for a, b in pairs]
    stage = Stage(None, {**held.outputs, **held.inputs}, held.period, len(stretch), 30)
    region = [
        [name, *(_listed(end) for end in ends), held.signals[name].unit or ""]
        for name, ends in record["region"].items()
    ]
    names = ("target", "model", "data", "steps", "faults", "settings", "versions")
    return {
        "A held-out rollout": traces(stage, {"recorded": recorded, "surrogate": fitted}),
        "The same rollout, as the surrogate plays it": animation(stage, played),
        "Region": [
            Table({"Signal": "left", "Low": "right", "High": "right", "Unit": "left"}, region)
        ],
        "Settings": [settings_table({name: record[name] for name in names})],
    }


def _listed(values: Any) -> str:
    return ", ".join(f"{value:.4g}" for value in np.ravel(values)[:6])
