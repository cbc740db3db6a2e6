"""Decides whether an incident names only code that may run without the user's consent.

An incident is a file that anybody may have sent. It may name a registered Gymnasium ID, Gymnasium's
own wrappers, and files under the working folder. Nothing else that it names is imported, not even
to be inspected.
"""

import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from simduct.core.errors import InputError
from simduct.envs.remote.access import is_url
from simduct.faults.incidents import Incident
from simduct.targets.finding import import_from_here
from simduct.workers.parent_context import is_users_file

_DOTTED_NAME = re.compile(r"[^\W\d]\w*(\.\w+)*")
_LOOKED_UP = ("model", "render_mode")  # Arguments whose value chooses from a fixed table.
_USUAL_WORDS = {*sys.stdlib_module_names, "test"}  # "random" and "time" are modules too.
_FORBIDDEN = {"cluster": "a Ray cluster", "video_folder": "a folder to write videos to"}


def require_trusted_target(target: str) -> None:
    """Raise unless `target` is a registered ID, or loads only a file under the working folder."""
    if is_url(target):  # It would be sent the user's token.
        raise _refusal(f"the service {target}")
    source = target if target.endswith(".py") else target.rpartition(":")[0]
    if source.endswith(".py"):
        if not _is_local_file(os.path.expanduser(source)):  # noqa: PTH111
            raise _refusal(f"the file {source}")
    elif source and source not in sys.modules and not _is_local_module(source):
        raise _refusal(f'the module "{source}"')


def require_trusted_spec(spec: EnvSpec) -> None:
    """Raise unless `gymnasium.make(spec)` runs only registered code and the working folder's."""
    alike = [s for s in gymnasium.registry.values() if s.entry_point == spec.entry_point]
    if not (alike or _is_local_creator(spec.entry_point)):
        raise _refusal(f'the entry point "{spec.entry_point}"')
    registered = [item for each in alike for item in each.kwargs.items()]
    _require_plain(dict(item for item in spec.kwargs.items() if item not in registered))
    for wrapper in spec.additional_wrappers:
        entry = wrapper.entry_point
        if not (_is_gymnasium_wrapper(entry) or _is_local_creator(entry)):
            raise _refusal(f'the wrapper "{entry}"')
        _require_plain(wrapper.kwargs)


def require_trusted_episode(incident: Incident) -> None:
    """Raise if the options, attributes or calls of the episode could load other code."""
    uses = [*incident.attributes.items(), *((what[0], what[1:]) for *_, what in incident.events)]
    for name, values in uses:
        if name.startswith("__"):  # Such as __init__, which takes any arguments again.
            raise _refusal(f'the special attribute "{name}"')
        _require_plain({name: values})
    _require_plain(incident.options)


def _require_plain(arguments: object) -> None:
    """Raise if a string among these arguments names code that is not trusted.

    An environment may import or load what an argument names, as Shimmy does with `env_id`.
    """
    for key, text in _texts("", arguments):
        if key in _FORBIDDEN:
            raise _refusal(f'{_FORBIDDEN[key]}, "{text}"')
        if _names_other_code(text) and not (key in _LOOKED_UP and text.isidentifier()):
            raise _refusal(f'"{text:.200}", in the argument "{key}"')


def _texts(key: str, value: object) -> Iterator[tuple[str, str]]:
    """Yield each string in `value`, with the key of the innermost mapping that holds it."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for name, each in value.items():
            yield from _texts(str(name), each)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(key, each)


def _names_other_code(text: str) -> bool:
    """Return whether `text` is a URL, or a path or module outside the working folder."""
    if "://" in text:
        return True
    head = text.partition(":")[0]
    paths = map(os.path.expanduser, (text, text.rpartition(":")[0]))
    if not all(map(_is_under_working_folder, filter(os.path.exists, paths))):
        return True
    if not _DOTTED_NAME.fullmatch(head) or text in _USUAL_WORDS:
        return False
    package = head.partition(".")[0]
    import_from_here()
    exists = package in sys.modules or importlib.util.find_spec(package)
    return bool(exists) and not _is_local_module(package)


def _is_gymnasium_wrapper(entry: str) -> bool:
    module, _, name = entry.partition(":")
    wrapper = getattr(gymnasium.wrappers, name) if name in gymnasium.wrappers.__all__ else None
    return inspect.isclass(wrapper) and wrapper.__module__ == module


def _is_local_creator(entry: Any) -> bool:
    """Return whether an entry point is both found and defined under the working folder.

    A local module also holds what it has imported, such as `os.system`. That does not count.
    """
    if not (isinstance(entry, str) and _is_local_module(entry.partition(":")[0])):
        return False
    try:
        creator = load_env_creator(entry)
    except Exception as error:  # The user's module may raise anything.
        raise InputError(f'The incident names "{entry}", which cannot be loaded: {error}') from None
    return _is_local_module(getattr(creator, "__module__", None) or "")


def _is_local_module(name: str) -> bool:
    """Return whether the module and its parent packages all lie under the working folder."""
    if not _DOTTED_NAME.fullmatch(name):
        return False
    import_from_here()
    package, *parts = name.split(".")
    try:
        spec = importlib.util.find_spec(package)  # For a top-level name, this imports nothing.
    except ValueError:  # It is loaded and has no spec, as `__main__` may be.
        return False
    while spec:
        folders = list(spec.submodule_search_locations or ())
        if spec.has_location and not _is_local_file(str(spec.origin)):
            return False
        if not (spec.has_location or (folders and all(map(_is_under_working_folder, folders)))):
            return False
        if not parts:
            return True
        spec = PathFinder.find_spec(parts.pop(0), folders)
    return False


def _is_local_file(file: str) -> bool:
    """Return whether this is one of the user's Python files under the working folder.

    A virtual environment may lie under the working folder too, but its libraries are not local.
    """
    return _is_under_working_folder(file) and is_users_file(os.path.realpath(file))


def _is_under_working_folder(path: str) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(Path.cwd().resolve())


def _refusal(named: str) -> InputError:
    return InputError(
        f"This incident names {named}, which is neither a registered ID nor a file "
        f"under the working folder, {Path.cwd()}. Replaying it could run anybody's code. Run the "
        "command in your project's folder, name the environment yourself with --target, or add "
        "--trust if you know where the incident comes from."
    )
