import numpy as np
import pytest

from simduct.kernel.cpu.routines import Chain, Routine


def fill(index, source, target, factor, stop):
    for k in range(len(source)):
        target[index, k] += factor * source[k] + index
    return 1 if index == stop else 0


FILL = Routine(fill)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(("stop", "rows"), [(2, [0, 2, 1, 0]), (9, [0, 2, 2, 2])])
def test_a_chain_repeats_its_operations_until_one_stops(compiled, stop, rows):
    source, target = np.array([1.0, -2.0]), np.zeros((2, 8))[:, ::-2].T
    first = FILL.bind(source, target, 0.5, stop)
    second = FILL.bind(source, target, 0.5, -1)
    found = Chain([first, second if compiled else lambda index: second(index)]).repeat(1, 4)
    assert found == ((2, first) if stop == 2 else (4, None))
    wanted = (0.5 * source + np.arange(4)[:, None]) * np.array(rows)[:, None]
    assert target.tolist() == wanted.tolist()


LARGE = np.arange(200_000.0)


def look_up(index, target):
    target[0] = LARGE[index]


def test_machine_code_that_holds_an_address_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMDUCT_CACHE_DIR", str(tmp_path))
    Routine(look_up).bind(target := np.zeros(1))(7)
    assert target[0] == 7
    assert not list(tmp_path.glob("kernels/*/look_up_*"))


def test_a_strided_vector_is_refused():
    with pytest.raises(TypeError, match="contiguous"):
        FILL.bind(np.ones(4)[::2], np.zeros((1, 2)), 1.0, 0)


def test_machine_code_is_loaded_from_the_cache_unless_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMDUCT_CACHE_DIR", str(tmp_path))
    compiled, compile_ = [], Routine._compile
    monkeypatch.setattr(Routine, "_compile", lambda *a: compiled.append(1) or compile_(*a))

    def result():
        Routine(fill).bind(np.ones(1), target := np.zeros((1, 1)), 3.0, 0)()
        return target.item(), len(compiled)

    assert [result(), result()] == [(3, 1), (3, 1)]
    (file,) = tmp_path.glob("kernels/*/fill_*")
    file.write_bytes(file.read_bytes()[:-9])
    assert [result(), result()] == [(3, 2), (3, 2)]
