"""Evaluates a trial and changes the incumbent. A running loop follows at its next batch."""

import json
import math
import os
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Floats
from simduct.io.times.text import as_text
from simduct.learn.algorithms.ppo.budgets import broken
from simduct.live.ledger.store import USABLE, Ledger
from simduct.live.policies import gate
from simduct.live.policies.deployment import Deployment, Snapshot, editing
from simduct.live.policies.estimates import MOST_CONTEXT, doubly_robust
from simduct.live.policies.logged import MOST_DECISIONS
from simduct.policy.seen import SEEN_UNTIL, is_known, latest, new_from


@dataclass(frozen=True)
class Verdict:
    """The result of evaluating a candidate's trial.

    Attributes:
        evidence: "paper" for the candidate's own paper account, or "logged" for a doubly robust
            estimate from the incumbent's decisions.
        decisions: How many decisions on held-out time could be compared.
        advantage: The candidate's mean reward for a decision, less the incumbent's.
        bound: The advantage's lower confidence bound. Both are None if decisions are too few.
    """

    promoted: bool
    reason: str
    candidate: str
    incumbent: str
    evidence: str
    decisions: int
    advantage: float | None = None
    bound: float | None = None


class _Evidence(NamedTuple):
    times: Floats
    advantages: Floats
    decisions: int
    overspent: str = ""


def promote(ledger: str | os.PathLike[str]) -> Verdict:
    """Make the candidate the incumbent, if its trial shows beyond chance that it is better."""
    with closing(Ledger(ledger)) as opened:
        return evaluate_trial(opened)


def rollback(ledger: str | os.PathLike[str]) -> str:
    """Make the previous incumbent the incumbent again, and return its version."""
    with closing(Ledger(ledger)) as opened, editing(opened) as deployment:
        if len(deployment.line) < 2:
            raise InputError(f"{opened.file} has had no policy before {deployment.incumbent}.")
        *_, earlier, present = deployment.line
        if not Snapshot.stored(opened, earlier) and earlier != deployment.given:
            raise InputError(
                f"Before {present}, the policy was the function {earlier}, which a ledger cannot "
                "keep. Start the loop with it as its policy."
            )
        deployment.line.pop()
        deployment.end_trial()
        opened.add_to_journal("rollback", earlier, f"in place of {present}")
        return earlier


def evaluate_trial(ledger: Ledger, fewest: int = gate.FEWEST) -> Verdict:
    """Test the candidate's advantage, and promote it if that is significant and within budgets.

    The computation holds no write lock, so a running loop does not wait for it.
    """
    with ledger.snapshot():
        if not (version := (trial := Deployment.of(ledger)).candidate):
            raise InputError(
                f"{ledger.file} has no candidate on trial. Run `simduct live` with --shadow RUN."
            )
        candidate = Snapshot.stored(ledger, version) or Snapshot(version)
        trained = [candidate, Snapshot.stored(ledger, trial.incumbent)]
        seen = [each.record.get(SEEN_UNTIL, {}) for each in trained if each and each.record]
        after = new_from(latest(*seen), ledger.kind_of_events())
        found = (_logged if trial.logged else _on_paper)(ledger, trial, candidate, after)
    kind = "logged" if trial.logged else "paper"
    verdict = Verdict(False, "", version, trial.incumbent, kind, found.decisions)
    if (moments := len(np.unique(found.times))) < gate.BLOCKS or found.decisions < fewest:
        own = after in candidate.record.get(SEEN_UNTIL, {}).values()
        whose = "its" if own else "the incumbent's"
        unseen = f" after {as_text(after)}, where {whose} training ended" * (after > -math.inf)
        needed = f"it needs {fewest:,} decisions at {gate.BLOCKS} different times{unseen}"
        return replace(verdict, reason=f"{needed}, and has {found.decisions:,} at {moments:,}")
    judged = [found.decisions, float(found.times[-1])]
    looks = trial.looks + (trial.judged != judged)
    advantage, risk = float(found.advantages.sum()) / found.decisions, gate.risk_at(looks)
    bound = gate.lower_bound(found.times, found.advantages, risk) / found.decisions
    reason = (
        f"its advantage is {advantage:+.3g} a decision over {found.decisions:,}, and at least "
        f"{bound:+.3g} with {100 * (1 - risk):.4g}% confidence{found.overspent}"
    )
    if not all(map(is_known, seen)):
        reason += "; this may be in-sample, as one of the two does not say all that it has seen"
    with editing(ledger) as deployment:
        evaluated = trial.trial, version, trial.looks
        if (deployment.trial, deployment.candidate, deployment.looks) != evaluated:
            return replace(verdict, reason="its trial has just been judged, or has ended")
        deployment.looks, deployment.judged = looks, judged
        if promoted := bound > 0 and not found.overspent:
            deployment.deploy(ledger, candidate, "promotion", reason)
    return replace(verdict, promoted=promoted, reason=reason, advantage=advantage, bound=bound)


def _on_paper(ledger: Ledger, trial: Deployment, candidate: Snapshot, after: float) -> _Evidence:
    """Return the advantages of the candidate's paper account, and any budget that it exceeds."""
    where, bounds = "FROM shadows WHERE trial = ? AND time > ?", (trial.trial, after)
    query = f"SELECT time, total(reward - incumbent_reward), count(decision) {where} GROUP BY time"
    rows = ledger.select(query, *bounds).fetchall()
    times, advantages, counts = np.array(rows).reshape(-1, 3).T
    overspent = ""
    for place, (name, budget) in enumerate(candidate.budgets.items() if counts.any() else ()):
        means = ", ".join(f"avg(json_extract(costs, '$[{who}][{place}]'))" for who in (0, 1))
        own, theirs = ledger.select(f"SELECT {means} {where}", *bounds).fetchone()
        if broken({name: budget}, {name: own}) and own > theirs:
            overspent += f'; but its mean "{name}" is {own:.4g}, over its budget of {budget:g}'
    return _Evidence(times, advantages, int(counts.sum()), overspent)


def _logged(ledger: Ledger, trial: Deployment, _: Snapshot, after: float) -> _Evidence:
    """Return doubly robust advantages for the trial's newest settled decisions."""
    context = f"substr(observation, -{4 * MOST_CONTEXT})"  # The newest rows of a window.
    rows = ledger.select(
        "SELECT decisions.time, coalesce(proposed, decisions.action), shadows.action, "
        f"incumbent_action, propensity, settled.reward, {context} FROM shadows "
        "JOIN settled USING (decision) JOIN decisions ON id = decision "
        f"WHERE trial = ? AND settled.position > ? AND shadows.time > ? AND {USABLE} "
        "ORDER BY id DESC LIMIT ?",
        *(trial.trial, trial.settled_before, after, MOST_DECISIONS),
    ).fetchall()[::-1]
    if not rows:
        return _Evidence(np.zeros(0), np.zeros(0), 0)
    times, *commands, propensities, rewards, seen = zip(*rows, strict=True)
    names, numbers = np.unique([[*map(json.dumps, each)] for each in commands], return_inverse=True)
    taken, own, theirs = numbers.reshape(3, -1)
    chances, each = np.zeros((len(rows), len(names)), np.int8), np.arange(len(rows))
    chances[each, own] += 1
    chances[each, theirs] -= 1
    contexts = np.frombuffer(b"".join(seen), "<f4").reshape(len(rows), -1)
    logged = taken, np.array(propensities), np.array(rewards)
    return _Evidence(np.array(times), doubly_robust(*logged, chances, contexts), len(rows))
