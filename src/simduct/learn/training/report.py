"""The sections of a training run's HTML report."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from simduct.core.errors import SimductError
from simduct.faults.incidents import load_incident
from simduct.io.ownership import kind_of
from simduct.learn.evaluation.chatter import DEAD_BAND, percentage
from simduct.learn.evaluation.held_out import for_showing
from simduct.learn.seeds import evaluation_seed
from simduct.learn.watching import record_episode
from simduct.policy.runs import INCIDENTS
from simduct.policy.seen import SEEN_UNTIL
from simduct.targets.target import Target
from simduct.view.charts import Chart
from simduct.view.episode import episode_sections
from simduct.view.report import Part, Sections, Table, settings_table

_SETTINGS = ("target", "model", "algorithm", "from", "dataset", "seed", "device", "settings")
_MOST_INCIDENTS = 20


def final_episode(target: Target, folder: Path, record: Mapping[str, Any]) -> dict[str, list[Part]]:
    """Return the sections on an episode of the run's best policy: its film, and its charts."""
    title = "An episode of the learned policy"
    try:
        filmed = for_showing(target, [record[SEEN_UNTIL]])
        if filmed.scored and filmed.scored.held_out is False:
            title += ", in-sample: on events that it has seen"
        episode = record_episode(filmed, str(folder.resolve()), evaluation_seed(record["seed"]))
    except SimductError as error:
        return {title: [f"It could not be played: {error}"]}
    return {heading: list(parts) for heading, parts in episode_sections(title, *episode).items()}


def run_sections(
    target: Target | None, folder: Path, record: Mapping[str, Any], episode: Sections
) -> Sections:
    """Return the learning curves, the chatter, the `final_episode`, the faults and settings."""
    settings = {name: record[name] for name in (*_SETTINGS, "supervision", "versions")}
    if not target:
        return {"Settings": [settings_table(settings)]}
    return {
        "Learning": _learning(record, live=target.is_live),
        "Chatter": _chatter(record["scores"]),
        **episode,
        "Faults": fault_parts(record["faults"], folder / INCIDENTS),
        "Settings": [settings_table(settings)],
    }


def fault_parts(count: int, folder: Path) -> Iterator[Part]:
    """Yield a count of the faults, and a table of the latest incidents in `folder`."""
    if not count:
        yield "There were none."
        return
    files = sorted(file for file in folder.glob("*.json") if kind_of(file) == "incident")
    kinds = Counter(file.name.split("-")[2] for file in files if file.name.count("-") == 3)
    kept = ", ".join(f"{number} {kind}" for kind, number in kinds.items())
    yield f"There were {count:,}. Incidents in {folder}: {kept or 'none'}."
    rows = []
    for file in files[-_MOST_INCIDENTS:]:
        try:
            incident = load_incident(file)
        except SimductError:
            continue
        lines = incident.cause.splitlines() or [""]
        cause = lines[-1] if lines[0].startswith("Traceback") else lines[0]
        rows.append([incident.kind, incident.moment, cause[:200], file.name])
    yield Table(dict.fromkeys(["Kind", "At", "Cause", "File"], "left"), rows)


def _chatter(scores: Mapping[str, Mapping[str, Any]]) -> Iterator[Part]:
    """Yield the travel and reversals of each action, under scripted and learned play."""
    counted = {n: c for n in ("scripted", "learned") if (c := scores.get(n, {}).get("chatter"))}
    if not counted:
        return
    columns = {
        f"{key.capitalize()}, {name}": [percentage(each[key]) for each in chatter.values()]
        for key in ("travel", "reversals")
        for name, chatter in counted.items()
    }
    rows = zip(next(iter(counted.values())), *columns.values(), strict=True)
    yield Table({"Action": "left"} | dict.fromkeys(columns, "right"), list(rows))
    yield (
        f"A change of at most {DEAD_BAND:.2%} of the range counts as no reversal. The table of "
        "scores shows the highest figure among the actions."
    )


def _learning(record: Mapping[str, Any], *, live: bool) -> Iterator[Part]:
    """Yield the learning curves. A live task's baselines are left out, being of another period."""
    validation = "validation, in-sample" if live else "validation"
    kinds = {"training, with noise": record["curve"], validation: record["validation"]}
    if refinement := record.get("refinement"):
        after = [[record["steps"] + steps, mean] for steps, mean in refinement["validation"]]
        kinds["validation, while refining"] = after
    lines = {name: tuple(np.transpose(points)) for name, points in kinds.items() if points}
    if not lines:
        yield "No episode ended during training."
        return
    means = {
        name: record["scores"].get(name, {}).get("mean_return") for name in ("scripted", "random")
    }
    levels = {name: level for name, level in means.items() if not live and level is not None}
    yield Chart("steps", "return", lines, levels=levels)
