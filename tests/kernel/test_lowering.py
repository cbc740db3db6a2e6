"""A translated function gives what Python gives, and its entry refuses unfit arguments."""

import os
import zipfile

import numpy as np
import pytest
from plants import python

from simduct.core.errors import SimductError
from simduct.kernel.cpu.lowering.entries import Parameter, builtin_function, write_entries
from simduct.kernel.cpu.lowering.functions import Module
from simduct.kernel.cpu.lowering.instructions import FLOAT, INT
from simduct.kernel.cpu.machine_code import LoadedCode, link

WEIGHTS = np.array([[1.5, -2.0], [0.25, 8.0]])


def mixed(table, count, limit):
    found = 0
    for i in range(len(table)):
        value, whole = table[i, 0], np.uint64(i + count) * np.uint64(2**40)
        if value != value:
            table[i, 1] = i / 4 + WEIGHTS[i % 2, i // 2 % 2]
        else:
            table[i, 1] = min(abs(value), limit) if value < 0 and not i & 1 else int(value)
        found += (value >= limit) + np.int64(whole >> np.uint64(39)) + (~i >> 1)
    while count:
        count &= count - 1
        found += 1 << 50
    return found


def translated(function, *parameters):
    write_entries(module := Module(), function, parameters)
    code = LoadedCode([link(str(module), {})], None)
    return builtin_function(function.__name__, code.address(f"{function.__name__}.python"), code)


@pytest.fixture(scope="module")
def compiled():
    return translated(mixed, Parameter(FLOAT, (2,)), Parameter(INT), Parameter(FLOAT))


def test_it_computes_what_python_computes(compiled):
    values = [-7.5, -2.5, np.nan, np.nan, -0.5, 3.0, 1e9]
    fast, slow = (np.column_stack([values, np.zeros(7)]) for _ in range(2))
    assert compiled(fast, 11, 3.0) == mixed(slow, 11, 3.0)
    np.testing.assert_array_equal(fast, slow)


@pytest.mark.parametrize(
    "arguments",
    [
        (np.zeros((1, 2)), 1),
        ([[0.0, 0.0]], 1, 1.0),
        (np.zeros((1, 2), np.float32), 1, 1.0),
        (np.zeros((1, 2)), None, 1.0),
    ],
)
def test_unfit_arguments_raise(compiled, arguments):
    with pytest.raises(TypeError):
        compiled(*arguments)


def test_an_entry_can_be_collected_as_part_of_a_cycle():
    script = """if True:
        import gc
        from simduct.kernel.cpu.lowering.entries import builtin_function
        gc.disable()
        for _ in range(100):
            cycle = [builtin_function("never_called", 8, None)]
            cycle.append(cycle)
        del cycle
        gc.collect()
    """
    # With these, glibc overwrites freed memory, so that reading it crashes.
    strict = {"PYTHONMALLOC": "malloc", "MALLOC_PERTURB_": "2"}
    strict["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"
    done = python("-c", script, env=os.environ | strict)
    assert done.returncode == 0, done.stderr


def test_source_is_found_in_an_archive(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
        archive.writestr("zipped_loop.py", "def double(count):\n    return 2 * count\n")
    monkeypatch.syspath_prepend(tmp_path / "library.zip")
    assert translated(__import__("zipped_loop").double, Parameter(INT))(4) == 8


def test_missing_source_is_explained():
    exec(compile("def lost(count): return count", "absent.py", "exec"), names := {})
    with pytest.raises(SimductError, match=r"cannot read absent\.py"):
        translated(names["lost"], Parameter(INT))


QUARTER = np.float32(0.25)


def adds_booleans(count):
    return (count > 0) + (count > 1)


def reads_a_narrow_float(count):
    return int(count * QUARTER)


def converts_a_large_float(count):
    return np.uint64(count * 2.0**60) >> np.uint64(60)


@pytest.mark.parametrize("function", [adds_booleans, reads_a_narrow_float, converts_a_large_float])
def test_other_types_mean_what_they_mean_in_python(function):
    assert translated(function, Parameter(INT))(12) == function(12)


def changes_a_type(count):
    count = count / 2
    return count  # noqa: RET504


def returns_early(count):
    if count:
        return 1
    return 0


def becomes_an_array(count):
    count = WEIGHTS
    return count  # noqa: RET504


def joins_integers(count):
    return count and 1


def counts_in_twos(count):
    for i in range(1, 9, 2):
        count += i
    return count


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (changes_a_type, "changes its type"),
        (becomes_an_array, "changes its type"),
        (returns_early, "return 1"),
        (joins_integers, "only booleans"),
        (counts_in_twos, "with a step"),
    ],
)
def test_what_it_cannot_translate_is_refused(function, message):
    with pytest.raises((TypeError, NotImplementedError), match=message):
        translated(function, Parameter(INT))
