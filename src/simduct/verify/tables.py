"""A verification as tables and sentences, for the terminal and the head of the report."""

from collections import Counter
from collections.abc import Mapping, Sequence

from simduct.learn.requirements.signals import written, written_time
from simduct.learn.requirements.trials import Trial
from simduct.verify.findings import Finding, WatchCommand, findings_of
from simduct.verify.verification import LEARNED, SCRIPTED, CaseResult, Verification
from simduct.view.report import Table

_NAMES = {LEARNED: "The learned policy", SCRIPTED: "The scripted controller"}
_KINDS = {"corner": "corners", "sample": "samples", "search": "from the search"}


def case_summary(
    verification: Verification, result: CaseResult, watch: WatchCommand
) -> tuple[str, Table, str]:
    """Return a case's heading, its table, and lines on the points that the table names."""
    found = {name: findings_of(verification, result, name) for name in result.outcomes}
    notable = [each for own in found.values() for each in own if not each.is_negligible]
    cited = list(dict.fromkeys(each.trial for each in notable))
    notes = _points(verification, result, cited)
    worst = max(found[verification.subject], key=lambda each: each.ratio)
    notes.append(f"To watch the worst: {watch(verification, worst)}")
    return _heading(verification, result), _table(found, cited), "\n".join(notes)


def conclusion(verification: Verification) -> str:
    """Return the verdict on the subject, and how many limits each player meets."""
    sentences = []
    for player in verification.results[0].outcomes:
        found = [
            f for each in verification.results for f in findings_of(verification, each, player)
        ]
        failed, total = sum(not each.passed for each in found), len(found)
        met = f"meets all {total} limits" if total > 1 else "meets its limit"
        sentences.append(
            f"{_NAMES[player]} {f'fails {failed} of {total} limits' if failed else met}."
        )
    if not any(verification.plan.limits.values()):
        sentences.append("There are no requirements, so the cases only had to run to their end.")
    verdict = "PASS" if verification.passed else "FAIL"
    return f"{verdict} on {verification.model}. {' '.join(sentences)}"


def _heading(verification: Verification, result: CaseResult) -> str:
    counts = Counter(trial.kind for trial in result.trials)
    kinds = [
        f"{counts[kind]:,} {words.removesuffix('s') if counts[kind] == 1 else words}"
        for kind, words in _KINDS.items()
        if counts[kind]
    ]
    if (
        verification.is_searched
        and verification.plan.ranges_of(result.case)
        and not counts["search"]
    ):
        kinds.append("none worse in the search")
    return f'Case "{result.case.name}" on {verification.model}: {", ".join(["nominal", *kinds])}'


def _table(found: Mapping[str, Sequence[Finding]], cited: Sequence[Trial]) -> Table:
    """Return a row for each limit. A number in brackets is the place of a trial among `cited`."""
    columns = {"Requirement": "left", "Limit": "right"}
    columns |= {f"Worst {player}": "left" for player in found}
    rows, verdicts = [], {}
    for findings in zip(*found.values(), strict=True):
        limit = findings[0].limit
        row = [limit.label, str(limit.size)] if limit else ["runs to its end", ""]
        for each in findings:
            place = "" if each.is_negligible else f"[{cited.index(each.trial) + 1}]"
            row.append(f"{'pass' if each.passed else 'FAIL'} {each.worst} {place}".strip())
            verdicts[row[-1]] = each.passed
        rows.append(row)
    return Table(columns, rows, verdicts)


def _points(verification: Verification, result: CaseResult, cited: Sequence[Trial]) -> list[str]:
    """Return a line for each trial that is cited, and lines on what was not tested."""
    plan, lines = verification.plan, []
    ranges = plan.ranges_of(result.case)
    for number, trial in enumerate(cited, 1):
        values = [each.describe(v) for each, v in zip(ranges, trial.values, strict=True)]
        where = f": {', '.join(values)}" * (bool(values) and trial.kind != "nominal")
        lines.append(f"[{number}] {trial.kind}{where}")
    held = [
        name if value.ndim else f"{name} {written(float(value), plan.binding.slots[name].unit)}"
        for name, value in plan.held_in(result.case).items()
    ]
    if held:
        lines.append(f"Random in training, but nominal here: {', '.join(held)}")
    if fixed := [each.name for each in plan.ranges if each.name in result.case.start]:
        lines.append(f"Set by the case, and so not varied: {', '.join(fixed)}")
    if (first := result.case.responses[0].first) and plan.limits[result.case.name]:
        lines.append(f"Not measured: the first {written_time(first * plan.task.period)}")
    return lines
