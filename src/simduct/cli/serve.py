"""The command `simduct serve`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from simduct.cli.data import HistoryOptions
from simduct.cli.options import Model, option
from simduct.cli.output import Json, answering
from simduct.cli.workers import WorkerOptions
from simduct.core.errors import require_extra
from simduct.serve.endpoint import Endpoint
from simduct.serve.hosting import HostedTarget, Limits
from simduct.targets.finding import find_target

_ACCESS, _LIMITS = "Access", "Limits"


def command(
    *,
    target: Annotated[
        str, typer.Argument(help="The environment to serve: a Gymnasium ID, or file.py:name.")
    ],
    port: Annotated[int, option("The port to listen on. 0 takes any free port.")] = 8000,
    model: Model = None,
    host: Annotated[
        str,
        option(
            "The address to listen on. Any but loopback needs SIMDUCT_TOKEN and TLS.", panel=_ACCESS
        ),
    ] = Endpoint.host,
    certificate: Annotated[
        Path | None, option("The TLS certificate, as a PEM file.", panel=_ACCESS)
    ] = None,
    key: Annotated[
        Path | None,
        option("The certificate's private key, if it is in a separate file.", panel=_ACCESS),
    ] = None,
    origins: Annotated[
        list[str] | None,
        option(
            "Let web pages from this origin connect. Repeat it for more.",
            "--allow-origin",
            panel=_ACCESS,
        ),
    ] = None,
    text_options: Annotated[
        bool,
        option(
            "Let clients pass text in the options of reset to an environment that is not a "
            "simduct task.",
            "--text-options",
            panel=_ACCESS,
        ),
    ] = False,
    max_clients: Annotated[
        int, option("The most batches that may be open at once.", panel=_LIMITS)
    ] = Limits.clients,
    max_instances: Annotated[
        int | None, option("The most instances in all batches together.", panel=_LIMITS)
    ] = None,
    max_megabytes: Annotated[
        float, option("The largest size of one request, in megabytes.", panel=_LIMITS)
    ] = Limits.megabytes,
    idle: Annotated[
        float,
        option(
            "The seconds without a request after which a client's batch is closed.", panel=_LIMITS
        ),
    ] = Limits.idle,
    linger: Annotated[
        float,
        option(
            "The seconds for which a disconnected client's batch is kept for it.", panel=_LIMITS
        ),
    ] = Limits.linger,
    workers: WorkerOptions,
    history: HistoryOptions,
    as_json: Json = False,
) -> None:
    """Serve batches of an environment to `simduct.connect`, until Ctrl-C."""
    with answering(as_json) as answer:
        for module in ("websockets", "msgpack", "prometheus_client"):
            require_extra(module, "serve", "Serving")
        from simduct.serve.server import serve as run

        endpoint = Endpoint(
            host=host, port=port, certificate=certificate, key=key, origins=origins or ()
        )
        limits = Limits(
            clients=max_clients,
            instances=max_instances,
            megabytes=max_megabytes,
            idle=idle,
            linger=linger,
            text_options=text_options,
        )
        found = history.apply_to(find_target(target, model, **vars(workers)))
        answer.data = run(
            HostedTarget(found, limits),
            endpoint,
            lambda url: print(f"Serving {target} at {url}", file=sys.stderr, flush=True),
        )
        summary = "Served {sessions:,} clients {steps:,} steps, with {faults:,} faults."
        answer.shown = [summary.format(**answer.data)]
