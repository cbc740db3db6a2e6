"""How learned policies compare with the scripted controllers: benchmarks, and `make baselines`."""

import json
import math
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from simduct.bench.timing import Figure
from simduct.bench.training import PENDULUM, SEEDS, listed
from simduct.core.catalogue import LIVE_TASKS, PROBLEMS
from simduct.core.errors import require_extra
from simduct.core.preset import Preset
from simduct.io.files import write_atomically
from simduct.learn.evaluation.intervals import interval_of_mean
from simduct.learn.evaluation.scoring import evaluate
from simduct.learn.requirements.plan import Plan
from simduct.learn.training.request import TrainingRequest, new_plan
from simduct.policy.runs import load_policy
from simduct.targets.finding import find_target
from simduct.targets.simulated import require_simulated
from simduct.verify.findings import findings_of
from simduct.verify.verification import verify

Records = Sequence[Mapping[str, Any]]

BOOST = "simduct/Boost-v0"

# The return of an episode with the highest reward at every step, for the tasks that have one.
_HIGHEST = {
    "simduct/CartPoleContinuous-v0": 500,
    "simduct/Pendulum-v0": 0,
    "simduct/TwoLinkArm-v0": 0,
    "simduct/MotorSpeed-v0": 600,
    "simduct/PmsmCurrent-v0": 400,
    "simduct/Buck-v0": 200,
    "simduct/Buck-v1": 200,
    BOOST: 400,
}
_CORRECTED_STEPS = {"simduct/Ant-v0": 200_000}  # Its preset would take half an hour more.
_PAGE = """\
# Baselines

`make baselines` writes this page, in about an hour. If it is stopped, it goes on where it was.

Each return is the mean over episodes that training never saw, and all players of one seed play the
same ones. A task's ID is `simduct/NAME-v0`, unless it states a version. **Cost** is the shortfall
from the highest reward at every step, where a task has one. It is given for the worst seed, as a
multiple of the scripted controller's, so below 1 the policy is the better.

## Plain training

These are the results of `simduct train ID --seed N`. The mean has its 95% interval over the seeds.
The settings are those that differ from [the defaults](training.md#settings). Trading and Recommend
play the held-out period of their generated events, and their intervals leave out
[the luck of that period](scores.md). Trading's are a random walk, so only luck earns above 0.

| Task | Random | Scripted | {seeds} | Mean | Cost | Episodes | Settings |
|{plain_rule}
{plain}

## From the scripted controller

These are the results of the same command with `--from scripted`, for each simulated task with
continuous actions. Each seed has the paired difference from the controller, with its 95% interval.
"Kept" means that no correction beat the controller in validation, so the run holds it alone.
The controllers have the catalogue's gains, some of which [`tune`](../guides/tune.md) can improve.

| Task | Scripted | {seeds} | Cost | Episodes | Steps |
|{corrected_rule}
{corrected}

Versions: {versions}.
"""


def trained(
    name: str, root: Path, episodes: int | None = None, *, from_scripted: bool = False
) -> list[dict[str, Any]]:
    """Train a task with each seed, in folders named after the seeds; return the runs' records."""
    require_extra("tensorboard", "train", "This benchmark")
    from simduct.learn.training.train import RunOptions, train

    steps, records = _CORRECTED_STEPS.get(name) if from_scripted else None, []
    for seed in SEEDS:
        request = TrainingRequest(
            target=name, seed=seed, steps=steps, episodes=episodes, from_scripted=from_scripted
        )
        record = train(new_plan(request), root / str(seed), RunOptions(resume=True))
        if not record["finished"]:
            raise KeyboardInterrupt
        records.append(record)
    return records


def cost_ratios(records: Records) -> list[float]:
    """Return each run's cost as a multiple of the controller's; none if a task has no such cost."""
    if (highest := _HIGHEST.get(records[0]["target"])) is None:
        return []
    pairs = zip(_returns(records, "learned"), _returns(records, "scripted"), strict=True)
    return [(highest - learned) / (highest - scripted) for learned, scripted in pairs]


def presets() -> Iterator[Figure]:
    """Measure plain training against the controllers. Each figure is that of the worst seed."""
    for name in ("simduct/MotorSpeed-v0", "simduct/PmsmCurrent-v0", "simduct/Buck-v1"):
        yield _cost(name, "plain training", 1.3, from_scripted=False)
    with tempfile.TemporaryDirectory() as root:
        trained(PENDULUM, Path(root))
        policies = [load_policy(Path(root, str(seed))) for seed in SEEDS]
    theirs = find_target("Pendulum-v1")
    scores = [evaluate(theirs, policy, 1000, 0)["learned"] for policy in policies]
    means = [score.mean_return for score in scores if score.mean_return is not None]
    work = "The return of Pendulum's policies on Gymnasium's Pendulum-v1"
    yield Figure(work, min(means), "", -190, detail=listed(means))


