"""Checks of what the task pays for, and of how it ends."""

import statistics

import numpy as np

from simduct.check.exam.findings import some
from simduct.check.exam.survey import BANG_BANG, IDLE, RANDOM, SCRIPTED, Survey

_SHORTEST_LIMIT = 10  # Steps. Short games end at the same step by chance.
_HUGE = 1000.0
_DOMINANT = 100.0  # Times all the other terms.


def mean_return(survey: Survey, player: str) -> float | None:
    returns = [sum(trial.rewards) for trial in survey.of(player) if trial.whole]
    return statistics.fmean(returns) if returns else None


def check_time_limit(survey: Survey) -> None:
    """Random episodes that terminate at one step, which nothing ever gets past."""
    longest = max(map(len, survey.of()))
    if not any(trial.terminated or trial.steps[-1].truncated for trial in survey.of(RANDOM)):
        survey.ledger.skip(["time-limit"], f"no random episode ended within {longest:,} steps")
        return
    reached = [trial for trial in survey.of() if len(trial) == longest and trial.whole]
    varied = [t for t in reached if t.player in (RANDOM, SCRIPTED, BANG_BANG)]
    played = len(survey.of(*{trial.player for trial in varied}))
    usual = len(varied) >= max(3, played / 4)
    if usual and longest >= _SHORTEST_LIMIT and all(trial.terminated for trial in reached):
        evidence = f"{len(reached)} episodes terminated at step {longest:,}, and none went further."
        survey.ledger.add("time-limit", evidence, varied[0].seed)


def check_early_end(survey: Survey) -> None:
    """Even the best play loses with each step, and a blind one can stop that, with no prize."""
    longest = survey.facts.horizon or max(map(len, survey.of()))
    rates = [
        statistics.fmean(rewards)
        for player in survey.players
        if (rewards := [r for t in survey.of(player) for r in t.rewards[: len(t) - t.terminated]])
    ]
    if not rates or (rate := max(rates)) >= 0 or _ends_regardless(survey):
        return
    for player in (player for player in survey.players if player != SCRIPTED):
        trials = survey.of(player)
        ended = [trial for trial in trials if trial.terminated and len(trial) < longest]
        if len(ended) < len(trials) / 2:
            continue
        last = statistics.fmean(trial.rewards[-1] for trial in ended)
        rest = rate * statistics.fmean(longest - len(trial) + 1 for trial in ended)
        if rest < last <= 0:
            evidence = (
                f"{len(ended)} of {len(trials)} episodes terminate under {player} play, with a "
                f"last reward of {last:.4g}. Going on to step {longest:,} would bring {rest:.4g}, "
                f"at the {rate:.4g} a step of the best play that was tried."
            )
            survey.ledger.add("early-end", evidence, ended[0].seed)


def _ends_regardless(survey: Survey) -> bool:
    """Return whether the seed alone settles an episode's length, as where a customer leaves."""
    trials = [trial for trial in survey.of() if trial.whole]
    seeds = {trial.seed for trial in trials}
    return len({(trial.seed, len(trial)) for trial in trials}) == len(seeds) < len(trials)


def check_idle(survey: Survey) -> None:
    idle, scripted = (
        {t.seed: sum(t.rewards) for t in survey.of(p) if t.whole} for p in (IDLE, SCRIPTED)
    )
    if not (seeds := sorted(idle.keys() & scripted.keys())):
        has_one = survey.target.has_scripted
        reason = "no episode was played to its end" if has_one else "it has no scripted controller"
        survey.ledger.skip(["idle-wins"], reason)
        return
    still, active = (statistics.fmean(returns[s] for s in seeds) for returns in (idle, scripted))
    if still > active:
        evidence = (
            f"Over {len(seeds)} episodes, the safe action alone returns {still:.5g}, and the "
            f"scripted controller {active:.5g}."
        )
        survey.ledger.add("idle-wins", evidence, max(seeds, key=lambda s: idle[s] - scripted[s]))


def check_sizes(survey: Survey) -> None:
    trials = survey.of()
    rewards = np.concatenate([trial.rewards for trial in trials])
    # With a constant reward that is not zero, the length of an episode can still tell.
    lengths_tell = rewards[0] and len({len(trial) for trial in trials if trial.whole}) > 1
    if np.ptp(rewards) == 0 and not lengths_tell:
        evidence = f"It was {rewards[0]:g} in all {len(rewards):,} steps of {len(trials)} episodes."
        survey.ledger.add("constant-reward", evidence, survey.seed)
    worst = max(trials, key=lambda trial: np.abs(trial.rewards).max())
    if abs(worst.rewards[step := int(np.abs(worst.rewards).argmax())]) > _HUGE:
        evidence = f"It is {worst.rewards[step]:.4g} at {worst.moment(step + 1)}."
        survey.ledger.add("huge-reward", evidence, worst.seed)


def check_terms(survey: Survey) -> None:
    """A term that is rare counts with its size when it comes, so that a prize is not overlooked."""
    sizes: dict[str, list[float]] = {}
    for seen in (seen for trial in survey.of() for seen in trial.steps[1:]):
        for name, value in seen.terms.items():
            sizes.setdefault(name, []).extend([abs(value)] if value else [])
    if not sizes:
        survey.ledger.skip(["dominant-term"], 'it reports no terms in info["rewards"]')
    if len(sizes := {name: each for name, each in sizes.items() if each}) < 2:
        return
    top = max(sizes, key=lambda name: sum(sizes[name]))
    steps = sum(map(len, survey.of()))
    others = {name: float(np.quantile(each, 0.9)) for name, each in sizes.items() if name != top}
    if (usual := sum(sizes[top]) / steps) > _DOMINANT * sum(others.values()):
        rest = some(f'"{name}" {size:.3g}' for name, size in others.items())
        evidence = f'"{top}" is {usual:.3g} a step, and the others seldom pass: {rest}.'
        survey.ledger.add("dominant-term", evidence, survey.seed)
