"""Finds the syntax tree of a function, and proves that it is the one that was compiled."""

import __future__

import ast
import dis
import functools
import linecache
from collections.abc import Iterator
from pathlib import PureWindowsPath
from types import CodeType, FunctionType
from typing import TypeAlias

from simduct.program.translation.state.refusal import Refusal

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

_ENTRY_AND_EXIT = "RESUME", "MAKE_CELL", "COPY_FREE_VARS", "RETURN_VALUE"


def base_name(code: CodeType) -> str:
    """Return the name of a function's file without its folder, which must not be stored."""
    return PureWindowsPath(code.co_filename).name  # It splits at either kind of slash.


def definition_of(function: FunctionType) -> Definition:
    """Return a function's definition, or refuse it if its source is lost or has been edited."""
    code = function.__code__
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        if text and (found := _find(text, code)):
            return found
        linecache.checkcache(code.co_filename)  # It may hold the text from before a reload.
    problem = "has changed since it was imported" if text else "cannot be found"
    raise Refusal(
        f'needs the source of "{code.co_name}", which {problem}',
        f"{base_name(code)}, line {code.co_firstlineno}",
    )


@functools.lru_cache(maxsize=256)
def _find(text: str, code: CodeType) -> Definition | None:
    try:
        for statements in _units(text, code.co_firstlineno):
            flags = code.co_flags & __future__.annotations.compiler_flag
            matching = [
                each
                for each in _compiled(statements, flags)
                if each.co_name == code.co_name and _behaviour(each) == _behaviour(code)
            ]
            if matching:
                nearest = min(matching, key=lambda c: abs(c.co_firstlineno - code.co_firstlineno))
                return _definition(statements, nearest)
    except (SyntaxError, ValueError):
        pass
    return None


def _units(text: str, line: int) -> Iterator[tuple[ast.stmt, ...]]:
    """Yield what may have been compiled together: the file, or one statement as in a notebook.

    It matters, because a call of a module's function is compiled by whether its import is in view.
    """
    statements = _parsed(text)
    yield statements
    yield from (
        (each,) for each in statements if _first_line(each) <= line <= (each.end_lineno or 0)
    )


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[ast.stmt, ...]:
    return tuple(ast.parse(text).body)


@functools.lru_cache(maxsize=16)
def _compiled(statements: tuple[ast.stmt, ...], flags: int) -> list[CodeType]:
    """Return all the code objects of some statements, none of which is run."""
    module = ast.Module(list(statements), [])
    found = [compile(module, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
    for code in found:
        found += [each for each in code.co_consts if isinstance(each, CodeType)]
    return found


def _behaviour(code: CodeType) -> tuple[object, ...]:
    """Return what determines what a function does, which its file and lines do not."""
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    constants = [
        _behaviour(each)
        if isinstance(each, CodeType)
        else sorted(map(repr, each))
        if isinstance(each, frozenset)
        else repr(each)  # 1, 1.0 and True are equal, but their texts are not.
        for each in code.co_consts
    ]
    return code.co_code, code.co_exceptiontable, names, counts, constants


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])


def _definition(statements: tuple[ast.stmt, ...], code: CodeType) -> Definition | None:
    line = code.co_firstlineno
    candidates = [
        node
        for statement in statements
        if _first_line(statement) <= line <= (statement.end_lineno or 0)
        for node in ast.walk(statement)
        if isinstance(node, Definition)
        and (_first_line(node), getattr(node, "name", "<lambda>")) == (line, code.co_name)
    ]
    if len(candidates) == 1:
        return candidates[0]
    # Of several lambdas on one line, it is the innermost whose body holds its instructions. Those
    # that enter and leave it may have the place of the whole lambda, and are left out.
    steps = [each for each in dis.get_instructions(code) if each.opname not in _ENTRY_AND_EXIT]
    spans = [
        ((first, start), (last, end))
        for first, last, start, end in (each.positions for each in steps if each.positions)
        if first and last and start is not None and end
    ]
    holding = [
        node
        for node in candidates
        if isinstance(node, ast.Lambda) and all(_holds(node.body, *span) for span in spans)
    ]
    return holding[-1] if holding and spans else None


def _holds(node: ast.expr, start: tuple[int, int], end: tuple[int, int]) -> bool:
    last = node.end_lineno or 0, node.end_col_offset or 0
    return (node.lineno, node.col_offset) <= start and end <= last
