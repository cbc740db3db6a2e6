"""Fixed point in the interpreter, against Python's integers and the networks in floating point."""

import dataclasses
import itertools

import numpy as np
import pytest
from deployed import policy_for
from plants import slider_task

import simduct as sd
from simduct.core.errors import InputError
from simduct.policy.controller.deciders import LearnedDecider
from simduct.policy.controller.fixed_point import MOST_UNITS, FixedPointLayers
from simduct.policy.controller.ports import ports_of_task
from simduct.policy.controller.stateless import write_stateless
from simduct.policy.policy import Policy, run_layers
from simduct.policy.wiring import read_wiring, wiring_of
from simduct.program.builder import Builder
from simduct.program.interpreter import evaluate, run
from simduct.program.program import Kind, Operation


def applied(operator, values, *constants, size=None, data=None):
    operation = Operation(operator, (), Kind.INT16, size or values.shape[1], data)
    return evaluate(operation, [values, *(np.int16(each).reshape(1, -1) for each in constants)])


def random_layers(widths, random, size=1.5):
    return [
        (random.normal(0, size / below**0.5, (below, above)), random.normal(0, 0.3, above))
        for below, above in itertools.pairwise(widths)
    ]


def program_of(layers, activation, low, high):
    code = Builder()
    value = FixedPointLayers(low, high)(layers, activation, code.input("x", low.shape))
    return code.program({"y": value})


def test_conversion_rounds_to_even_saturates_and_takes_nan_as_zero():
    values = np.array([[0.5, 1.5, -2.5, -2.51, 32766.6, 4e4, -4e4, np.inf, -np.inf, np.nan]])
    most = 32767
    assert applied("to_int16", values).tolist() == [
        [0, 2, -2, -3, most, most, -most, most, -most, 0]
    ]


@pytest.mark.parametrize("shift", [0, 1, 7, 15, 16])
def test_a_dense_layer_is_pythons_arithmetic_on_integers(shift):
    random = np.random.default_rng(shift)
    table = random.integers(-8000, 8000, (3, 7)) >> (16 - shift) // 2
    values = np.int16(
        random.integers(-32768, 32768, (200, 5)) >> random.integers(16, size=(200, 1))
    )

    def unit(row, inputs):
        total = (
            row[0] % 65536
            + 65536 * row[1]
            + sum(w * x for w, x in zip(row[2:], inputs, strict=True))
        )
        return max(-32767, min(32767, total >> shift))

    wanted = [[unit(row, inputs) for row in table.tolist()] for inputs in values.tolist()]
    assert applied("dense_int16", values, table, size=3, data=np.array([shift])).tolist() == wanted


def test_a_table_whose_sums_could_overflow_is_refused():
    zeros = np.zeros((1, 3), np.int16)
    with pytest.raises(ValueError, match="overflow"):
        applied("dense_int16", zeros, [0, 0, 30000, -30000, 6000], size=1, data=np.array([16]))


def test_tanh_is_odd_monotonic_and_close_for_every_input():
    ones = np.ones(1)
    program = program_of([(np.eye(1), 0 * ones)] * 2, "tanh", -ones, ones)
    (table,) = (each.data for each in program.operations if each.name == "tanh_table")
    inputs = np.arange(-32768, 32768).astype(np.int16)[None]
    (results,) = applied("interpolate_int16", inputs, table).astype(int)
    assert np.abs(results / 32767 - np.tanh(inputs[0] / 32768 * 5)).max() < 2e-4
    assert (np.diff(results) >= 0).all()
    assert (results[1:] == -results[:0:-1]).all()


@pytest.mark.parametrize("seed", range(24))
def test_random_networks_stay_close_and_no_partial_sum_can_overflow(seed):
    random, activation = np.random.default_rng(seed), ["tanh", "relu"][seed % 2]
    widths = random.choice([1, 2, 7, 16, 64], random.integers(2, 5))
    layers = random_layers(widths, random, size=random.choice([0.01, 1, 2]))
    low, high = -random.uniform(0, 4, widths[0]), random.uniform(0.1, 4, widths[0])
    program = program_of(layers, activation, low, high)

    inputs = random.uniform(1.2 * low, 1.2 * high, (300, widths[0]))
    wanted = run_layers(layers, activation, inputs.clip(low, high))
    assert np.abs(run(program, {"x": inputs})["y"] - wanted).max() < 5e-3 * np.abs(wanted).max()
    dense = [each for each in program.operations if each.operator == "dense_int16"]
    assert len(dense) == len(layers)
    for each in dense:
        table = program.operations[each.operands[1]].data.reshape(each.size, -1)
        for lower, upper, *weights in table.tolist():
            assert abs(65536 * upper + lower % 65536) + 32768 * sum(map(abs, weights)) < 2**31


def test_weights_and_sizes_beyond_its_reach_are_refused():
    random, ones = np.random.default_rng(0), np.ones(3)
    with pytest.raises(InputError, match="layer 1 are too large"):
        program_of(random_layers([3, 4, 1], random, size=1e7), "tanh", -ones, ones)
    with pytest.raises(InputError, match=f"has {MOST_UNITS + 1:,}"):
        program_of(random_layers([3, MOST_UNITS + 1, 1], random), "tanh", -ones, ones)


def test_a_reading_is_scaled_once_and_an_unseen_one_not_at_all():
    observations = {
        "position": sd.Signal("m", 999, 1001),
        "gain": sd.Signal("", -5, 5),
        "time": sd.Signal("s"),
    }
    task = slider_task(observations=observations)
    policy = policy_for(task)
    first = policy.weights["actor.0.weight"] * [1, 0, 1]
    weights = policy.weights | {"actor.0.weight": first}
    policy = Policy(weights, policy.observation_space, policy.action_space)
    ports = ports_of_task(read_wiring(wiring_of(task)), task.dtype)
    ends = np.array([1, 1, np.inf])
    exact = LearnedDecider(policy)
    rounded = dataclasses.replace(exact, layers=FixedPointLayers.for_policy(policy, -ends, ends))
    exact, rounded = (write_stateless(ports, each, None).program for each in (exact, rounded))

    (conversion,) = (n for n, o in enumerate(rounded.operations) if o.operator == "to_int16")
    before = [each.operator for each in rounded.operations[:conversion]]
    assert rounded.operations[conversion].size == 2
    assert [before.count(each) for each in ("multiply", "minimum", "maximum")] == [1, 0, 0]
    readings = np.random.default_rng(0).normal([1000, 0, 0], [1, 5, 5], (500, 3))
    inputs = {f"inputs.{name}": readings[:, [k]] for k, name in enumerate(observations)}
    found, wanted = (run(each, inputs)["outputs.speed"] for each in (rounded, exact))
    assert np.ptp(wanted) > 1
    assert found == pytest.approx(wanted, abs=5e-3)
