"""The command `simduct rollback`."""

from simduct.cli.options import Ledger
from simduct.cli.output import Json, answering
from simduct.live.policies import promotion


def command(ledger: Ledger, as_json: Json = False) -> None:
    """Make the previous incumbent policy of a ledger the incumbent again."""
    with answering(as_json) as answer:
        answer.data = {"policy": (version := promotion.rollback(ledger))}
        answer.shown = [f"{version} is the incumbent again."]
