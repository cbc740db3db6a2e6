"""What cannot be translated is refused with its line, and nothing of the user's is changed."""

import collections
import dataclasses
import random
import time
import typing

import numpy as np
import pytest
from translated import defined, program_of

from simduct.program.translation.function import UntranslatableError

# The body of a function of x and a, and the start of the refusal. "!" marks the refused line.
BODIES = {
    "while x > 0: #!\n    x -= 1": "uses a while loop whose length depends on a signal",
    "while True: #!\n    x /= 2\n    if x < 1: break": "uses a while loop whose length",
    "for k in range(int(x)): #!\n    x += k": "uses a range whose length depends on a signal",
    "for k in range(10**9): pass #!": "has more than 20,000 iterations and calls",
    "x = f(x - 1, a) if x > 0 else 0 #!": "nests calls more than 20 deep",
    "x = np.zeros(2_000_000)[int(x)] #!": "uses an array of 2,000,000 numbers",
    "x += random.random() #!": "calls Random.random, which cannot be translated",
    "x += random.gauss(0, 1) #!": "calls random.gauss, which cannot be translated",
    "x += np.random.normal() #!": "calls ",
    "x += GENERATOR.normal() #!": "calls ",
    "x += time.time() #!": "calls time.time, which cannot be translated",
    "print(1) #!": "calls print, which cannot be translated",
    "np.save('never', TABLE) #!": "calls numpy.save, which cannot be translated",
    "x = math.gamma(x) #!": "calls math.gamma on a value that depends on a signal",
    "x = np.sum(a, where=a > 0) #!": "calls numpy.sum with arguments that cannot be translated",
    "global COUNT\nCOUNT = 1 #!": 'changes the variable "COUNT", which is not its own',
    "TABLE[0] = 1 #!": "changes an object that it did not make",
    "row = np.asarray(TABLE)[:2]\nrow += 1 #!": "changes an object that it did not make",
    "LOG.append(1) #!": "changes an object that it did not make",
    "max([LOG]).append(1) #!": "changes an object that it did not make",
    "np.add(TABLE, 1, out=TABLE) #!": "lets a NumPy function write into an array",
    "np.add.at(TABLE, 0, 1) #!": "calls ufunc.at, which cannot be translated",
    "TABLE.sort() #!": "changes an object that it did not make",
    "x += COUNTS['new'] #!": "indexes a defaultdict",
    "f.last = x #!": "changes an attribute",
    "a[0] = 1 #!": 'changes its argument "a"',
    "u, v = a * 2, a * 3\nw = u if x else v\nw[0] = 1\nx = u[0] #!": "reads an array or list after",
    "u = np.eye(2)\nu[int(x)][0] = 5\nx = u[0, 0] #!": "reads an array or list after",
    "u = np.array([max(x, 0), 0])\nu[1] = 0.5 #!": "writes to an array of narrow integers, or one",
    "u = zip(a, a)\nx = len(list(u)) if x else len(list(u)) #!": "uses an iterator twice",
    "x = a[a > 0].sum() #!": "selects with a mask that depends on a signal",
    "x = len([v for v in a if v > 0]) #!": "uses a sequence whose length depends on a signal",
    "u = []\nif x: u.append(1)\nx = len(u) #!": "uses a list or dict whose length depends on",
    "x = a[int(x):].sum() #!": "uses a slice that depends on a signal",
    "x = a[x] #!": "uses a float as an index",
    "x = np.int8(100) + int(x) #!": "computes with narrow integers",
    "x = (a[0] > 0) - (a[1] > 0) #!": "does arithmetic on NumPy's booleans",
    "x = int(x) * 1103515245 % 2**31 #!": "multiplies an integer by one above 16,777,216",
    "x = (np.matrix([[1.0]]) * x)[0, 0] #!": "uses a matrix",
    "x = (a + np.ones(2))[0] #!": "does something that cannot be translated: shape mismatch",
    "try: x = 1 / x #!\nexcept ZeroDivisionError: pass": "uses try",
    "u = np.sum(np.arange(3, dtype=np.uint8)[[int(x), 0]])\nx = u - 9 #!": "computes with narrow",
    "u, v = (1, 2), (3, x)\nx = (u if x else v) is u #!": 'uses "is" on a value that depends on',
    "u = v = {1}\nu |= {2} #!": "changes a frozenset with an operator",
    "x += {1: 2}.keys() == {1} #!": "applies an operator to the keys, values or items of a dict",
    "x += isinstance(lambda: 1, float) #!": "calls isinstance on a function",
    "u = a * 2 if x else np.arange(3)\nnp.asarray(u, float)[0] = 1\nx = u[0] #!": "reads an array",
    "x = sped #!": 'uses "sped", which is not defined',
    "x = x + 1 / 0 #!": "always raises ZeroDivisionError",
}


