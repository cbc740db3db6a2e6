"""Finds what would mislead a learner in a dataset. It keeps only the rewards in memory."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from simduct.core.errors import SimductError
from simduct.core.values import Array, Floats
from simduct.data.coverage import EDGE, ActionCoverage, Histogram
from simduct.data.episode import StoredEpisode
from simduct.data.reading import Transitions, place_of, read_episodes
from simduct.data.store import Dataset, Provenance
from simduct.io.fingerprint import MODEL_KIND

ERRORS = {
    "broken-episode": "Record the dataset again, or leave these out with Minari's filter_episodes.",
    "non-finite": "Leave out these episodes, and find the cause with `simduct check`.",
    "outside-space": "Record the action that the environment took, after it was clipped.",
    "changed": "Record the dataset again, or go back to the version that made it.",
}
WARNINGS = {
    "narrow-actions": "A learner knows nothing of the other actions. Append episodes with --noise.",
    "untried-edge": "A learner may overrate what was never tried. Append episodes with --noise.",
    "saturated-actions": "Append episodes of a gentler or a random policy, or widen the range.",
    "reward-jump": "Look at that step for a glitch of the solver or a sensor. If it is a bonus, "
    "scale it down.",
    "repeated-episodes": "Record with other seeds, or with --noise if every start is the same.",
}

JUMP = 10  # A reward jumps if it changes by over this many times the rewards' usual size.

_LEAST_COVERED = 0.8
_MOST_SATURATED = 0.5
_CHUNK_BYTES = 8 * 10**6
_CHUNK_EPISODES = 1000
_EXAMPLES = 3

CurrentFingerprint = Callable[[Provenance], Mapping[str, str]]
"""Returns the fingerprint that a recording's target has now, or raises `UnknownError`."""


class UnknownError(SimductError):
    """The current fingerprint of a recording's target cannot be computed."""


@dataclass(frozen=True)
class AuditFinding:
    """One problem of a dataset. `count` episodes, transitions, elements or recordings show it."""

    code: str
    severity: str
    count: int
    evidence: str
    remedy: str


@dataclass(frozen=True)
class RewardSummary:
    """Statistics of the finite rewards. A jump is a change from one step to the next."""

    lowest: float
    highest: float
    mean_return: float
    largest_jump: float


@dataclass(frozen=True)
class Audit:
    """The result of an audit. `skipped` says why each incomplete check was not done in full."""

    episodes: int
    steps: int
    terminated: int
    actions: list[ActionCoverage]
    rewards: RewardSummary | None
    findings: list[AuditFinding]
    skipped: dict[str, str]


