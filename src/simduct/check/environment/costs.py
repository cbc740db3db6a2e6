"""Checks of memory and of time, real and simulated."""

import statistics
from collections.abc import Mapping

import numpy as np

from simduct.check.environment.context import RANDOM, CheckContext
from simduct.core.errors import InputError
from simduct.core.units.conversion import Conversion, conversion
from simduct.core.values import Floats
from simduct.kernel.binding import Binding

_ROUNDS, _ROUND = 10, 0.3  # The most rounds of random play, and the seconds of each.
_LONGEST_ROUND = 3.0  # s
_FLAT_ROUNDS = 3  # After this many rounds without growth, there is no leak.
_LEAKED = 2.0  # MB
_SLOW = 0.02  # s. A quicker reset is never slow.
_DRIFT = 1e-3


def check_memory(context: CheckContext) -> None:
    """Report "memory" if the process keeps growing during random play.

    This uses the process that has done least, as a leak could hide in memory that was freed.
    """
    if context.target.is_served:
        context.findings.skip(["memory"], "it runs on a server")
        return
    sizes, steps, seconds = list[float](), 0, min(_ROUND * context.effort, _LONGEST_ROUND)
    with context.guarded("playing at random", "memory"):
        for number in range(_ROUNDS + 2):
            taken, size = context.second.ask("exercise", context.seed + number, seconds, slow=True)
            if number == 0:  # The first round only fills caches.
                continue
            steps += taken if sizes else 0
            sizes.append(size)
            if (np.diff(sizes) <= 0).sum() >= _FLAT_ROUNDS:
                return
        if (grown := sizes[-1] - sizes[0]) > _LEAKED and sizes[-1] - sizes[-4] > grown / 10:
            evidence = (
                f"Its process grew steadily by {grown:,.1f} MB in {steps:,} random steps, "
                f"resets included: {1e6 * grown / max(steps, 1):,.0f} bytes a step."
            )
            context.findings.add("memory", evidence)


def timings(context: CheckContext) -> tuple[float | None, float | None]:
    """Return the median seconds of a step, and of a reset other than the first."""
    steps = [record.seconds for episode in context.played() for record in episode.steps[1:]]
    resets = [episode.steps[0].seconds for episode in context.played()[1:]]
    step, reset = (statistics.median(each) if each else None for each in (steps, resets))
    return step, reset


def check_resets(context: CheckContext) -> None:
    """Report "slow-reset" if resets take a large share of an episode's time."""
    step, reset = timings(context)
    if step is None or reset is None:
        context.findings.skip(["slow-reset"], "there was time for only one episode")
        return
    episode = step * statistics.mean(map(len, context.played(RANDOM) or context.played()))
    if reset > max(_SLOW, episode / 3):
        share = reset / (reset + episode)
        evidence = f"A reset takes {1e3 * reset:,.0f} ms, which is {share:.0%} of a random episode."
        context.findings.add("slow-reset", evidence)


def check_clock(context: CheckContext) -> None:
    """Report "clock" if the simulated time does not advance by one period in each step."""
    periods, to_seconds = context.properties.periods, Conversion()
    timed = [t for t in context.played() if all(record.clock for record in t.steps[1:])]
    if timed and context.simulated and (clock := timed[0].steps[1].clock):
        unit = Binding(context.simulated.task, context.simulated.chosen).slots[clock[1]].unit
        try:
            to_seconds = conversion("The clock", unit or "s", "s")
        except InputError:
            timed = []
    if not (timed and periods):
        lacking = 'output "sim_time"' if context.simulated else 'attributes "sim_time" and "dt"'
        context.findings.skip(["clock"], f"it has no {lacking} to compare with the steps")
        return
    for episode in timed:
        clocks = [record.clock for record in episode.steps if record.clock]
        elapsed = to_seconds(np.array([time for time, _ in clocks])) - to_seconds(clocks[0][0])
        counts = np.arange(len(clocks))
        if not context.simulated and _is_explained(np.diff(elapsed), periods):
            continue
        if not any(np.allclose(elapsed, counts * p, _DRIFT, p * _DRIFT) for p in periods.values()):
            name, period = min(periods.items(), key=lambda p: abs(p[1] * counts[-1] - elapsed[-1]))
            step = int(np.abs(elapsed - counts * period).argmax())
            evidence = (
                f"In {step:,} steps of seed {episode.seed}, {clocks[0][1]} advanced by "
                f"{elapsed[step]:.6g} s. By {name}, {period:g} s, that is {step * period:.6g} s."
            )
            context.findings.add("clock", evidence, episode.seed)


def _is_explained(ticks: Floats, periods: Mapping[str, float]) -> bool:
    """Return whether these advances of a clock have a harmless reason to differ from the period.

    The clock may count steps, or wrap round as a time of day does, or "dt" may be a solver's step.
    """
    if (ticks == 1).all() or (ticks < 0).any():
        return True
    multiples = [ticks / each for name, each in periods.items() if "period" not in name]
    return any(m[0] > 1.5 and np.allclose(m, m[0].round(), _DRIFT) for m in multiples)
