"""Checks of memory and of time, real and simulated."""

import statistics
from collections.abc import Mapping

import numpy as np

from simduct.check.exam.survey import RANDOM, Survey
from simduct.core.errors import InputError
from simduct.core.units.conversion import Conversion, conversion
from simduct.core.values import Floats
from simduct.kernel.binding import Binding

_ROUNDS, _ROUND = 10, 0.3  # And the seconds of each.
_LONGEST_ROUND = 3.0  # s
_LEVEL_ROUNDS = 3  # So many without growth clear it.
_LEAKED = 2.0  # MB
_SLOW = 0.02  # s. A quicker reset is never slow.
_DRIFT = 1e-3


def check_memory(survey: Survey) -> None:
    """In the process that has done least, as a leak could hide in memory that was freed."""
    if survey.target.is_served:
        survey.ledger.skip(["memory"], "it runs on a server")
        return
    subject = survey.second
    with survey.guarded("playing at random", survey.seed, "memory"):
        sizes, steps = list[float](), 0
        for number in range(_ROUNDS + 2):
            seconds = min(_ROUND * survey.effort, _LONGEST_ROUND)
            taken, size = subject.ask("exercise", 0, survey.seed + number, seconds, slow=True)
            if number == 0:  # It fills caches.
                continue
            steps += taken if sizes else 0
            sizes.append(size)
            if (np.diff(sizes) <= 0).sum() >= _LEVEL_ROUNDS:
                return
        if (grown := sizes[-1] - sizes[0]) > _LEAKED and sizes[-1] - sizes[-4] > grown / 10:
            evidence = (
                f"Its process grew steadily by {grown:,.1f} MB in {steps:,} random steps, "
                f"resets included: {1e6 * grown / max(steps, 1):,.0f} bytes a step."
            )
            survey.ledger.add("memory", evidence, survey.seed)


def timings(survey: Survey) -> tuple[float | None, float | None]:
    """The median seconds of a step, and of a reset that is not the first."""
    steps = [seen.seconds for trial in survey.of() for seen in trial.steps[1:]]
    resets = [trial.steps[0].seconds for trial in survey.of()[1:]]
    step, reset = (statistics.median(each) if each else None for each in (steps, resets))
    return step, reset


def check_resets(survey: Survey) -> None:
    step, reset = timings(survey)
    if step is None or reset is None:
        survey.ledger.skip(["slow-reset"], "there was time for only one episode")
        return
    episode = step * statistics.mean(map(len, survey.of(RANDOM) or survey.of()))
    if reset > max(_SLOW, episode / 3):
        share = reset / (reset + episode)
        evidence = f"A reset takes {1e3 * reset:,.0f} ms, which is {share:.0%} of a random episode."
        survey.ledger.add("slow-reset", evidence, survey.seed)


def check_clock(survey: Survey) -> None:
    periods, to_seconds = survey.facts.periods, Conversion()
    timed = [t for t in survey.of() if all(seen.clock for seen in t.steps[1:])]
    if timed and survey.simulated and (clock := timed[0].steps[1].clock):
        unit = Binding(survey.simulated.task, survey.simulated.chosen).slots[clock[1]].unit
        try:
            to_seconds = conversion("The clock", unit or "s", "s")
        except InputError:
            timed = []
    if not (timed and periods):
        lacking = 'output "sim_time"' if survey.simulated else 'attributes "sim_time" and "dt"'
        survey.ledger.skip(["clock"], f"it has no {lacking} to compare with the steps")
        return
    for trial in timed:
        clocks = [seen.clock for seen in trial.steps if seen.clock]
        elapsed = to_seconds(np.array([time for time, _ in clocks])) - to_seconds(clocks[0][0])
        counts = np.arange(len(clocks))
        if not survey.simulated and _is_innocent(np.diff(elapsed), periods):
            continue
        if not any(np.allclose(elapsed, counts * p, _DRIFT, p * _DRIFT) for p in periods.values()):
            name, period = min(periods.items(), key=lambda p: abs(p[1] * counts[-1] - elapsed[-1]))
            step = int(np.abs(elapsed - counts * period).argmax())
            evidence = (
                f"In {step:,} steps of seed {trial.seed}, {clocks[0][1]} advanced by "
                f"{elapsed[step]:.6g} s. By {name}, {period:g} s, that is {step * period:.6g} s."
            )
            survey.ledger.add("clock", evidence, trial.seed)


def _is_innocent(ticks: Floats, periods: Mapping[str, float]) -> bool:
    """It counts steps; or it wraps round, as a time of day does; or "dt" is its solver's step."""
    if (ticks == 1).all() or (ticks < 0).any():
        return True
    multiples = [ticks / each for name, each in periods.items() if "period" not in name]
    return any(m[0] > 1.5 and np.allclose(m, m[0].round(), _DRIFT) for m in multiples)
