"""The command `simduct audit`."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import typer

from simduct.cli.options import DATASET, TARGET, Model, option
from simduct.cli.output import FAILED, Json, answering, table
from simduct.data import audit as auditing
from simduct.data.store import Dataset, find_dataset
from simduct.targets.changes import present_fingerprint
from simduct.targets.finding import locate_target
from simduct.view.report import Note, Part

_MOST_ROWS = 30


def command(
    dataset: Annotated[str, typer.Argument(help=DATASET)],
    target: Annotated[
        str | None, option(f"Check that the dataset was recorded with this target. {TARGET}")
    ] = None,
    model: Model = None,
    as_json: Json = False,
) -> None:
    """Find what would mislead a learner in a Minari dataset. An error gives exit status 1."""
    with answering(as_json) as answer:
        found = find_dataset(dataset)
        given = locate_target(target) if target else None
        result = auditing.audit(found, lambda source: present_fingerprint(source, given, model))
        sources = [{"first_episode": n, **vars(source)} for n, source in found.sources.items()]
        answer.data = {"dataset": dataset, **dataclasses.asdict(result), "sources": sources}
        answer.shown = list(_summary(found, result))
        answer.status = FAILED if any(f.severity == "error" for f in result.findings) else 0


def _summary(dataset: Dataset, result: auditing.Audit) -> Iterator[Part]:
    for each in result.findings:
        count = f" ({each.count:,})" * (each.count > 1)
        title = f"{each.severity.capitalize()}: {each.code}{count}"
        yield Note(each.severity, title, {"Evidence": each.evidence, "Remedy": each.remedy})
    formats = {
        "Lowest": ("lowest", ".4g"),
        "Highest": ("highest", ".4g"),
        "Covered": ("covered", ".0%"),
        "At low edge": ("at_low", ".1%"),
        "At high edge": ("at_high", ".1%"),
    }
    rows = (
        [row["name"], *("-" if row[k] is None else format(row[k], f) for k, f in formats.values())]
        for row in map(vars, result.actions[:_MOST_ROWS])
    )
    yield from (table({"Action": "left"} | dict.fromkeys(formats, "right"), rows), "")
    if len(result.actions) > _MOST_ROWS:
        yield f"--json lists all {len(result.actions):,} elements of the action."
    yield (
        f"{result.episodes:,} episodes, of which {result.terminated:,} terminated, and "
        f"{result.steps:,} transitions."
    )
    for first, source in dataset.sources.items():
        model = f" on {source.model}" * bool(source.model)
        if source.target:
            yield f"From episode {first:,}: {source.target}{model}, played by {source.policy}."
    if rewards := result.rewards:
        yield (
            f"Rewards run from {rewards.lowest:.4g} to {rewards.highest:.4g}, and jump by at most "
            f"{rewards.largest_jump:.4g}. The mean return is {rewards.mean_return:.5g}."
        )
    for code, reason in result.skipped.items():
        yield f"Skipped: {code} ({reason})."
    counts = Counter(finding.severity for finding in result.findings)
    yield f"Errors: {counts['error']}. Warnings: {counts['warning']}."
