"""The freezer gives users' functions Python's semantics, and leaves the loop's own as they are."""

import inspect

import pytest

import simduct as sd
from simduct.core.source_writer import SourceWriter
from simduct.kernel import draws, loop, primitives
from simduct.kernel.cpu import trigonometry
from simduct.kernel.cpu.freezer import _is_ours
from simduct.kernel.cpu.semantics import substitutes
from simduct.tasks import pendulum


def functions_of(module):
    members = inspect.getmembers(module, inspect.isfunction)
    found = [function for _, function in members if function.__module__ == module.__name__]
    assert found
    return found


@pytest.mark.parametrize("module", [draws, loop, primitives, trigonometry])
def test_the_loops_functions_are_known_as_internal(module):
    assert all(map(_is_ours, functions_of(module)))


def test_generated_code_is_known_as_internal():
    source = SourceWriter()
    with source.block("def generated():"):
        source.line("return 1")
    assert _is_ours(source.run()["generated"])


def test_tasks_and_what_they_call_are_taken_as_a_users():
    functions = [sd.tolerance, *functions_of(pendulum), *functions_of(substitutes)]
    assert not any(map(_is_ours, functions))
