"""Checks of the task's rewards, and of how its episodes end."""

import statistics

import numpy as np

from simduct.check.environment.context import BANG_BANG, IDLE, RANDOM, SCRIPTED, CheckContext
from simduct.check.environment.findings import abridged

_SHORTEST_LIMIT = 10  # Steps. Short games end at the same step by chance.
_HUGE = 1000.0
_DOMINANT = 100.0  # How many times all other terms together a dominant one is.


def mean_return(context: CheckContext, player: str) -> float | None:
    """Return the mean return of a player's complete episodes, or None if it has none."""
    returns = [sum(episode.rewards) for episode in context.played(player) if episode.whole]
    return statistics.fmean(returns) if returns else None


def check_time_limit(context: CheckContext) -> None:
    """Report "time-limit" if many episodes terminate at one step, which none gets past."""
    longest = max(map(len, context.played()))
    if not any(t.terminated or t.steps[-1].truncated for t in context.played(RANDOM)):
        context.findings.skip(["time-limit"], f"no random episode ended within {longest:,} steps")
        return
    reached = [episode for episode in context.played() if len(episode) == longest and episode.whole]
    varied = [t for t in reached if t.player in (RANDOM, SCRIPTED, BANG_BANG)]
    played = len(context.played(*{episode.player for episode in varied}))
    usual = len(varied) >= max(3, played / 4)
    if usual and longest >= _SHORTEST_LIMIT and all(episode.terminated for episode in reached):
        evidence = f"{len(reached)} episodes terminated at step {longest:,}, and none went further."
        context.findings.add("time-limit", evidence, varied[0].seed)


def check_early_end(context: CheckContext) -> None:
    """Report "early-end" if ending an episode early pays better than playing on.

    That is so when even the best play loses reward in each step, and play that ignores the
    observation can terminate the episode, with no positive reward for doing so.
    """
    longest = context.properties.horizon or max(map(len, context.played()))
    ongoing = (  # Each player's rewards, without those of the steps that terminate.
        [reward for t in context.played(player) for reward in t.rewards[: len(t) - t.terminated]]
        for player in context.players
    )
    rates = [statistics.fmean(rewards) for rewards in ongoing if rewards]
    if not rates or (rate := max(rates)) >= 0 or _ends_regardless(context):
        return
    for player in (player for player in context.players if player != SCRIPTED):
        episodes = context.played(player)
        ended = [episode for episode in episodes if episode.terminated and len(episode) < longest]
        if len(ended) < len(episodes) / 2:
            continue
        last = statistics.fmean(episode.rewards[-1] for episode in ended)
        rest = rate * statistics.fmean(longest - len(episode) + 1 for episode in ended)
        if rest < last <= 0:
            evidence = (
                f"{len(ended)} of {len(episodes)} episodes terminate under {player} play, with a "
                f"last reward of {last:.4g}. Going on to step {longest:,} would bring {rest:.4g}, "
                f"at the {rate:.4g} a step of the best play that was tried."
            )
            context.findings.add("early-end", evidence, ended[0].seed)


def _ends_regardless(context: CheckContext) -> bool:
    """Return whether the seed alone settles an episode's length, as where a customer leaves."""
    episodes = [episode for episode in context.played() if episode.whole]
    seeds = {episode.seed for episode in episodes}
    return len({(episode.seed, len(episode)) for episode in episodes}) == len(seeds) < len(episodes)


def check_idle(context: CheckContext) -> None:
    """Report "idle-wins" if the safe action alone returns more than the scripted controller."""
    idle, scripted = (
        {t.seed: sum(t.rewards) for t in context.played(p) if t.whole} for p in (IDLE, SCRIPTED)
    )
    if not (seeds := sorted(idle.keys() & scripted.keys())):
        has_one = context.target.has_scripted
        reason = "no episode was played to its end" if has_one else "it has no scripted controller"
        context.findings.skip(["idle-wins"], reason)
        return
    still, active = (statistics.fmean(returns[s] for s in seeds) for returns in (idle, scripted))
    if still > active:
        evidence = (
            f"Over {len(seeds)} episodes, the safe action alone returns {still:.5g}, and the "
            f"scripted controller {active:.5g}."
        )
        context.findings.add("idle-wins", evidence, max(seeds, key=lambda s: idle[s] - scripted[s]))


def check_sizes(context: CheckContext) -> None:
    """Report "constant-reward" if the reward never changes, and "huge-reward" if it is huge."""
    episodes = context.played()
    rewards = np.concatenate([episode.rewards for episode in episodes])
    # With a constant reward that is not zero, the length of an episode can still tell.
    lengths_tell = rewards[0] and len({len(episode) for episode in episodes if episode.whole}) > 1
    if np.ptp(rewards) == 0 and not lengths_tell:
        evidence = (
            f"It was {rewards[0]:g} in all {len(rewards):,} steps of {len(episodes)} episodes."
        )
        context.report_unchanging("constant-reward", evidence)
    worst = max(episodes, key=lambda episode: np.abs(episode.rewards).max())
    if abs(worst.rewards[step := int(np.abs(worst.rewards).argmax())]) > _HUGE:
        evidence = f"It is {worst.rewards[step]:.4g} at {worst.moment(step + 1)}."
        context.findings.add("huge-reward", evidence, worst.seed)


def check_terms(context: CheckContext) -> None:
    """Report "dominant-term" if one term of the reward dwarfs all the others.

    A rare term counts with the size that it has when it occurs, so that a bonus is not overlooked.
    """
    sizes: dict[str, list[float]] = {}
    for record in (record for episode in context.played() for record in episode.steps[1:]):
        for name, value in record.terms.items():
            sizes.setdefault(name, []).extend([abs(value)] if value else [])
    if not sizes:
        context.findings.skip(["dominant-term"], 'it reports no terms in info["rewards"]')
    if len(sizes := {name: each for name, each in sizes.items() if each}) < 2:
        return
    top = max(sizes, key=lambda name: sum(sizes[name]))
    steps = sum(map(len, context.played()))
    others = {name: float(np.quantile(each, 0.9)) for name, each in sizes.items() if name != top}
    if (usual := sum(sizes[top]) / steps) > _DOMINANT * sum(others.values()):
        rest = abridged(f'"{name}" {size:.3g}' for name, size in others.items())
        evidence = f'"{top}" is {usual:.3g} a step, and the others seldom pass: {rest}.'
        context.findings.add("dominant-term", evidence)
