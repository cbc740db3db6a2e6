"""Formats the scores that `train` and `eval` print."""

from collections.abc import Iterator, Mapping
from typing import Any

from simduct.cli.output import table
from simduct.cli.verdicts import Scores, title_of, verdicts, with_margin
from simduct.learn.algorithms.ppo.budgets import broken
from simduct.learn.evaluation.chatter import percentage
from simduct.learn.evaluation.held_out import description
from simduct.learn.evaluation.intervals import FEWEST_BLOCKS
from simduct.learn.evaluation.scoring import LONGEST_ENDLESS_EPISODE, RIVALS
from simduct.view.report import Part, Table

_WIDTH, _GAP = 80, 3  # Characters: of a terminal, and between two columns.
_KEYS = {"mean_return": "learned", "random_return": "random", "scripted_return": "scripted"}


def returns_of(scores: Scores) -> dict[str, Any]:
    """Return the scores for --json, with the three main mean returns at the top level."""
    means = {key: scores.get(player, {}).get("mean_return") for key, player in _KEYS.items()}
    return {**means, "scores": scores}


def score_parts(scores: Scores, period: Mapping[str, Any] | None = None) -> list[Part]:
    """Return the verdicts, the table of scores and its notes. `period` is that of a live task."""
    if not scores:
        return []
    drawn = _table(scores)
    shown: list[Part] = [
        *verdicts(scores, period),
        "",
        drawn,
        "",
    ]
    if period or any(score["interval"] for score in scores.values()):
        shown += _interval_notes(period)
    if "Travel" in drawn.columns:
        shown.append("Travel is an action's mean change in a step, as a share of its range.")
    if "Reversals" in drawn.columns:
        shown.append("Reversals is the share of steps in which it changes direction.")
    judged = [name for name in scores if name not in RIVALS]
    for name in judged or [*scores][-1:]:
        if any((ends := scores[name]["ends"]).values()):
            shares = ", ".join(f"{end} {share:.1%}" for end, share in ends.items())
            shown.append(f"Under {name} play, episodes ended by: {shares}.")
    shown += _tallies(scores)
    shown += [
        f"Under {name} play, {score['unfinished']:,} episodes had not ended after "
        f"{LONGEST_ENDLESS_EPISODE:,} steps, and were cut."
        for name, score in scores.items()
        if score["unfinished"]
    ]
    shown += [each for name in judged for each in _warnings(name, scores)]
    if period and "scripted" in scores:  # What a live task earns over doing nothing is its worth.
        shown += [each for name in judged for each in _lead_over_idle(name, scores[name])]
    return [
        *shown,
        *outside_region_notes("The learned policy", scores.get("learned", {}).get("outside", 0)),
    ]


def _table(scores: Scores) -> Table:
    """Return the table of scores, less the columns that matter least if it would be too wide."""

    def cells(key: str, spec: str) -> list[str]:
        return ["-" if each[key] is None else format(each[key], spec) for each in scores.values()]

    def highest(key: str) -> list[str]:
        """Return each policy's figure for the element of its action that has the highest."""
        shares = ([c[key] for c in each.get("chatter", {}).values()] for each in scores.values())
        return [percentage(max((s for s in row if s is not None), default=None)) for row in shares]

    columns = {
        "Policy": [*scores],
        "Mean return": [with_margin(s["mean_return"], s["interval"]) for s in scores.values()],
        "Length": cells("mean_length", ".1f"),
        "Terminated": cells("terminated", ".1%"),
        "Faults": cells("faults", ","),
    }
    chatter = {"Travel": highest("travel"), "Reversals": highest("reversals")}
    columns |= {heading: column for heading, column in chatter.items() if set(column) != {"-"}}
    zeros = [h for h in ("Terminated", "Faults") if not any(s[h.lower()] for s in scores.values())]
    for heading in ("Length", *zeros, "Reversals", "Travel"):
        if sum(_GAP + max(map(len, [h, *column])) for h, column in columns.items()) - _GAP > _WIDTH:
            columns.pop(heading, None)
    sides = dict.fromkeys(columns, "right") | {"Policy": "left"}
    return table(sides, zip(*columns.values(), strict=True))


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


def _lead_over_idle(name: str, score: Mapping[str, Any]) -> Iterator[str]:
    if (lead := score.get("leads", {}).get("idle", {})).get("interval") and "verdict" in lead:
        margin = with_margin(lead["mean"], lead["interval"], "+")
        yield f"{name} against idle: {margin}; {lead['verdict']}."


def _tallies(scores: Scores) -> Iterator[str]:
    """Yield a sentence for each tally, such as a profit, whose units a return need not have."""
    for name in dict.fromkeys(name for score in scores.values() for name in score["tallies"]):
        means = (f"{who} {_tally(each, name)}" for who, each in scores.items() if each["tallies"])
        yield f'The mean of "{name}" at the end of an episode: {", ".join(means)}.'


def _tally(score: Mapping[str, Any], name: str) -> str:
    low, high = score.get("tally_intervals", {}).get(name) or (0, 0)
    return f"{score['tallies'][name]:.4g}" + f" ± {(high - low) / 2:.2g}" * (high > low)


def _warnings(name: str, scores: Scores) -> Iterator[str]:
    """Yield a warning for each of idle and random play that the policy does not clearly beat."""
    mean, random, idle = (scores.get(n, {}).get("mean_return") for n in (name, "random", "idle"))
    if mean is None:
        return
    who, lead = title_of(name, capital=True), scores[name].get("leads", {}).get("idle")
    if idle is not None and mean <= idle:
        yield f"{who} does not beat doing nothing, which gets {with_margin(idle, None)}."
    elif lead and lead["interval"] and lead["interval"][0] <= 0:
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
