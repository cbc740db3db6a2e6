"""Finds the TARGET that names a task or a factory, so that an incident can say how to replay it.

An environment that a command or a Gymnasium ID made is told its name. One made in Python, as by
`simduct.make(task, model)`, gets only objects, yet its incident must name a top-level variable in
the user's files that holds them. Python objects do not know their names, so this module searches
the user's loaded modules for them. Noting the caller's frame at construction would not replace the
search: the variable is assigned only afterwards, and often in another file. The search runs only
when an incident is written or a batch is pickled, and a name that it misses costs the user only a
`--target`.
"""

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
    """Return the TARGET that names this task on this model, and the model's name in it.

    Either is None if it is not found.
    """
    for name, problem in [*PROBLEMS.in_use().items(), *_named_values()]:
        if isinstance(problem, Problem) and _identities(problem.task) == _identities(task):
            for label, each in problem.made.items():
                if each is model:
                    return name, label
    for name, value in _named_values():
        if isinstance(value, tuple) and [*map(id, value)] == [id(task), id(model)]:
            return name, None
    return _lone_task(task, model), None


def factory_target(factory: object) -> str | None:
    """Return the TARGET that names this environment factory, if a user's file has one."""
    return next((name for name, value in _named_values() if value is factory), None)


def _identities(task: Task) -> list[object]:
    """Return what tells a task from others. The horizon does not, as the registry changes it."""
    parts = [part for part in vars(task).values() if isinstance(part, dict)]
    return [task.period, task.dtype, *({k: id(each) for k, each in p.items()} for p in parts)]


def _lone_task(task: Task, model: Model) -> str | None:
    """Return the TARGET that names the task alone, in a file whose only model is `model`."""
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
    """Yield the path and the variables of each user's file that loads without side effects.

    That excludes a package's modules, which cannot be loaded by path, and what a script defines
    under its main guard.
    """
    for name, file in user_modules().items():
        if (names := dict(vars(sys.modules[name]))).get("__package__"):
            continue
        if sys.modules[name] is sys.modules.get("__main__"):  # Also under an alias.
            names = {each: names[each] for each in _set_on_import(file) if each in names}
        yield file, names


def _set_on_import(script: str) -> list[str]:
    """Return the names that a script defines outside its `if __name__ == "__main__"` guard.

    A script without a guard gives none, because loading it would run the program.
    """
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
