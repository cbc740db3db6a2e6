"""`simduct train` and `simduct eval`."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from simduct.cli.options import (
    TARGET,
    Model,
    NoReport,
    Overwrite,
    RecycleEpisodes,
    RecycleMegabytes,
    Replay,
    Report,
    Seed,
    StepTimeout,
    Target,
    Workers,
)
from simduct.cli.output import FAILED, Json, answering, progress_bar, table
from simduct.cli.reporting import REPORT, add_report
from simduct.core.errors import InputError, require_extra, suggest
from simduct.core.preset import Preset
from simduct.learn import evaluation, runs
from simduct.learn.report import run_sections
from simduct.learn.targets import find_target, target_or_run
from simduct.view.report import Part

_FINE_TUNING = 0.1  # Of the preset's steps and learning rate.

Episodes = Annotated[
    int | None,
    typer.Option(help="Episodes to evaluate on. By default 1000 if compiled, and else 100."),
]


def train(
    target: Target,
    out: Annotated[Path, typer.Option(help="The folder for the run.")],
    seed: Seed = 0,
    steps: Annotated[int | None, typer.Option(help="Transitions to learn from.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change a setting of the preset."),
    ] = None,
    model: Model = None,
    origin: Annotated[Path | None, typer.Option("--from", help="A run to fine-tune.")] = None,
    episodes: Episodes = None,
    device: Annotated[str, typer.Option(help="Where PyTorch runs, such as cuda.")] = "cpu",
    overwrite: Overwrite = False,
    workers: Workers = None,
    step_timeout: StepTimeout = None,
    replay: Replay = None,
    recycle_episodes: RecycleEpisodes = None,
    recycle_megabytes: RecycleMegabytes = None,
    report: Report = None,
    no_report: NoReport = False,
    as_json: Json = False,
) -> None:
    """Train a policy with PPO, and compare it with random and scripted play."""
    with answering(as_json) as answer:
        require_extra("torch", "train", "Training")
        found = find_target(
            target,
            model,
            workers=workers,
            step_timeout=step_timeout,
            replay=replay,
            recycle_episodes=recycle_episodes,
            recycle_megabytes=recycle_megabytes,
        )
        preset = _for_fine_tuning(found.preset, origin) if origin else found.preset
        preset = _changed(preset, [*(settings or ()), *[f"steps={steps}"] * (steps is not None)])
        episodes = evaluation.default_episodes(found) if episodes is None else episodes
        from simduct.learn.train import train as run

        with progress_bar(preset.steps) as show:
            record = run(
                found,
                preset,
                out,
                seed=seed,
                episodes=episodes,
                origin=origin,
                device=device,
                overwrite=overwrite,
                watch=_narrator(show),
            )
        totals = {key: record[key] for key in ("steps", "seconds", "faults", "outside")}
        answer.data = {**_returns(record["scores"]), **totals, "seed": seed, "run": str(out)}
        faults = f", with {record['faults']:,} faults" * bool(record["faults"])
        answer.shown = [
            f"Trained for {record['steps']:,} steps in {record['seconds']:.1f} s{faults}.\n",
            *_comparison(record["scores"]),
            *_strayed("Training", record["outside"]),
            f"The run is in {out}",
            *[f"Its incidents are in {out / runs.INCIDENTS}"] * bool(record["faults"]),
        ]
        answer.status = FAILED if answer.data["mean_return"] is None else 0
        if not no_report:
            sections = functools.partial(run_sections, found, out, record)
            add_report(answer, report or out / REPORT, "Training", target, sections)


def evaluate(
    target: Annotated[str, typer.Argument(help=f"A run's folder. Or a target: {TARGET}")],
    policy: Annotated[Path | None, typer.Option(help="A run to evaluate on the target.")] = None,
    seed: Seed = 0,
    model: Model = None,
    episodes: Episodes = None,
    workers: Workers = None,
    step_timeout: StepTimeout = None,
    as_json: Json = False,
) -> None:
    """Compare a trained policy with random and scripted play, on seeds that it never saw."""
    with answering(as_json) as answer:
        if policy and Path(target).is_dir():
            raise InputError(f"{target} is a run and so is --policy. Give a target, or one run.")
        found, run = target_or_run(target, model, workers=workers, step_timeout=step_timeout)
        learned = runs.load_policy(policy) if (policy := policy or run) else None
        episodes = evaluation.default_episodes(found) if episodes is None else episodes
        measured = evaluation.evaluate(found, learned, episodes, seed)
        scores = {name: dataclasses.asdict(score) for name, score in measured.items()}
        answer.data = {**_returns(scores), "target": found.name, "seed": seed}
        answer.shown = _comparison(scores)
        answer.status = 0 if list(measured.values())[-1].episodes else FAILED


def _changed(preset: Preset, assignments: Sequence[str]) -> Preset:
    changes: dict[str, Any] = {}
    names = vars(preset)
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        name = name.strip().replace("-", "_")
        if name not in names:
            raise InputError(f'There is no setting "{name}". {suggest(name, names)}')
        try:
            value = json.loads(text.lower())
        except ValueError:
            raise InputError(
                f'--set {assignment}: write the value as in "{name}={json.dumps(names[name])}".'
            ) from None
        changes[name] = int(value) if isinstance(value, float) and value.is_integer() else value
    return dataclasses.replace(preset, **changes)


def _for_fine_tuning(preset: Preset, origin: Path) -> Preset:
    """The earlier run's settings, but for those that say how much is done at once and in all."""
    own = "steps", "learning_rate", "num_envs", "rollout"
    earlier = runs.read_record(origin).get("settings", {})
    kept = {name: each for name, each in earlier.items() if name in vars(preset).keys() - own}
    return dataclasses.replace(
        preset,
        steps=math.ceil(preset.steps * _FINE_TUNING),
        learning_rate=preset.learning_rate * _FINE_TUNING,
        **kept,
    )


