"""`simduct eval --ledger`."""

from collections.abc import Sequence
from pathlib import Path

from simduct.cli.output import Answer, table
from simduct.core.errors import InputError
from simduct.learn.targets.target import Target
from simduct.live.policies.logged import judge_by_log
from simduct.live.scenario import Scenario

_NAMES = {
    "logged": "as it was logged",
    "ips": "by IPS",
    "snips": "by self-normalised IPS",
    "doubly_robust": "doubly robust",
}


def estimate_from(answer: Answer, target: Target, runs: Sequence[Path], ledger: Path) -> None:
    """Without a run, the scripted policy is judged."""
    if not isinstance(target.source, Scenario):
        raise InputError(f"{target.name} is no live task, so it has no --ledger.")
    if len(runs) > 1:
        raise InputError("--ledger judges one run at a time.")
    judged = judge_by_log(target.source.task, ledger, runs[0] if runs else None)
    found = {name: getattr(judged.estimates, name) for name in _NAMES}
    answer.data = {name: each._asdict() for name, each in found.items()} | {
        "decisions": judged.decisions,
        "effective": judged.estimates.effective,
        "trained_on": judged.learned,
    }
    columns = {"Reward for a decision": "left", "Mean": "right", "95% interval": "right"}
    rows = ([_NAMES[n], f"{e.value:.4g}", f"{e.low:.4g} to {e.high:.4g}"] for n, e in found.items())
    answer.shown = [
        table(columns, rows),
        "",
        f"{judged.decisions:,} logged decisions tell as much as {judged.estimates.effective:,.0f} "
        "of this policy's own. Each is judged in the state that the logged policy had brought "
        "about, so what a policy does to later states is not in these figures.",
    ]
    if judged.learned:
        answer.shown.append(
            f"{judged.learned:,} of them are from its own training period, which flatters it."
        )
