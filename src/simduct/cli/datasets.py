"""`simduct record` and `simduct audit`."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import typer

from simduct.cli.options import TARGET, Model, Seed, StepTimeout, Workers
from simduct.cli.output import FAILED, Json, answering, progress_bar, table
from simduct.data import audit as auditing
from simduct.data.store import Dataset, find_dataset
from simduct.learn import recording
from simduct.learn.players import default_player
from simduct.learn.provenance import present_fingerprint
from simduct.learn.targets import locate_target, target_or_run
from simduct.view.report import Note, Part

_ID = "A Minari dataset's ID, such as pendulum/random-v0."
_MOST_ROWS = 30


def record(
    target: Annotated[str, typer.Argument(help=f"A run's folder. Or a target: {TARGET}")],
    dataset: Annotated[str, typer.Option(help=_ID)],
    episodes: Annotated[int, typer.Option(help="How many to record.")] = 100,
    policy: Annotated[
        str | None,
        typer.Option(
            help="random, idle, scripted, or a run's folder. By default the run, or else the "
            "scripted controller if there is one, or else random."
        ),
    ] = None,
    noise: Annotated[
        float,
        typer.Option(
            help="The deviation of Gaussian noise on actions, whose range counts as [-1, 1]. "
            "For discrete actions, the chance of a random one."
        ),
    ] = 0.0,
    seed: Seed = 0,
    model: Model = None,
    append: Annotated[bool, typer.Option("--append", help="Add to the dataset.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the dataset.")] = False,
    max_steps: Annotated[
        int | None, typer.Option(help="Cut an episode here. By default the horizon, or 10,000.")
    ] = None,
    num_envs: Annotated[int | None, typer.Option(help="Instances to play at once.")] = None,
    workers: Workers = None,
    step_timeout: StepTimeout = None,
    as_json: Json = False,
) -> None:
    """Play whole episodes into a Minari dataset."""
    with answering(as_json) as answer:
        found, run = target_or_run(target, model, workers=workers, step_timeout=step_timeout)
        policy = policy or (str(run) if run else default_player(found))
        with progress_bar(episodes) as show:
            result = recording.record(
                found,
                dataset,
                episodes,
                policy,
                seed=seed,
                noise=noise,
                max_steps=max_steps,
                num_envs=num_envs,
                overwrite=overwrite,
                append=append,
                watch=lambda done: show(done, f"{done:,} episodes"),
            )
        asked = {"target": found.name, "model": found.model, "policy": policy, "seed": seed}
        answer.data = dataclasses.asdict(result) | asked
        answer.shown = list(_account(result, policy))


def audit(
    dataset: Annotated[str, typer.Argument(help=_ID)],
    target: Annotated[
        str | None, typer.Option(help=f"What the dataset should have been made with. {TARGET}")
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
        answer.shown = list(_story(found, result))
        answer.status = FAILED if any(f.severity == "error" for f in result.findings) else 0


def _story(dataset: Dataset, result: auditing.Audit) -> Iterator[Part]:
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


def _account(result: recording.Recorded, policy: str) -> Iterator[Part]:
    yield (
        f"Recorded {result.episodes:,} episodes and {result.steps:,} transitions, played by "
        f"{policy}. Their mean return is {result.mean_return:.5g}."
    )
    if faulted := result.endings["faulted"]:
        yield f"{faulted:,} of them faulted, and end as truncated before the step that did."
    if cut := result.endings["cut"]:
        yield (
            f"{cut:,} of them were cut after {result.longest:,} steps, and end as truncated. "
            "That limit is --max-steps, or what memory allows for --num-envs instances."
        )
    yield f'"{result.dataset}" has {result.total_episodes:,} episodes, in {result.folder}'