def _narrator(show: Callable[[int, str], None]) -> Callable[[Any], None]:
    latest = ""

    def watch(now: Any) -> None:
        nonlocal latest
        latest = latest if now.mean_return is None else f", return {now.mean_return:.5g}"
        show(
            now.steps,
            f"{now.steps:,} steps{latest}" + f", {now.faults:,} faults" * bool(now.faults),
        )

    return watch


def _returns(scores: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    keys = {"mean_return": "learned", "random_return": "random", "scripted_return": "scripted"}
    means = {key: scores.get(player, {}).get("mean_return") for key, player in keys.items()}
    return {**means, "scores": scores}


def _comparison(scores: Mapping[str, Mapping[str, Any]]) -> list[Part]:
    formats = {
        "Mean return": ("mean_return", ".2f"),
        "Deviation": ("std_return", ".2f"),
        "Mean length": ("mean_length", ".1f"),
        "Terminated": ("terminated", ".1%"),
        "Episodes": ("episodes", ","),
        "Faults": ("faults", ","),
    }
    rows = (
        [name, *("-" if score[k] is None else format(score[k], f) for k, f in formats.values())]
        for name, score in scores.items()
    )
    shown: list[Part] = [
        table({"Policy": "left"} | dict.fromkeys(formats, "right"), rows),
        "",
    ]
    last, ends = next((name, score["ends"]) for name, score in reversed([*scores.items()]))
    if any(ends.values()):
        shares = ", ".join(f"{name} {share:.1%}" for name, share in ends.items())
        shown.append(f"Under {last} play, episodes ended by: {shares}.")
    if unfinished := sum(score["unfinished"] for score in scores.values()):
        longest = evaluation.LONGEST_ENDLESS_EPISODE
        shown.append(
            f"{unfinished:,} episodes had not ended after {longest:,} steps, and were cut."
        )
    means = _returns(scores)
    share = evaluation.share_of_scripted(
        *(means[f"{k}_return"] for k in ("mean", "random", "scripted"))
    )
    if share is not None:
        shown.append(f"The learned policy gets {share:.1%} of the way from random to scripted.")
    return [*shown, *_strayed("The learned policy", scores.get("learned", {}).get("outside", 0))]


def _strayed(who: str, share: float) -> list[str]:
    sentence = f"{who} used the model outside its region in {100 * share:.2g}% of the steps."
    return [sentence] if share else []
