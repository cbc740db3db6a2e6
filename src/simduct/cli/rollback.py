"""`simduct rollback`."""

from simduct.cli.options import Ledger
from simduct.cli.output import Json, answering
from simduct.live.policies import promotion


def command(ledger: Ledger, as_json: Json = False) -> None:
    """Put the incumbent before this one back in office."""
    with answering(as_json) as answer:
        answer.data = {"policy": (version := promotion.rollback(ledger))}
        answer.shown = [f"{version} is the incumbent again."]
