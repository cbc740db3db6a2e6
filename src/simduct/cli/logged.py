"""The command `simduct eval --ledger`."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from simduct.cli.output import Answer, table
from simduct.core.errors import InputError
from simduct.io.times.text import as_text
from simduct.learn.evaluation.intervals import FEWEST_BLOCKS
from simduct.live.policies.logged import LogEvaluation, evaluate_on_log
from simduct.live.scenario import LiveTarget
from simduct.targets.target import Target

_NAMES = {
    "logged": "as it was logged",
    "ips": "by IPS",
    "snips": "by self-normalised IPS",
    "doubly_robust": "doubly robust",
}


def estimate_from(
    answer: Answer, target: Target, runs: Sequence[Path], ledger: Path, *, allow_seen: bool
) -> None:
    """Fill in the answer with a run's reward as estimated from a ledger's decisions.

    Without a run, the estimate is for the scripted policy.
    """
    if not isinstance(target, LiveTarget):
        raise InputError(f"{target.name} is no live task, so it has no --ledger.")
    if len(runs) > 1:
        raise InputError("--ledger judges one run at a time.")
    result = evaluate_on_log(target.task, ledger, runs[0] if runs else None, allow_seen=allow_seen)
    found = {name: getattr(result.estimates, name) for name in _NAMES}
    bounded = math.isfinite(result.estimates.logged.low)
    missing = {} if bounded else {"low": None, "high": None}
    answer.data = {name: each._asdict() | missing for name, each in found.items()} | {
        "decisions": result.decisions,
        "effective": result.estimates.effective,
        "trained_on": result.learned,
        "period": {"start": result.start, "end": result.end, "held_out": result.held_out},
    }
    columns = {"Reward for a decision": "left", "Mean": "right", "95% interval": "right"}
    rows = (
        [_NAMES[n], f"{e.value:.4g}", f"{e.low:.4g} to {e.high:.4g}" if bounded else "-"]
        for n, e in found.items()
    )
    answer.shown = [
        table(columns, rows),
        "",
        f"{result.decisions:,} logged decisions tell as much as {result.estimates.effective:,.0f} "
        "of this policy's own. Each is judged in the state that the logged policy had brought "
        "about, so what a policy does to later states is not in these figures.",
        *_period(result),
        "The intervals are over disjoint blocks of time."
        if bounded
        else f"There is no interval, as that takes decisions at {FEWEST_BLOCKS} different times.",
    ]


def _period(result: LogEvaluation) -> Iterator[str]:
    span = f"from {as_text(result.start)} to {as_text(result.end)}"
    if result.held_out is False:
        yield (
            f"They are {span}, and in-sample: {result.learned:,} of them are from a policy's own "
            "training period, which flatters it."
        )
        return
    if result.held_out:
        yield f"They are held-out, {span}."
    else:
        yield f"They are {span}, and may be in-sample: a policy does not say all that it has seen."
    if result.learned:
        yield f"{result.learned:,} more are left out, as they are from a policy's training period."
