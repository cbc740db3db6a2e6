"""The `simduct` command. Each subcommand parses, calls and prints, and does nothing more."""

from typing import Annotated

import typer

from simduct.cli import (
    bench,
    catalogue,
    check,
    compare,
    datasets,
    evaluate,
    export,
    fit,
    live,
    promotion,
    replay,
    serve,
    train,
    tune,
    watch,
)
from simduct.core.version import VERSION

app = typer.Typer(
    help="Turn a simulator into a fast, reproducible Gymnasium environment, and train a policy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("list")(catalogue.list_tasks)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)
app.command("tune")(tune.tune)
app.command("check")(check.check)
app.command("watch")(watch.watch)
app.command("replay")(replay.replay)
app.command("fit")(fit.fit)
app.command("compare")(compare.compare)
app.command("record")(datasets.record)
app.command("audit")(datasets.audit)
app.command("export")(export.export)
app.command("serve")(serve.serve)
app.command("live")(live.live)
app.command("promote")(promotion.promote)
app.command("rollback")(promotion.rollback)
app.command("bench")(bench.bench)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"simduct {VERSION}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="simduct")
