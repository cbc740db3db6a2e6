"""`simduct live`."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from simduct.cli.data import Columns, Data, DayFirst, NoFollow, Sort, sources
from simduct.cli.options import Seed
from simduct.cli.output import INTERRUPTED, Json, answering
from simduct.core.errors import InputError, require_extra
from simduct.learn.targets import SCENARIOS, find_target
from simduct.live.exporting import write_dataset
from simduct.live.intake import IDLE
from simduct.live.loop import run
from simduct.live.scenario import Scenario
from simduct.live.times import as_text

_TELL_EVERY = 5  # s


def live(
    target: Annotated[str, typer.Argument(help="A live task: its ID, or file.py:name.")],
    ledger: Annotated[Path, typer.Option(help="The SQLite file. The loop goes on from it.")],
    data: Data = None,
    policy: Annotated[
        str, typer.Option(help="A run's folder; or scripted, random or idle.")
    ] = "scripted",
    explore: Annotated[float, typer.Option(help="The chance of a random action instead.")] = 0.0,
    seed: Seed = 0,
    execute: Annotated[
        bool, typer.Option("--execute", help="Send the actions to the task's real executor.")
    ] = False,
    dataset: Annotated[
        str | None, typer.Option(help="At the end, write the credited decisions to this dataset.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that dataset.")] = False,
    columns: Columns = None,
    day_first: DayFirst = None,
    sort: Sort = False,
    no_follow: NoFollow = False,
    idle: Annotated[
        float, typer.Option(help="Seconds after which a silent partition is not waited for.")
    ] = IDLE,
    growing: Annotated[
        bool, typer.Option("--growing", help="Leave what later lines of the files may precede.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Decide on a stream of events, and keep every decision and outcome in a ledger."""
    with answering(as_json) as answer:
        found = find_target(target)
        if not isinstance(found.source, Scenario):
            raise InputError(f"{target} is no live task. The catalogue's: {', '.join(SCENARIOS)}.")
        scenario = found.source.on(sources(data, columns, day_first, sort, no_follow))
        if dataset:
            require_extra("minari", "data", "--dataset")
        options: dict[str, Any] = {
            "explore": explore,
            "seed": seed,
            "execute": execute,
            "idle": idle,
            "growing": growing,
        }
        totals = run(
            scenario.task, scenario.data, ledger, policy=policy, watch=_teller(), **options
        )
        answer.data = totals | {"ledger": str(ledger), "generated": not scenario.data}
        answer.shown = [*_sentences(answer.data)]
        if dataset:
            steps = write_dataset(scenario.task, ledger, dataset, overwrite, found.name)
            answer.data |= {"dataset": dataset, "transitions": steps}
            answer.shown.append(f'Wrote {steps:,} transitions to the dataset "{dataset}".')
        answer.status = 0 if totals["ended"] else INTERRUPTED


def _teller() -> Callable[[int, float], None]:
    due, told = time.monotonic() + _TELL_EVERY, -1

    def tell(decisions: int, moment: float) -> None:
        nonlocal due, told
        if time.monotonic() > due and decisions != told:
            due, told = time.monotonic() + _TELL_EVERY, decisions
            reached = f", up to {as_text(moment)}" if decisions else ""
            print(f"{decisions:,} decisions{reached}", file=sys.stderr)

    return tell


def _sentences(totals: Mapping[str, Any]) -> Iterator[str]:
    def listed(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)

    if totals["generated"]:
        yield "These events are generated, and none is real. --data gives your own."
    yield (
        f"{totals['ledger']} has {totals['decisions']:,} decisions and {totals['outcomes']:,} "
        f"outcomes, for a total reward of {totals['total_reward']:,.6g}. "
        f"{totals['waiting']:,} decisions can still collect outcomes."
    )
    if totals["unclaimed_outcomes"]:
        yield (
            f"No decision collected {totals['unclaimed_outcomes']:,} of the outcomes, worth "
            f"{totals['unclaimed_reward']:,.6g}."
        )
    if totals["refusals"]:
        yield f"The sandbox refused actions: {listed(totals['refusals'])}."
    if aside := listed(totals["aside"]):
        yield f'Events were left out, and are in its table "aside": {aside}.'
    yield f"Orders: {listed(totals['orders'])}." if totals["orders"] else "All was done on paper."
