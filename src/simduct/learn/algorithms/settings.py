"""Changes to an algorithm's settings: from the command line, from a file, and for a --from."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from simduct.core.errors import InputError, suggest
from simduct.core.preset import MOST_REFINEMENT, Preset
from simduct.io import formats
from simduct.io.files import read_text, write_atomically
from simduct.learn.algorithms.listing import Settings
from simduct.policy import runs
from simduct.policy.seen import SEEN_UNTIL, Seen

SETTINGS = "settings.json"
SEARCHED = "searched_until"  # A run's key for the events seen in tuning its settings.

_FORMATS = {each.name: each for each in (formats.SETTINGS, formats.RUN)}
_LARGEST_FILE = 10 * 10**6
_FINE_TUNING = 0.1  # Of the usual steps and learning rate.
_LESS_NOISE, _LEAST_LOG_STD = 1.5, -10.0  # A controller needs less exploring than a blank network.


def setting_named(settings: Settings, name: str) -> str:
    """Return the field of `settings` that a user's spelling means, or raise `InputError`."""
    name, names = name.strip().lower().replace("-", "_"), vars(settings)
    if name not in names:
        raise InputError(f'There is no setting "{name}". {suggest(name, names)}')
    return name


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return a copy of `settings` with these changes. A whole float such as 1e6 becomes an int."""
    whole = {
        setting_named(settings, name): int(v) if isinstance(v, float) and v.is_integer() else v
        for name, v in changes.items()
    }
    return dataclasses.replace(settings, **whole)


def read_value(text: str) -> Any:
    """Parse a setting's value as JSON, accepting "True" as well as "true"."""
    return json.loads(text if '"' in text else text.lower())


def read_assignments(settings: Settings, assignments: Iterable[str]) -> dict[str, Any]:
    """Parse the NAME=VALUE pairs of `--set`, whose values are JSON."""
    changes = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        name = setting_named(settings, name)
        try:
            is_name = isinstance(getattr(settings, name), str)
            changes[name] = text.strip('"') if is_name else read_value(text)
        except ValueError:
            example = json.dumps(getattr(settings, name))
            raise InputError(
                f'--set {assignment}: write the value as in "{name}={example}".'
            ) from None
    return changes


def read_budgets(assignments: Iterable[str]) -> dict[str, float]:
    """Parse the SIGNAL=NUMBER pairs of `--budget`."""
    budgets = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        try:
            budgets[name.strip()] = float(text)
        except ValueError:
            raise InputError(f'--budget {assignment}: write it as in "heat=20".') from None
    return budgets


def write_settings(file: Path, algorithm: str, settings: Settings, **notes: Any) -> None:
    content = {**notes, "algorithm": algorithm, "settings": vars(settings)}
    write_atomically(file, formats.SETTINGS.as_json(content))


def read_settings(path: Path) -> tuple[str | None, dict[str, Any]]:
    """Return the algorithm, if named, and the settings in a search, a run or a JSON object."""
    try:
        content = json.loads(text := read_text(path := _settings_file(path), _LARGEST_FILE))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}.") from None
    match content:
        case {"format": str(kind), "format_version": int(), "algorithm": str(), "settings": {}} if (
            kind in _FORMATS
        ):
            _FORMATS[kind].require(path, content)
            return content["algorithm"], content["settings"]
        case dict() if "format" not in content:
            return None, content
    raise InputError(
        f'{path} must hold settings, as in {{"learning_rate": 0.001}}, and not {text.strip():.60}'
    )


def seen_by_search(path: Path) -> Seen | None:
    """Return the events that were used in tuning these settings; None if they were not tuned.

    `path` is one that `read_settings` has accepted.
    """
    content = json.loads(read_text(_settings_file(path), _LARGEST_FILE))
    is_search = content.get("format") == formats.SETTINGS.name
    seen: Seen | None = content.get(SEEN_UNTIL, {}) if is_search else content.get(SEARCHED)
    return seen


def _settings_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    return path / (SETTINGS if (path / SETTINGS).exists() else runs.RECORD)


def for_correcting(preset: Preset) -> Preset:
    """Return the settings for learning a correction of a scripted controller, from a task's own.

    The noise is on the range of corrections, which is twice as wide as that of the actions.
    """
    return dataclasses.replace(preset, log_std=max(preset.log_std - _LESS_NOISE, _LEAST_LOG_STD))


def for_fine_tuning(usual: Settings, algorithm: str, earlier: Mapping[str, Any]) -> Settings:
    """Return the settings for fine-tuning the run whose record is `earlier`.

    They are that run's, or only its `hidden` and `discount` if it used another algorithm. The batch
    and rollout are the `usual` ones, and the steps and learning rate a tenth of those. Refinement
    keeps its usual length, unless that run had none.
    """
    names = vars(usual).keys() - {"steps", "learning_rate", "num_envs", "rollout"}
    if earlier["algorithm"] != algorithm:
        names &= {"hidden", "discount"}
    kept = {name: value for name, value in earlier["settings"].items() if name in names}
    if "attention" in vars(usual) and "attention" not in kept:  # Only PPO's networks have it.
        kept |= {"attention": 0, "forecast": ""}
    if isinstance(usual, Preset) and kept.get("refinement", 1):
        kept["refinement"] = min(usual.refinement / _FINE_TUNING, MOST_REFINEMENT)
    steps, rate = math.ceil(usual.steps * _FINE_TUNING), usual.learning_rate * _FINE_TUNING
    return changed(usual, kept | {"steps": steps, "learning_rate": rate})
