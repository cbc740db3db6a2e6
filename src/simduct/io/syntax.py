"""Describes a function's code and the names that it reads, independent of layout and version."""

import ast
import dis
import functools
import linecache
from collections.abc import Iterator
from types import CodeType
from typing import TypeAlias

_Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_REMARKS = {"annotation", "returns", "type_comment", "kind"}  # These change no result.


def wording(code: CodeType) -> object:
    """Return a function's syntax tree without docstrings and annotations.

    A function that has no source gives its bytecode instead.
    """
    linecache.checkcache(code.co_filename)
    functions = _functions("".join(linecache.getlines(code.co_filename)))
    found = [node for node in functions.get(code.co_firstlineno, ()) if _defines(node, code)]
    if found:  # Of nested lambdas, the innermost that holds all of its instructions.
        return _tree(found[-1].args), _tree(found[-1].body)
    constants = (
        wording(each) if isinstance(each, CodeType) else _sorted(each) for each in code.co_consts
    )
    return code.co_code, code.co_names, code.co_varnames, *constants


def names_in(code: CodeType) -> tuple[set[str], set[str]]:
    """Return the global names and the attributes that the code reads, nested functions included."""
    steps = [step for each in _nested(code) for step in dis.get_instructions(each)]
    return (
        {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")},
        {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")},
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=32)
def _functions(source: str) -> dict[int, list[_Function]]:
    """Return the functions in `source` by their first line, with outer ones first.

    The first line of a decorated function is that of its first decorator.
    """
    functions: dict[int, list[_Function]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:  # Such as a notebook's cell, or a file that is being edited.
        return functions
    for node in ast.walk(tree):
        if isinstance(node, _Function):
            first = [*getattr(node, "decorator_list", ()), node][0]
            functions.setdefault(first.lineno, []).append(node)
    return functions


def _defines(node: _Function, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        return node.name == code.co_name
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    places = (
        step.positions for step in dis.get_instructions(code) if "RETURN_V" not in step.opname
    )
    return code.co_name == "<lambda>" and all(
        start <= (at.lineno, at.col_offset) and (at.end_lineno, at.end_col_offset) <= end
        for at in places
        if at and at.end_col_offset
    )


def _tree(node: object) -> object:
    """Return a syntax tree as tuples, without the empty fields that each Python version adds."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = ((name, each) for name, each in ast.iter_fields(node) if name not in _REMARKS)
        return type(node).__name__, [(n, _tree(v)) for n, v in fields if v not in (None, [])]
    if isinstance(node, list):
        return [_tree(each) for each in node if not _is_docstring(each)]
    return node


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _sorted(constant: object) -> object:
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
