"""How well each task's preset learns: as a benchmark, and as the page of `make baselines`."""

import json
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from simduct.bench.timing import Figure
from simduct.bench.training import PENDULUM, SEEDS, listed, share_of
from simduct.core.catalogue import LIVE_TASKS, PROBLEMS
from simduct.core.errors import require_extra
from simduct.core.preset import Preset
from simduct.io.files import write_atomically
from simduct.learn.evaluation.intervals import interval_of_mean
from simduct.learn.evaluation.scoring import evaluate
from simduct.learn.training.plan import RunPlan
from simduct.policy.runs import load_policy
from simduct.targets.finding import find_target

Records = Sequence[Mapping[str, Any]]

_JUDGED_APART = ("simduct/Ant-v0", "simduct/Fleet-v0")
_PAGE = """\
# Baselines

`make baselines` writes this page, in about half an hour.
If it is stopped, it goes on where it was.

Each figure is what `simduct train ID --seed N` gives: the mean return of PPO's best policy, on
episodes that training never saw. A task's ID is `simduct/NAME-v0`, unless it states a version. The
mean has its 95% interval over the seeds. The share is how far the worst seed gets on the way from
random play to the scripted controller. The settings are those that differ from
[the defaults](training.md#settings). Trading and Recommend play the held-out period of their
generated events, and their intervals leave out
[the luck of that period](scores.md). Trading's are a random walk, so only luck earns above 0.

| Task | Random | Scripted | {seeds} | Mean | Share | Episodes | Settings |
|{rule}
{rows}

Versions: {versions}.
"""


def trained(name: str, root: Path, episodes: int | None = None) -> list[dict[str, Any]]:
    """Train a task with each seed, in folders named after the seeds; return the runs' records."""
    require_extra("tensorboard", "train", "This benchmark")
    from simduct.learn.training.train import RunOptions, train

    target, records = find_target(name), []
    for seed in SEEDS:
        plan = RunPlan(target=target, settings=target.preset, seed=seed, episodes=episodes)
        if not (record := train(plan, root / str(seed), RunOptions(resume=True)))["finished"]:
            raise KeyboardInterrupt
        records.append(record)
    return records


def presets() -> Iterator[Figure]:
    """Measure how well each task's preset learns. Each figure is that of the worst seed."""
    for name in (name for name in PROBLEMS if name not in _JUDGED_APART):
        with tempfile.TemporaryDirectory() as root:
            records = trained(name, Path(root))
            policies = [load_policy(Path(root, str(seed))) for seed in SEEDS]
        shares = [100 * share_of(record["scores"]) for record in records]
        seconds = statistics.mean(record["seconds"] for record in records)
        detail = f"{listed(shares)}; {seconds:.0f} s a run"
        work = f"{name}'s preset, from random to scripted"
        yield Figure(work, min(shares), "%", 90, detail=detail)
        if name == PENDULUM:
            theirs = find_target("Pendulum-v1")
            scores = [evaluate(theirs, policy, 1000, 0)["learned"] for policy in policies]
            means = [score.mean_return for score in scores if score.mean_return is not None]
            work = "The same policies' return on Gymnasium's Pendulum-v1"
            yield Figure(work, min(means), "", -190, detail=listed(means))


def page(tasks: Sequence[Records]) -> str:
    """Return the Markdown of the page of baselines."""
    return _PAGE.format(
        seeds=" | ".join(f"Seed {seed}" for seed in SEEDS),
        rule="---|" * (7 + len(SEEDS)),
        rows="\n".join(f"| {' | '.join(_row(records))} |" for records in tasks),
        versions=", ".join(f"{name} {each}" for name, each in tasks[0][0]["versions"].items()),
    )


def _row(records: Records) -> list[str]:
    first, usual = records[0], vars(Preset())
    random, scripted, learned = (
        [record["scores"][player]["mean_return"] for record in records]
        for player in ("random", "scripted", "learned")
    )
    low, high = interval_of_mean(learned) or (0, 0)
    settings = {name: json.dumps(each) for name, each in first["settings"].items()}
    own = {name: text for name, text in settings.items() if text != json.dumps(usual[name])}
    return [
        first["target"].removeprefix("simduct/").removesuffix("-v0"),
        *(
            f"{value:.1f}"
            for value in (statistics.mean(random), statistics.mean(scripted), *learned)
        ),
        f"{(low + high) / 2:.1f} ± {(high - low) / 2:.1f}",
        f"{min(share_of(record['scores']) for record in records):.1%}",
        f"{first['scores']['learned']['episodes']:,}",
        ", ".join(f"`{name}={text}`" for name, text in own.items()),
    ]


def write(folder: str, file: str) -> None:
    """Train every task of the catalogue in `folder`, and write the page of baselines to `file`."""
    tasks = [trained(name, Path(folder, name)) for name in [*PROBLEMS, *LIVE_TASKS]]
    write_atomically(Path(file), page(tasks).encode())
