"""`simduct serve`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from simduct.cli.data import History
from simduct.cli.groups import with_groups
from simduct.cli.options import Model
from simduct.cli.output import Json, answering
from simduct.cli.workers import Workers
from simduct.core.errors import require_extra
from simduct.serve.door import Door
from simduct.serve.offer import Limits, Offer
from simduct.targets.finding import find_target

_ACCESS, _LIMITS = "Access", "Limits"


@with_groups
def command(
    *,
    target: Annotated[str, typer.Argument(help="A Gymnasium ID, or file.py:name.")],
    port: Annotated[int, typer.Option(help="0 takes any that is free.")] = 8000,
    model: Model = None,
    host: Annotated[
        str,
        typer.Option(help="Any but loopback needs SIMDUCT_TOKEN and TLS.", rich_help_panel=_ACCESS),
    ] = Door.host,
    certificate: Annotated[
        Path | None, typer.Option(help="A PEM file, for TLS.", rich_help_panel=_ACCESS)
    ] = None,
    key: Annotated[
        Path | None, typer.Option(help="Its key, if that is apart.", rich_help_panel=_ACCESS)
    ] = None,
    origins: Annotated[
        list[str] | None,
        typer.Option("--allow-origin", help="A web page's, to let it in.", rich_help_panel=_ACCESS),
    ] = None,
    text_options: Annotated[
        bool,
        typer.Option(
            "--text-options", help="Pass text in reset's options on.", rich_help_panel=_ACCESS
        ),
    ] = False,
    max_clients: Annotated[
        int, typer.Option(help="Batches at once.", rich_help_panel=_LIMITS)
    ] = Limits.clients,
    max_instances: Annotated[
        int | None, typer.Option(help="In all batches together.", rich_help_panel=_LIMITS)
    ] = None,
    max_megabytes: Annotated[
        float, typer.Option(help="Of one request.", rich_help_panel=_LIMITS)
    ] = Limits.megabytes,
    idle: Annotated[
        float,
        typer.Option(help="Seconds until a silent client is reaped.", rich_help_panel=_LIMITS),
    ] = Limits.idle,
    linger: Annotated[
        float, typer.Option(help="Seconds for a client to reconnect.", rich_help_panel=_LIMITS)
    ] = Limits.linger,
    workers: Workers,
    history: History,
    as_json: Json = False,
) -> None:
    """Serve batches of an environment to `simduct.connect`, until Ctrl-C."""
    with answering(as_json) as answer:
        for module in ("websockets", "msgpack", "prometheus_client"):
            require_extra(module, "serve", "Serving")
        from simduct.serve.server import serve as run

        door = Door(host=host, port=port, certificate=certificate, key=key, origins=origins or ())
        limits = Limits(
            clients=max_clients,
            instances=max_instances,
            megabytes=max_megabytes,
            idle=idle,
            linger=linger,
            text_options=text_options,
        )
        found = history.given_to(find_target(target, model, **vars(workers)))
        answer.data = run(
            Offer(found, limits),
            door,
            lambda url: print(f"Serving {target} at {url}", file=sys.stderr, flush=True),
        )
        answer.shown = [
            "Served {sessions:,} clients {steps:,} steps, with {faults:,} faults.".format(
                **answer.data
            )
        ]
