"""The `simduct` command: it lists the subcommands, and imports the one that is asked for.

It stands outside the package because importing that loads Gymnasium, which alone takes longer
than `simduct --help` should.
"""

import atexit
import gc
import importlib
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

# Each subcommand's module in `simduct.cli`, which has a function `command`, and its summary.
_PANELS = {
    "Look at an environment": {
        "list": ("catalogue", "Show the tasks in the catalogue."),
        "check": ("check", "Find what is wrong with an environment before training."),
        "watch": ("watch", "Watch a task, a policy or an incident."),
        "replay": ("replay", "Run a fault again, and show what led to it."),
    },
    "Get a policy": {
        "train": ("train", "Train a policy."),
        "eval": ("evaluate", "Compare runs with random and scripted play."),
        "verify": ("verify", "Test a policy against requirements, at every corner."),
        "tune": ("tune", "Tune the scripted controller, or the training settings."),
        "export": ("export", "Write a policy as ONNX."),
    },
    "Models and data": {
        "fit": ("fit", "Fit a fast surrogate to a slow model or to a log."),
        "compare": ("compare", "Show where two models of a task differ."),
        "record": ("record", "Play episodes into a Minari dataset."),
        "audit": ("audit", "Find what would mislead a learner in a dataset."),
    },
    "Streams of events": {
        "live": ("live", "Decide on a stream, and keep a ledger."),
        "promote": ("promote", "Make a ledger's candidate the incumbent, if it is better."),
        "rollback": ("rollback", "Make the previous policy the incumbent again."),
    },
    "More": {
        "serve": ("serve", "Serve an environment to other machines."),
        "bench": ("bench", "Measure simduct against its targets."),
    },
}
MODULES = {name: module for panel in _PANELS.values() for name, (module, _) in panel.items()}


class _Subcommands(TyperGroup):
    """The group of subcommands, each of which is an empty stand-in until it is asked for."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in MODULES:
            self.add_command(TyperCommand(name))

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Write the help as plain text, because loading Rich would double the time."""
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        for title, panel in _PANELS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:8}", text) for name, (_, text) in panel.items()])
        formatter.write(
            "\n`simduct COMMAND --help` tells more, and `simduct --version` the version."
        )

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        assert name
        from simduct.cli.groups import with_groups

        module = importlib.import_module(f"simduct.cli.{MODULES[name]}")
        alone = typer.Typer(add_completion=False)
        alone.command(name)(with_groups(module.command))
        command = typer.main.get_command(alone)
        for option in command.get_params(ctx):
            if getattr(option, "is_flag", False):  # Typer would show <bool>, as if it took a value.
                option.metavar = ""
        return name, command, rest


app = typer.Typer(
    cls=_Subcommands,
    help="Turn a simulator into a fast, reproducible Gymnasium environment, and train a policy.",
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"simduct {importlib.import_module('simduct').__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _common(
    ctx: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    if not ctx.invoked_subcommand:
        print(ctx.get_help())


def _hasten_exit() -> None:
    if "numba" in sys.modules:
        importlib.import_module("simduct.cli.exiting").skip_last_collection()


def main() -> None:
    atexit.register(_hasten_exit)  # The first to be registered is the last to run.
    # PyTorch and Numba make a million lasting objects. The collector would walk over them again
    # and again while they are imported. Freezing them would leave users' open files unflushed.
    gc.set_threshold(100_000)
    app(prog_name="simduct")
