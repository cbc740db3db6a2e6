"""`simduct promote` and `simduct rollback`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from simduct.cli.output import FAILED, Json, answering
from simduct.live import promotion

Ledger = Annotated[Path, typer.Argument(help="What `simduct live` was given as --ledger.")]


def promote(ledger: Ledger, as_json: Json = False) -> None:
    """Make the candidate that ran in shadow the incumbent, if it is better beyond chance."""
    with answering(as_json) as answer:
        verdict = promotion.promote(ledger)
        answer.data, answer.status = asdict(verdict), 0 if verdict.promoted else FAILED
        how = "on paper" if verdict.evidence == "paper" else "by the logged rewards"
        answer.shown = [
            f"{verdict.candidate} {'replaces' if verdict.promoted else 'does not replace'} "
            f"{verdict.incumbent}. Judged {how}, {verdict.reason}."
        ]


def rollback(ledger: Ledger, as_json: Json = False) -> None:
    """Put the incumbent before this one back in office."""
    with answering(as_json) as answer:
        answer.data = {"policy": (version := promotion.rollback(ledger))}
        answer.shown = [f"{version} is the incumbent again."]