def corrections() -> Iterator[Figure]:
    """Measure `--from scripted` against the controllers that it starts from."""
    for name in ("simduct/MotorSpeed-v0", "simduct/Buck-v0"):
        yield _cost(name, "a correction", 0.95, from_scripted=True)


def boost() -> Iterator[Figure]:
    """Train Boost on its equations, and verify each policy beside the PI controller on ngspice."""
    plan, shares, failed = Plan(require_simulated(find_target(BOOST, "spice"))), [], []
    with tempfile.TemporaryDirectory() as root:
        trained(BOOST, Path(root))
        verifications = [verify(plan, Path(root, str(seed))) for seed in SEEDS]
    for verification in verifications:
        learned, scripted = (
            [f for case in verification.results for f in findings_of(verification, case, player)]
            for player in ("learned", "scripted")
        )
        own, rival = (
            max(f.value or math.inf for f in found if f.limit and f.limit.metric == "settling_time")
            for found in (learned, scripted)
        )
        shares.append(100 * own / rival)
        failed.append(sum(not finding.passed for finding in learned))
    work = "Boost's longest settling time on ngspice, against the tuned PI controller's"
    yield Figure(work, max(shares), "%", 60, at_most=True, detail=listed(shares))
    yield Figure("The limits that a policy fails there", max(failed), "", 0, at_most=True)


def _cost(name: str, kind: str, most: float, *, from_scripted: bool) -> Figure:
    with tempfile.TemporaryDirectory() as root:
        ratios = cost_ratios(trained(name, Path(root), from_scripted=from_scripted))
    work = f"The cost of {kind} on {name}, against the controller's"
    detail = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    return Figure(work, max(ratios), "x", most, at_most=True, detail=detail)


def page(plain: Sequence[Records], corrected: Sequence[Records]) -> str:
    """Return the Markdown of the page of baselines."""
    return _PAGE.format(
        seeds=" | ".join(f"Seed {seed}" for seed in SEEDS),
        plain_rule="---|" * (7 + len(SEEDS)),
        plain="\n".join(f"| {' | '.join(_plain_row(each))} |" for each in plain),
        corrected_rule="---|" * (5 + len(SEEDS)),
        corrected="\n".join(f"| {' | '.join(_corrected_row(each))} |" for each in corrected),
        versions=", ".join(f"{name} {each}" for name, each in plain[0][0]["versions"].items()),
    )


def _plain_row(records: Records) -> list[str]:
    first, usual, learned = records[0], vars(Preset()), _returns(records, "learned")
    rivals = (statistics.mean(_returns(records, player)) for player in ("random", "scripted"))
    low, high = interval_of_mean(learned) or (0, 0)
    settings = {name: json.dumps(each) for name, each in first["settings"].items()}
    own = {name: text for name, text in settings.items() if text != json.dumps(usual[name])}
    return [
        _short_name(first),
        *(f"{value:.1f}" for value in (*rivals, *learned)),
        f"{(low + high) / 2:.1f} ± {(high - low) / 2:.1f}",
        *_cost_and_episodes(records),
        ", ".join(f"`{name}={text}`" for name, text in own.items()),
    ]


def _corrected_row(records: Records) -> list[str]:
    def lead(record: Mapping[str, Any]) -> str:
        if not record["beat_controller"]:
            return "kept"
        found = record["scores"]["learned"]["leads"]["scripted"]
        half = (found["interval"][1] - found["interval"][0]) / 2
        decimals = max(0, 1 - math.floor(math.log10(half)))
        return f"{found['mean']:+.{decimals}f} ± {half:.{decimals}f}"

    return [
        _short_name(records[0]),
        f"{statistics.mean(_returns(records, 'scripted')):.1f}",
        *map(lead, records),
        *_cost_and_episodes(records),
        f"{records[0]['settings']['steps']:,}",
    ]


def _returns(records: Records, player: str) -> list[float]:
    return [record["scores"][player]["mean_return"] for record in records]


def _short_name(record: Mapping[str, Any]) -> str:
    return str(record["target"]).removeprefix("simduct/").removesuffix("-v0")


def _cost_and_episodes(records: Records) -> tuple[str, str]:
    ratios, episodes = cost_ratios(records), records[0]["scores"]["learned"]["episodes"]
    return f"{max(ratios):.2f}" if ratios else "-", f"{episodes:,}"


def write(folder: str, file: str) -> None:
    """Train every task of the catalogue in `folder`, and write the page of baselines to `file`."""
    plain = [trained(name, Path(folder, name)) for name in [*PROBLEMS, *LIVE_TASKS]]
    corrected = [
        trained(name, Path(folder, "corrected", name), from_scripted=True)
        for name in PROBLEMS
        if not require_simulated(find_target(name)).task.discrete
    ]
    write_atomically(Path(file), page(plain, corrected).encode())