@pytest.mark.parametrize("body", BODIES)
def test_a_refusal_names_the_function_the_construct_and_the_line(body):
    lines = ["def f(x, a):", *(f"    {line}" for line in body.splitlines()), "    return x"]
    (number,) = (number for number, line in enumerate(lines, 1) if "#!" in line)
    table, log, counts = np.array([3.0, 2.0, 1.0]), [], collections.defaultdict(int)
    generator, state = np.random.default_rng(0), random.getstate()
    names = {"TABLE": table, "LOG": log, "COUNTS": counts, "GENERATOR": generator}
    with pytest.raises(UntranslatableError) as refusal:
        program_of(defined("\n".join(lines), random=random, time=time, **names))
    assert str(refusal.value).startswith(f'derived signal "out" {BODIES[body]}')
    assert str(refusal.value).endswith(f" (task.py, line {number}).")
    assert (table.tolist(), log, counts, random.getstate()) == ([3, 2, 1], [], {}, state)
    assert generator.normal() == np.random.default_rng(0).normal()


def test_a_refusal_in_a_helper_names_the_helpers_line():
    text = "def helper(x):\n    del x\n\ndef f(x):\n    return helper(x)"
    with pytest.raises(UntranslatableError, match=r"uses del \(task.py, line 2\)"):
        program_of(defined(text))


class Vector(typing.NamedTuple):
    east: float
    north: float

    def __add__(self, other):
        return Vector(self.east + other.east, self.north + other.north)


class Angle(float):
    def __add__(self, other):
        return (float(self) + other) % 360


@pytest.mark.parametrize(
    "text", ["(Vector(x, 1) + Vector(2, 3))[0]", "ANGLES[0] + x", "sum(ANGLES, x)"]
)
def test_a_class_that_replaces_a_built_in_operator_is_refused(text):
    with pytest.raises(UntranslatableError, match="whose class defines __add__"):
        program_of(defined(f"f = lambda x: {text}", Vector=Vector, ANGLES=[Angle(350)]))


def test_the_setter_of_a_dataclass_is_never_run():
    log = []

    @dataclasses.dataclass
    class Logged:
        value: float

        def __setattr__(self, name, value):
            log.append(name)

    with pytest.raises(UntranslatableError, match="Logged, which cannot be translated"):
        program_of(defined("f = lambda x: Logged(x).value", Logged=Logged))
    assert not log


def test_a_function_without_source_is_refused():
    with pytest.raises(UntranslatableError, match='source of "<lambda>", which cannot be found'):
        program_of(eval("lambda x: x"))


def test_a_result_of_the_wrong_shape_is_refused():
    with pytest.raises(UntranslatableError, match=r'returns the shape \(3,\) for "out"'):
        program_of(defined("f = lambda a: a"))


@pytest.mark.slow
def test_a_function_of_too_many_numbers_is_refused():
    text = "def f(x):\n    for _ in range(99): x = x * np.arange(400_000) + 1\n    return x[0]"
    with pytest.raises(UntranslatableError, match="computes more than 10,000,000 numbers"):
        program_of(defined(text))


@pytest.mark.slow
def test_a_function_of_too_many_operations_is_refused():
    text = "def f(x):\n    for _ in range(9999): x = x * x * x * x * x * x * x + 1\n    return x"
    with pytest.raises(UntranslatableError, match="needs more than 50,000 operations"):
        program_of(defined(text))
