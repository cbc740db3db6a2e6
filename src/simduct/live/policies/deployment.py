"""Records in a ledger which policy decides, which did so before, and which is on trial."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import safetensors.numpy

from simduct.envs.episodes import Play
from simduct.live.ledger.store import Ledger
from simduct.policy import runs
from simduct.policy.policy import Policy

BUILT_IN = SCRIPTED, RANDOM, IDLE = "scripted", "random", "idle"

_CURVES = "curve", "validation"


@dataclass(frozen=True)
class Snapshot:
    """A policy, with the version by which a ledger knows it.

    Attributes:
        policy: It is None for one of `BUILT_IN`. A plain function cannot be stored.
        record: The record of the run that trained it.
    """

    version: str
    policy: Policy | Play | None = None
    record: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def trained(cls, name: str, policy: Policy, record: Mapping[str, Any]) -> "Snapshot":
        """Return a trained policy under a version made of `name` and a hash of its weights."""
        weights = b"".join(each.tobytes() for _, each in sorted(policy.weights.items()))
        return cls(f"{name}@{hashlib.sha256(weights).hexdigest()[:12]}", policy, record)

    @classmethod
    def stored(cls, ledger: Ledger, version: str) -> "Snapshot | None":
        """Return the ledger's or the built-in policy of this version, or None if there is none."""
        for weights, text in ledger.select(
            "SELECT weights, record FROM policies WHERE version = ?", version
        ).fetchall():
            record = json.loads(text)
            return cls(version, runs.policy_of(safetensors.numpy.load(weights), record), record)
        return cls(version) if version in BUILT_IN else None

    @property
    def budgets(self) -> Mapping[str, float]:
        return dict(self.record.get("settings", {}).get("budgets", {}))

    def store(self, ledger: Ledger) -> None:
        if isinstance(self.policy, Policy):
            record = {**self.record, **{key: [] for key in _CURVES}} | runs.header_of(self.policy)
            row = self.version, runs.serialised(self.policy), json.dumps(record)
            ledger.select("INSERT OR IGNORE INTO policies VALUES (?, ?, ?)", *row)


@dataclass
class Deployment:
    """A ledger's incumbents and its candidate, which are stored in the note "roster".

    The loop, its learner and the commands all change it, and only inside `editing`.

    Attributes:
        line: The versions of the incumbents so far. The last is the present one.
        given: What the loop was last given as its policy.
        learned: Whether the candidate is the learner's.
        running: Whether the candidate has had every event since its trial began.
        trial: The number of the newest trial.
        logged: Whether that trial is evaluated by logged rewards, and not on paper.
        settled_before: How many decisions had settled when the trial began.
        looks: How often the trial has been evaluated.
        judged: The number of decisions at its last evaluation, and the time of the last of them.
    """

    line: list[str] = field(default_factory=list)
    given: str | None = None
    candidate: str | None = None
    learned: bool = False
    running: bool = False
    trial: int = 0
    logged: bool = False
    settled_before: int = 0
    looks: int = 0
    judged: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, ledger: Ledger) -> "Deployment":
        return cls(**ledger.noted("roster") or {})

    @property
    def incumbent(self) -> str:
        return self.line[-1] if self.line else SCRIPTED

    def deploy(self, ledger: Ledger, snapshot: Snapshot, event: str, reason: str) -> None:
        """Make a policy the incumbent, which ends any trial, and write `event` to the journal."""
        snapshot.store(ledger)
        self.line.append(snapshot.version)
        self.end_trial()
        ledger.add_to_journal(event, snapshot.version, reason)

    def start_trial(self, ledger: Ledger, snapshot: Snapshot, *, learned: bool) -> None:
        """Make a policy the candidate. `learned` says whether it is the learner's."""
        snapshot.store(ledger)
        self.candidate, self.running, self.trial = snapshot.version, True, self.trial + 1
        self.learned, self.looks, self.judged = learned, 0, []
        self.settled_before = ledger.last_position("settled")
        ledger.add_to_journal(
            "trial", snapshot.version, f"trial {self.trial}, against {self.incumbent}"
        )

    def reject(self, ledger: Ledger, reason: str) -> None:
        assert self.candidate
        ledger.add_to_journal("rejection", self.candidate, reason)
        self.end_trial()

    def end_trial(self) -> None:
        self.candidate, self.running = None, False


@contextmanager
def editing(ledger: Ledger) -> Iterator[Deployment]:
    """Yield the ledger's deployment within a transaction, and store it at the end."""
    with ledger.transaction():
        yield (deployment := Deployment.of(ledger))
        ledger.note("roster", asdict(deployment))
