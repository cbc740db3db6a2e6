"""Finds the TARGET that names something, so that an incident can be replayed without being told."""

import ast
import linecache
import symtable
import sys
from collections.abc import Iterator

from simduct.core.catalogue import PROBLEMS
from simduct.core.model import Model
from simduct.core.problem import Problem
from simduct.core.task import Task
from simduct.workers.parent_context import user_modules

_GUARD = "__name__ == '__main__'"


def task_target(task: Task, model: Model) -> tuple[str | None, str | None]:
    """The TARGET, and the name of its model."""
    for name, problem in [*PROBLEMS.in_use().items(), *_named_values()]:
        if isinstance(problem, Problem) and _same(problem.task, task):
            for label, each in problem.made.items():
                if each is model:
                    return name, label
    for name, value in _named_values():
        if isinstance(value, tuple) and [*map(id, value)] == [id(task), id(model)]:
            return name, None
    return _lone_task(task, model), None


def factory_target(factory: object) -> str | None:
    return next((name for name, value in _named_values() if value is factory), None)


def _same(one: Task, other: Task) -> bool:
    """But for the horizon, which an environment from Gymnasium's registry has changed."""
    return _identities(one) == _identities(other)


def _identities(task: Task) -> list[object]:
    parts = [part for part in vars(task).values() if isinstance(part, dict)]
    return [task.period, task.dtype, *({k: id(each) for k, each in p.items()} for p in parts)]


def _lone_task(task: Task, model: Model) -> str | None:
    """A task is a TARGET by itself only in a file whose one model this is."""
    for prefix, names in _namespaces():
        if name := next((name for name, value in names.items() if value is task), None):
            models = (m for m in names.values() if not isinstance(m, type) and isinstance(m, Model))
            if set(map(id, models)) == {id(model)}:
                return f"{prefix}:{name}"
    return None


def _named_values() -> Iterator[tuple[str, object]]:
    for prefix, names in _namespaces():
        for name, value in names.items():
            yield f"{prefix}:{name}", value


def _namespaces() -> Iterator[tuple[str, dict[str, object]]]:
    """Those of the user's files that can be loaded by their path, without running a program."""
    for name, file in user_modules().items():
        if (names := dict(vars(sys.modules[name]))).get("__package__"):
            continue
        if sys.modules[name] is sys.modules.get("__main__"):  # It may have other names too.
            names = {each: names[each] for each in _set_on_import(file) if each in names}
        yield file, names


def _set_on_import(script: str) -> list[str]:
    """The names outside its guard. Without one there are none, as loading would run it."""
    try:
        statements = ast.parse("".join(linecache.getlines(script))).body
    except SyntaxError:  # It is being edited.
        return []
    others = [
        s for s in statements if not (isinstance(s, ast.If) and ast.unparse(s.test) == _GUARD)
    ]
    if len(others) == len(statements):
        return []
    scope = symtable.symtable(ast.unparse(ast.Module(others, [])), script, "exec")
    return [each.get_name() for each in scope.get_symbols() if each.is_local()]
