"""The command `simduct record`."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated

import typer

from simduct.cli.data import HistoryOptions
from simduct.cli.options import DATASET, TARGET_OR_RUN, Model, Seed, option
from simduct.cli.output import Json, answering, progress_bar
from simduct.cli.permissions import Permissions
from simduct.cli.workers import WorkerOptions
from simduct.learn import recording
from simduct.learn.players import default_player
from simduct.targets.finding import target_or_run
from simduct.view.report import Part


def command(
    *,
    target: Annotated[str, typer.Argument(help=TARGET_OR_RUN)],
    dataset: Annotated[str, option(DATASET)],
    episodes: Annotated[int, option("The number of episodes to record.")] = 100,
    policy: Annotated[
        str | None,
        option(
            "The policy that plays: random, idle, scripted, or a run's folder. The default "
            "is the run given as the target, or else the scripted controller, or else random."
        ),
    ] = None,
    noise: Annotated[
        float,
        option(
            "The deviation of Gaussian noise on actions, whose range counts as [-1, 1]. "
            "For discrete actions, the chance of a random one."
        ),
    ] = 0.0,
    seed: Seed = 0,
    model: Model = None,
    append: Annotated[bool, option("Add the episodes to an existing dataset.", "--append")] = False,
    overwrite: Annotated[bool, option("Replace the dataset.", "--overwrite")] = False,
    max_steps: Annotated[
        int | None,
        option(
            "Cut each episode after this many steps. The default is the horizon, or 10,000 "
            "if there is none."
        ),
    ] = None,
    num_envs: Annotated[int | None, option("The number of instances that play at once.")] = None,
    permissions: Permissions,
    workers: WorkerOptions,
    history: HistoryOptions,
    as_json: Json = False,
) -> None:
    """Play whole episodes into a Minari dataset."""
    with answering(as_json) as answer:
        found, run = target_or_run(target, model, **vars(workers))
        found = permissions.apply_to(history.apply_to(found))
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
        answer.shown = list(_summary(result, policy))
        if found.is_live:
            answer.shown.insert(1, "That return is in-sample, of the training period.")


def _summary(result: recording.Recorded, policy: str) -> Iterator[Part]:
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