@dataclass
class _Evidence:
    """The count and the first few examples of each problem found so far, by its code."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def add(self, code: str, example: str, count: int = 1) -> None:
        self.counts[code] += count
        if len(examples := self.examples.setdefault(code, [])) <= _EXAMPLES:
            examples.append(example if len(examples) < _EXAMPLES else "...")

    def findings(self) -> Iterator[AuditFinding]:
        for severity, remedies in (("error", ERRORS), ("warning", WARNINGS)):
            for code in filter(self.examples.__contains__, remedies):
                evidence = "; ".join(self.examples[code])
                yield AuditFinding(code, severity, self.counts[code], evidence, remedies[code])


def audit(dataset: Dataset, current_fingerprint: CurrentFingerprint) -> Audit:
    """Read a whole dataset once, and return its statistics and its problems."""
    notes = _Evidence()
    leaves = dataset.layouts.actions.leaves
    histograms = [Histogram(leaf) for leaf in leaves if not leaf.dtype.hasobject]
    kept = [(np.empty(0), np.empty(0, np.int32), np.empty(0, np.bool_))]
    for steps in _chunks(dataset, notes):
        if non_finite := list(steps.non_finite()):
            count = np.count_nonzero(np.any([flags for flags, _ in non_finite], axis=0))
            notes.add("non-finite", non_finite[0][1], int(count))
        for histogram in histograms:
            histogram.add(histogram.leaf.pick(steps.actions))
        kept.append((steps.rewards, steps.episodes.astype(np.int32), steps.terminated))
    rewards, episodes, terminated = map(np.concatenate, zip(*kept, strict=True))
    if not dataset.episodes:
        notes.add("broken-episode", "the dataset has no episodes", 0)
    elif len(rewards) != dataset.steps and "broken-episode" not in notes.counts:
        mismatch = f"its metadata counts {dataset.steps:,} steps, but it has {len(rewards):,}"
        notes.add("broken-episode", mismatch, 0)
    actions = [each for histogram in histograms for each in histogram.coverage()]
    for each in actions:
        _check_actions(each, notes)
    summary = _check_rewards(rewards, episodes, terminated, notes)
    _check_sources(dataset, current_fingerprint, notes)
    ends, findings = int(np.count_nonzero(terminated)), list(notes.findings())
    return Audit(dataset.episodes, len(rewards), ends, actions, summary, findings, notes.skipped)


def _chunks(dataset: Dataset, notes: _Evidence) -> Iterator[Transitions]:
    """Yield the readable episodes, several at a time. Note those that are broken or repeated."""
    chunk: dict[int, StoredEpisode] = {}
    firsts: dict[bytes, int] = {}
    size = 0
    for number, episode in read_episodes(dataset):
        if problem := episode if isinstance(episode, str) else episode.misplaced_end():
            notes.add("broken-episode", f"episode {number}: {problem}")
        if isinstance(episode, str):
            continue
        if (first := firsts.setdefault(_digest(episode), number)) != number:
            notes.add("repeated-episodes", f"episode {number} equals episode {first}")
        chunk[number] = episode
        size += len(episode) * dataset.layouts.step_bytes
        if size >= _CHUNK_BYTES or len(chunk) == _CHUNK_EPISODES:
            yield Transitions.of(dataset, chunk)
            chunk, size = {}, 0
    if chunk:
        yield Transitions.of(dataset, chunk)


def _digest(episode: StoredEpisode) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for array in (*episode.observations, *episode.actions, episode.rewards):
        digest.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return digest.digest()


def _check_actions(element: ActionCoverage, notes: _Evidence) -> None:
    if element.outside:
        span = f"{element.name} runs from {element.lowest:.4g} to {element.highest:.4g}"
        notes.add("outside-space", f"{span}, past its limits", element.outside)
    if element.covered is None or element.at_low is None or element.at_high is None:
        return
    if element.covered < (_LEAST_COVERED if element.continuous else 1):
        whole = "range" if element.continuous else "values"
        notes.add("narrow-actions", f"{element.name} covers {element.covered:.0%} of its {whole}")
    if not element.continuous:
        return
    shares = {"lower": element.at_low, "upper": element.at_high}
    if untried := " or ".join(side for side, share in shares.items() if not share):
        evidence = f"{element.name} is never within {EDGE:.0%} of its {untried} limit"
        notes.add("untried-edge", evidence)
    if (share := element.at_low + element.at_high) > _MOST_SATURATED:
        notes.add("saturated-actions", f"{element.name} is at a limit in {share:.0%} of the steps")


def _check_rewards(
    rewards: Floats, episodes: Array, terminated: Array, notes: _Evidence
) -> RewardSummary | None:
    """Note large jumps and summarise the rewards. A terminal reward never counts as a jump."""
    if not (finite := np.isfinite(rewards)).any():
        return None
    usable = rewards[finite]
    with np.errstate(invalid="ignore", over="ignore"):
        jumps = np.abs(np.diff(rewards))
        mean_return = np.nan_to_num(usable.sum() / len(np.unique(episodes)))
    jumps[(episodes[1:] != episodes[:-1]) | terminated[1:] | ~finite[1:] | ~finite[:-1]] = 0
    limit = JUMP * _usual_size(rewards[finite & ~terminated])
    rows = np.flatnonzero(jumps > limit)
    for row in rows[np.argsort(-jumps[rows], kind="stable")[: _EXAMPLES + 1]].tolist():
        place = place_of(episodes, row + 1)
        notes.add("reward-jump", f"from {rewards[row]:.4g} to {rewards[row + 1]:.4g} in {place}")
    notes.counts["reward-jump"] = len(rows)
    largest = np.nan_to_num(jumps.max(initial=0))
    return RewardSummary(*map(float, (usable.min(), usable.max(), mean_return, largest)))


def _usual_size(rewards: Floats) -> float:
    """Return the spread between the 1st and 99th percentiles or, if none, the median magnitude."""
    if not len(nonzero := rewards[rewards != 0]):
        return np.inf
    low = np.quantile(rewards, 0.01, method="higher")
    high = np.quantile(rewards, 0.99, method="lower")
    return float(high - low if high > low else np.median(np.abs(nonzero)))


def _check_sources(dataset: Dataset, current: CurrentFingerprint, notes: _Evidence) -> None:
    if not dataset.sources:
        notes.skipped["changed"] = "simduct did not record it, so it has no fingerprint"
    for episodes, source in dataset.recordings():
        first, last = episodes.start, episodes.stop - 1
        try:
            if not source.fingerprint:
                raise UnknownError(f"the episodes from {first} on have no fingerprint")
            now = current(source)
        except UnknownError as error:
            notes.skipped["changed"] = str(error).rstrip(".")
            continue
        parts = [part for part, was in source.fingerprint.items() if now.get(part) != was]
        if parts := [part for part in parts if part != MODEL_KIND]:
            made = f"episodes {first} to {last} were made with another {' and '.join(parts)}"
            notes.add("changed", f"{made}, or another version of it")
