"""Says in words how a policy compares with its rival, with numbers that show the difference."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from simduct.learn.evaluation.leads import ALIKE, UNDECIDED
from simduct.learn.evaluation.scoring import RIVALS

Scores = Mapping[str, Mapping[str, Any]]

_TITLES = {
    "learned": "the learned policy",
    "guarded": "the guarded policy",
    "scripted": "the scripted controller",
    "idle": "doing nothing",
    "random": "random play",
}
_MOST_DIGITS = 7  # Significant ones. Any more would show the rounding of float32.
_PLAIN = range(-4, 7)  # The powers of ten that are written without an exponent.


def with_margin(mean: float | None, interval: Sequence[float] | None, sign: str = "") -> str:
    """Return a mean with half the width of its interval, as in "12.30 ± 0.45".

    It has two decimals, or as many more as it takes to show the margin and to tell the two apart.
    Very small and very large numbers share an exponent, as in "(1.23 ± 0.04)e-07".
    """
    if mean is None:
        return "-"
    margin = (interval[1] - interval[0]) / 2 if interval else 0.0
    power = _power(max(abs(mean), margin))
    exponent = 0 if power in _PLAIN else power
    mean, margin, power = mean / 10.0**exponent, margin / 10.0**exponent, power - exponent
    decimals, most = max(0 if power >= 4 else 2, 1 - power), _MOST_DIGITS - 1 - power
    if margin and (needed := -_power(float(f"{margin:.0e}"))) <= most:
        decimals = max(decimals, needed)
        while decimals < most and round(abs(mean), decimals) == round(margin, decimals):
            decimals += 1
    text = f"{mean:{sign}.{decimals}f}" + f" ± {margin:.{decimals}f}" * bool(interval)
    if not exponent:
        return text
    return (f"({text})" if interval else text) + f"e{exponent:+03d}"


def _power(size: float) -> int:
    return max(math.floor(math.log10(size)), -300) if 0 < size < math.inf else 0


def title_of(name: str, *, capital: bool = False) -> str:
    """Return what a sentence calls the policy of a row. A run's path stays as it is."""
    return _TITLES[name].capitalize() if capital and name in _TITLES else _TITLES.get(name, name)


def verdicts(scores: Scores, period: Mapping[str, Any] | None) -> Iterator[str]:
    """Yield how each policy compares with the scripted controller, or else idle or random play.

    If there are only those three, the last is compared with the one before it.
    """
    judged = [name for name in scores if name not in RIVALS] or [*scores][-1:]
    rivals = [name for name in RIVALS if name in scores and name not in judged]
    for name in judged:
        who, score = title_of(name, capital=True), scores[name]
        if score["mean_return"] is None:
            yield f"{who} has no score, because every episode faulted."
        elif rivals:
            yield _verdict(name, rivals[-1], scores, period)
        else:
            mean = with_margin(score["mean_return"], score["interval"])
            yield f"{who} has a mean return of {mean}, and no rival to be compared with."


def _verdict(name: str, rival: str, scores: Scores, period: Mapping[str, Any] | None) -> str:
    who, other, score = title_of(name, capital=True), title_of(rival), scores[name]
    lead = score.get("leads", {}).get(rival, {})
    if "verdict" not in lead:
        if scores[rival]["episodes"] <= score["faults"]:
            return f"{who} cannot be compared with {other}: in each episode, one of them faulted."
        difference = with_margin(score["mean_return"] - scores[rival]["mean_return"], None, "+")
        return (
            f"{who} differs from {other} by {difference} in mean return. This record has no "
            "paired interval; simduct eval gives one."
        )
    pairs = f"{lead['episodes']:,} paired episode" + "s" * (lead["episodes"] != 1)
    if period:
        pairs += " (in-sample)" * (period["held_out"] is False)
        pairs += f" in {period['blocks']} blocks of time" * bool(lead["interval"])
    figures = f"{with_margin(lead['mean'], lead['interval'], '+')} in mean return, over {pairs}"
    if lead["interval"] and not any(lead["interval"]):
        figures = f"the return is the same in each of {pairs}"
    if lead["verdict"] == UNDECIDED:
        why = "there is too little data for an interval"
        if lead["interval"]:
            why = f"{'it' if lead['faults'] > lead['rival_faults'] else other} faulted more often"
        claim = f"cannot be called better or worse than {other}, because {why}"
    else:
        claim = f"is {lead['verdict']} {'from' if lead['verdict'] == ALIKE else 'than'} {other}"
    faults = (
        f" Faulted episodes are left out: {lead['faults']:,} under {name} play, and "
        f"{lead['rival_faults']:,} under {rival} play."
    )
    return f"{who} {claim}: {figures}." + faults * bool(lead["faults"] or lead["rival_faults"])
