"""Declares online learning, and starts and stops the learner's process beside the loop."""

import dataclasses
import json
import os
import subprocess
import sys
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from simduct.core.errors import InputError, require_count, require_extra
from simduct.core.preset import Preset
from simduct.io.files import prepare_folder
from simduct.io.forks import detached
from simduct.io.ownership import require_replaceable
from simduct.learn.algorithms.listing import PPO
from simduct.learn.algorithms.settings import changed, for_fine_tuning, setting_named
from simduct.live.ledger.store import Ledger
from simduct.live.policies.gate import FEWEST
from simduct.policy import runs

STATE = "learner.safetensors"
MARK = "learner"  # The key of the token that ties a ledger to its learner's folder, if they move.
DRAIN, STOP = b"d", b"s"
TRIAL = 5000  # Decisions.

_FILES = {STATE: "checkpoint", runs.BEST: "run", runs.LAST: "run", runs.RECORD: "run"}
_THREAD_COUNTS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
_POLL = 0.1  # s
_FIXED = {"hidden", "attention", "forecast", "budgets", "log_std", "unseen"}
_UNUSED = {"steps", "anneal", "credit"}
_STREAMING = {"num_envs": 8, "rollout": 128, "minibatch": 256, "epochs": 4}
_RATE = 0.3  # Times the task's usual learning rate.


@dataclass(frozen=True, eq=False)
class Learning:
    """Online learning: PPO learns from the loop's own decisions, and its policies go on trial.

    Args:
        folder: A run's folder, for the incumbent, the newest policy and the learner's state.
        trial: The number of decisions on which each candidate is evaluated.
        settings: Changes to PPO's settings. An update takes `num_envs * rollout` decisions.
    """

    folder: str | os.PathLike[str]
    _: KW_ONLY
    trial: int = TRIAL
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_count("trial", self.trial, 10**9, least=FEWEST)
        names = {setting_named(Preset(), name) for name in self.settings}
        for name in names & _FIXED:
            raise InputError(f"On a stream, {name} stays as the policy was trained with it.")
        for name in names & _UNUSED:
            raise InputError(f"{name} has no meaning on a stream.")


def signals_of(record: Mapping[str, Any]) -> list[str]:
    """Return the signals that a run's budgets and forecast need besides the reward."""
    settings = record.get("settings", {})
    return [
        *dict.fromkeys([*settings.get("budgets", ()), *filter(None, [settings.get("forecast")])])
    ]


def preset_for(usual: Preset, record: Mapping[str, Any], changes: Mapping[str, Any]) -> Preset:
    """Return PPO's settings for learning on from the run of `record`, with the user's changes."""
    if record.get("settings", {}).get("attention"):
        require_extra("torch", "torch", "Learning with attention")
    own = {**_STREAMING, "learning_rate": _RATE * usual.learning_rate}
    kept = for_fine_tuning(dataclasses.replace(usual, budgets={}), PPO, record)
    own["rollout"] = max(own["rollout"], 2 * vars(kept)["forecast_steps"])
    preset = changed(kept, own | dict(changes))
    assert isinstance(preset, Preset)
    return preset


def require_possible(learning: Learning, policy: object) -> None:
    """Raise unless the learner may write to its folder."""
    folder = Path(learning.folder).expanduser().resolve()
    given = isinstance(policy, str | os.PathLike) and Path(policy).expanduser().resolve()
    if given and folder in (given, given.parent if given.is_file() else None):
        raise InputError(
            "--learn rewrites its folder, so that cannot be the --policy. To go on, leave "
            "--policy out; for another ledger, give --learn a new folder."
        )
    for name, kind in _FILES.items():
        require_replaceable(folder / name, kind, "give --learn another folder")
    prepare_folder(folder)


def claim_folder(learning: Learning, ledger: Ledger) -> None:
    """Tie the learner's folder to this ledger. Raise if it holds a run from anywhere else."""
    folder, mark = Path(learning.folder).expanduser(), ledger.noted(MARK) or uuid.uuid4().hex
    if (folder / runs.RECORD).exists():
        taken = runs.read_record(folder).get(MARK) != mark
    else:  # A learner writes its state before its policies.
        taken = not (folder / STATE).exists() and any((folder / n).exists() for n in _FILES)
    if taken:
        raise InputError(
            f"{folder} holds another run, which was not learned from {ledger.file}. Give --learn "
            "a new folder."
        )
    with ledger.transaction():
        ledger.note(MARK, mark)


class LearnerProcess:
    """The learner's process. It shares only the ledger with the loop, which never waits for it."""

    def __init__(self, learning: Learning, ledger: Path, usual: Preset, seed: int) -> None:
        import psutil

        config = {
            "ledger": str(ledger.resolve()),
            "folder": str(Path(learning.folder).expanduser().resolve()),
            "trial": int(learning.trial),
            "usual": vars(usual),
            "changes": dict(learning.settings),
            "seed": int(seed),
        }
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "simduct.live.learning.learner",
                json.dumps(config, default=float),
            ],
            stdin=subprocess.PIPE,
            stdout=2,
            bufsize=0,
            env=os.environ | dict.fromkeys(_THREAD_COUNTS, "1"),  # The other cores are the loop's.
            **detached(),  # Ctrl-C is for the loop.
        )
        with suppress(psutil.Error):  # It has ended already.
            low = psutil.IDLE_PRIORITY_CLASS if sys.platform == "win32" else 19
            psutil.Process(self._process.pid).nice(low)

    @property
    def status(self) -> int | None:
        """The exit status, or None while the process runs."""
        return self._process.poll()

    def finish(self, hurry: threading.Event) -> None:
        """Wait until it has learned the rest and saved. Once `hurry` is set, it only saves."""
        assert self._process.stdin
        sent = b""
        while self.status is None:
            with suppress(OSError, subprocess.TimeoutExpired):  # OSError, if it has just ended.
                if sent != (command := STOP if hurry.is_set() else DRAIN):
                    self._process.stdin.write(sent := command)
                self._process.wait(_POLL)

    def close(self) -> None:
        with self._process as process:
            process.kill()
