"""Lets commands share whole groups of options, where Typer wants a parameter for each."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command with each dataclass parameter expanded into one option for each field.

    Typer sees the fields, and the command gets the dataclass made of their values.
    """
    parameters = inspect.signature(command).parameters
    groups = {n: p.annotation for n, p in parameters.items() if _is_group(p.annotation)}

    @functools.wraps(command)
    def spread(**values: Any) -> None:
        made = {
            name: group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**values, **made)

    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, own in parameters.items()
        for each in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [own]
        )
    ]
    spread.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    spread.__annotations__ = {each.name: each.annotation for each in flat}
    return spread


def _is_group(annotation: object) -> bool:
    return isinstance(annotation, type) and dataclasses.is_dataclass(annotation)
