"""One fit, from recordings to a saved and judged surrogate."""

import functools
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from simduct.core.errors import InputError, require_count
from simduct.core.problem import Problem
from simduct.core.values import Floats
from simduct.core.version import versions
from simduct.fit import prior
from simduct.fit.identify import identify_start, identify_step
from simduct.fit.recordings import Recordings
from simduct.fit.rollouts import misses, roll_out
from simduct.io import formats
from simduct.io.files import write_together
from simduct.learn.seeds import training_seed
from simduct.models.equations import Equations
from simduct.models.surrogate.dynamics import WEIGHTS, Dynamics, save_dynamics
from simduct.models.surrogate.model import Surrogate
from simduct.policy.devices import one_thread

RECORD = "fit.json"
MOST_STEPS = 2_000_000

_MARGIN = 0.02  # Of a signal's range: so far past what was seen is still inside.


@dataclass(frozen=True)
class Design:
    """The shape of a surrogate. `residual` names the equations that it corrects."""

    width: int = 32
    memory: int | None = None
    residual: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        require_count("width", self.width, 1024)
        require_count("memory", self.memory or 0, 32, least=0)
        training_seed(self.seed)

    def base(self, problem: Problem) -> Equations | None:
        if self.residual is None:
            return None
        if not isinstance(model := problem.choose(self.residual), Equations):
            raise InputError(f'A residual corrects equations, and "{self.residual}" is none.')
        return model


@dataclass(frozen=True)
class Fit:
    """What `fit.json` holds, and the held-out stretches with the surrogate's rollouts of them."""

    record: dict[str, Any]
    held: Recordings
    rollouts: list[dict[str, Floats]]


def fit(
    problem: Problem,
    recordings: Recordings,
    design: Design,
    folder: Path,
    origin: Mapping[str, Any],
    watch: Callable[[int], None] = lambda _: None,
) -> Fit:
    """`origin` says where the recordings came from. `watch` hears each memory that is tried."""
    require_count("The number of recorded steps", recordings.steps, MOST_STEPS, least=0)
    base = design.base(problem)
    everything = prior.in_terms_of(base, recordings) if base else recordings
    left_out = [name for name in recordings.outputs if name not in everything.outputs]
    # A residual moves only states. Its equations measure the other outputs, which are judged too.
    moved = {n: s for n, s in everything.outputs.items() if not base or n in base.states}
    recordings = replace(everything, outputs=moved)
    fitted, chosen, held = recordings.split()
    held = replace(held, outputs=everything.outputs)
    if not any(np.ptp(fitted.values(name), axis=0).any() for name in fitted.outputs):
        raise InputError("No output ever changes, so there is nothing to fit.")
    seed = training_seed(design.seed)
    with one_thread():
        known = functools.partial(prior.predict, base, compile=problem.compile) if base else None
        step, memory = identify_step(
            fitted, chosen, known, design.memory, design.width, seed, watch
        )
        start = identify_start(fitted, chosen, design.width, seed)
    usual = {
        name: np.median([stretch.signals[name][0] for stretch in recordings.stretches], axis=0)
        for name in recordings.signals
    }
    dynamics = Dynamics(
        period=recordings.period,
        outputs=recordings.outputs,
        inputs=recordings.inputs,
        parameters=recordings.parameters,
        states={name: usual[name] for name in recordings.states},
        defaults={name: usual[name] for name in (*recordings.inputs, *recordings.parameters)},
        region={name: _span(fitted.values(name)) for name in recordings.signals},
        memory=memory,
        step=step,
        start=start,
        base=design.residual,
        probes=prior.probes(base, fitted) if base else (),
    )
    with tempfile.TemporaryDirectory() as scratch:  # An earlier surrogate stays until the end.
        save_dynamics(Path(scratch), dynamics)
        surrogate, weights = Surrogate(scratch, base=base), Path(scratch, WEIGHTS).read_bytes()

    def judged(model: Surrogate | Equations) -> tuple[list[dict[str, Floats]], dict[str, Any]]:
        rollouts = [roll_out(model, held, stretch, moved) for stretch in held.stretches]
        return rollouts, {n: asdict(m) for n, m in misses(everything, held, rollouts).items()}

    rollouts, errors = judged(surrogate)
    record = {
        **origin,
        "settings": asdict(design) | {"memory": memory},
        "versions": versions("torch"),
        "steps": recordings.steps,
        "held_out": {"rollouts": len(held.stretches), "steps": held.steps},
        "error": max(each["rms"] for each in errors.values()),
        "errors": errors,
        "base_errors": judged(base)[1] if base else None,
        "uncorrected": [name for name in everything.outputs if name not in moved],
        "left_out": left_out,
        "region": {name: np.array(span).tolist() for name, span in dynamics.region.items()},
    }
    write_together({folder / WEIGHTS: weights, folder / RECORD: formats.SURROGATE.as_json(record)})
    return Fit(record, held, rollouts)


def _span(values: Floats) -> tuple[Floats, Floats]:
    low, high = values.min(axis=0), values.max(axis=0)
    margin = _MARGIN * (high - low) + 1e-6 * np.abs(high)
    return low - margin, high + margin
