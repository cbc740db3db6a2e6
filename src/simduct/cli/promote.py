"""The command `simduct promote`."""

from dataclasses import asdict

from simduct.cli.options import Ledger
from simduct.cli.output import FAILED, Json, answering
from simduct.live.policies import promotion


def command(ledger: Ledger, as_json: Json = False) -> None:
    """Make the candidate that ran in shadow the incumbent, if it is better beyond chance."""
    with answering(as_json) as answer:
        verdict = promotion.promote(ledger)
        answer.data, answer.status = asdict(verdict), 0 if verdict.promoted else FAILED
        how = "on paper" if verdict.evidence == "paper" else "by the logged rewards"
        answer.shown = [
            f"{verdict.candidate} {'replaces' if verdict.promoted else 'does not replace'} "
            f"{verdict.incumbent}. Judged {how}, {verdict.reason}."
        ]
