"""Formats the scores that `train` and `eval` print."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from simduct.cli.output import table
from simduct.learn.algorithms.ppo.budgets import broken
from simduct.learn.evaluation.held_out import description
from simduct.learn.evaluation.intervals import FEWEST_BLOCKS
from simduct.learn.evaluation.scoring import LONGEST_ENDLESS_EPISODE, RIVALS, share_of_scripted
from simduct.view.report import Part

Scores = Mapping[str, Mapping[str, Any]]

_SHORT = 12  # The longest policy name with which all columns still fit a terminal.
_KEYS = {"mean_return": "learned", "random_return": "random", "scripted_return": "scripted"}


def returns_of(scores: Scores) -> dict[str, Any]:
    """Return the scores for --json, with the three main mean returns at the top level."""
    means = {key: scores.get(player, {}).get("mean_return") for key, player in _KEYS.items()}
    return {**means, "scores": scores}


def with_margin(mean: float | None, interval: Sequence[float] | None, sign: str = "") -> str:
    """Return a mean with half the width of its interval, as in "12.30 ± 0.45"."""
    if mean is None:
        return "-"
    return f"{mean:{sign}.2f}" + (f" ± {(interval[1] - interval[0]) / 2:.2f}" if interval else "")


def verdict_of(interval: Sequence[float] | None) -> str:
    """Return in words what the interval of a difference shows."""
    if not interval or interval[0] <= 0 <= interval[1]:
        return "the difference may be chance"
    return "better" if interval[0] > 0 else "worse"


def score_parts(scores: Scores, period: Mapping[str, Any] | None = None) -> list[Part]:
    """Return the table of scores, and what it shows. `period` is that of a live task, as JSON."""
    if not scores:
        return []
    formats = {
        "Mean length": ("mean_length", ".1f"),
        "Terminated": ("terminated", ".1%"),
        "Episodes": ("episodes", ","),
        "Faults": ("faults", ","),
    }
    if max(map(len, scores)) > _SHORT:
        formats = {name: formats[name] for name in ("Terminated", "Faults")}
    rows = (
        [
            name,
            with_margin(score["mean_return"], score["interval"]),
            *("-" if score[k] is None else format(score[k], f) for k, f in formats.values()),
        ]
        for name, score in scores.items()
    )
    columns = {"Policy": "left"} | dict.fromkeys(["Mean return", *formats], "right")
    shown: list[Part] = [table(columns, rows), "", *_interval_notes(period)]
    judged = [name for name in scores if name not in RIVALS]
    for name in judged or [*scores][-1:]:
        if any((ends := scores[name]["ends"]).values()):
            shares = ", ".join(f"{end} {share:.1%}" for end, share in ends.items())
            shown.append(f"Under {name} play, episodes ended by: {shares}.")
    shown += _tallies(scores)
    if unfinished := sum(score["unfinished"] for score in scores.values()):
        shown.append(
            f"{unfinished:,} episodes had not ended after {LONGEST_ENDLESS_EPISODE:,} steps, "
            "and were cut."
        )
    shown += (warnings := [each for name in judged for each in _warnings(name, scores)])
    shown += [sentence for name in judged for sentence in _leads(name, scores[name])]
    share = share_of_scripted(*(returns_of(scores)[key] for key in _KEYS))
    if share is not None and not warnings and not period:  # A live task's would be mostly chance.
        shown.append(f"The learned policy gets {share:.1%} of the way from random to scripted.")
    return [
        *shown,
        *outside_region_notes("The learned policy", scores.get("learned", {}).get("outside", 0)),
    ]


def _interval_notes(period: Mapping[str, Any] | None) -> list[str]:
    """Return sentences that say where the episodes come from, and what the intervals are over."""
    if not period:
        return ["± is the 95% interval over the episodes."]
    if (blocks := period["blocks"]) >= FEWEST_BLOCKS:
        return [
            description(period),
            f"± is the 95% interval over {blocks} disjoint blocks of time.",
        ]
    return [
        description(period),
        f"There is no interval, so any difference may be chance: it takes {FEWEST_BLOCKS} "
        f"disjoint blocks of time, each as long as an episode, and this period has only {blocks}. "
        "Give more data, train with an earlier --split, or shorten the task's horizon.",
    ]


def _leads(name: str, score: Mapping[str, Any]) -> Iterator[str]:
    for rival, lead in score["leads"].items():
        if rival != "random" and lead["interval"]:
            margin = with_margin(lead["mean"], lead["interval"], "+")
            yield f"{name} against {rival}: {margin}; {verdict_of(lead['interval'])}."


def _tallies(scores: Scores) -> Iterator[str]:
    """Yield a sentence for each tally, such as a profit, whose units a return need not have."""
    for name in dict.fromkeys(name for score in scores.values() for name in score["tallies"]):
        means = (f"{who} {_tally(each, name)}" for who, each in scores.items() if each["tallies"])
        yield f'The mean of "{name}" at the end of an episode: {", ".join(means)}.'


def _tally(score: Mapping[str, Any], name: str) -> str:
    low, high = score["tally_intervals"][name] or (0, 0)
    return f"{score['tallies'][name]:.4g}" + f" ± {(high - low) / 2:.2g}" * (high > low)


def _warnings(name: str, scores: Scores) -> Iterator[str]:
    """Yield a warning for each of idle and random play that the policy does not clearly beat."""
    mean, random, idle = (scores.get(n, {}).get("mean_return") for n in (name, "random", "idle"))
    if mean is None:
        return
    who = f"The {name} policy" if name in ("learned", "guarded") else name
    if idle is not None and mean <= idle:
        yield f"{who} does not beat doing nothing: idle, the safe action alone, gets {idle:.2f}."
    elif (lead := scores[name]["leads"].get("idle")) and (lead["interval"] or [0])[0] <= 0:
        yield f"{who} may beat doing nothing only by chance."
    if random is not None and mean <= random:
        advice = 'See "Training" in docs/reference/troubleshooting.md.'
        yield f"{who} is no better than random play. {advice}"


def budget_notes(scores: Scores, budgets: Mapping[str, float]) -> list[str]:
    """Return a sentence for each budget, with every policy's mean cost."""
    sentences = []
    for name, budget in budgets.items():
        spent = {who: each["costs"][name] for who, each in scores.items() if each["costs"]}
        over = [who for who, cost in spent.items() if broken({name: budget}, {name: cost})]
        means = ", ".join(
            f"{who} {cost:.4g}" + " (over)" * (who in over) for who, cost in spent.items()
        )
        sentences += [f'The mean of "{name}", whose budget is {budget:g}: {means}.'] * bool(spent)
    return sentences


def outside_region_notes(who: str, share: float) -> list[str]:
    """Return a sentence on the `share` of steps outside the model's valid region, if any."""
    sentence = f"{who} used the model outside its region in {100 * share:.2g}% of the steps."
    return [sentence] if share else []
