"""Generate the site's API reference and command reference."""

import html
import inspect
import json
import re
from types import ModuleType
from typing import Any

import typer

import simduct
from simduct_command import MODULES, app


def pages(manual: str) -> dict[str, str]:
    """Return the Markdown of each generated page by its name. `manual` is all the written pages."""
    modules = (simduct, simduct.draw, simduct.live)
    api = {module.__name__.replace(".", "-"): _api_page(module, manual) for module in modules}
    return api | {"commands": _commands_page()}


def _api_page(module: ModuleType, manual: str) -> str:
    """Return a page that has mkdocstrings document each public name of a module."""
    parts = [f"# API of {module.__name__}", inspect.getdoc(module) or ""]
    for name in sorted(module.__all__, key=str.lower):
        if not inspect.ismodule(value := getattr(module, name)):
            members = json.dumps(_public_methods(value, manual) or False)
            parts.append(f"::: {module.__name__}.{name}\n    options:\n      members: {members}")
    return "\n\n".join(parts) + "\n"


def _public_methods(value: object, manual: str) -> list[str]:
    """Return the methods that users implement, as in a protocol, or that the manual calls."""
    if not inspect.isclass(value):
        return []
    methods = [n for n, each in vars(value).items() if inspect.isfunction(each) and n[0] != "_"]
    if getattr(value, "_is_protocol", False):
        return methods
    return [name for name in methods if re.search(rf"(?i){value.__name__}\.{name}\(", manual)]


def _commands_page() -> str:
    group: Any = typer.main.get_command(app)
    root = typer.Context(group, info_name="simduct")
    parts = ["# Commands", "`simduct COMMAND --help` prints the same in a terminal."]
    for name in sorted(MODULES):
        _, command, _ = group.resolve_command(root, [name])
        context = typer.Context(command, parent=root, info_name=name)
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        records = filter(None, (each.get_help_record(context) for each in command.params))
        rows = [f"| `{flags.strip()}` | {_as_cell(meaning)} |" for flags, meaning in records]
        parts += [f"## simduct {name}", html.escape(command.help, quote=False), f"    {usage}"]
        parts.append("\n".join(["| Argument or option | Meaning |", "|---|---|", *rows]))
    return "\n\n".join(parts) + "\n"


def _as_cell(text: str) -> str:
    """Return plain text as the content of a Markdown table's cell."""
    escaped = html.escape(" ".join(text.replace("\\[", "[").split()), quote=False)
    return re.sub(r"([|*\[\]])", r"\\\1", escaped)
