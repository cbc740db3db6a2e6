"""Programs as ONNX graphs, on two runtimes, against the interpreter."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from simduct.policy.controller.interface import INPUTS, OUTPUTS, ControllerProgram, unbounded_port
from simduct.policy.export.onnx.graph import write_model
from simduct.program import interpreter
from simduct.program.builder import Builder
from simduct.program.operators import ARITHMETIC, COMPARISONS, LOGIC, REDUCTIONS
from simduct.program.program import Kind

EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3.5, 0.1, 3, 1e-9, -1e-5, 40]
PRECISION = {"float32": 3e-6, "float64": 1e-14}
dtypes = pytest.mark.parametrize("dtype", PRECISION)


def assert_like_the_interpreter(code, results, given, dtype, rtol, atol=0.0):
    def ports(values):
        return [
            unbounded_port(name, value.shape, "", is_flag=value.kind is Kind.BOOLEAN)
            for name, value in values.items()
        ]

    feed = {name: np.asarray(values, dtype) for name, values in given.items()}
    inputs = {name: code.input(INPUTS + name, values.shape[1:]) for name, values in feed.items()}
    program = code.program({OUTPUTS + name: value for name, value in results.items()})
    expected = interpreter.run(program, {INPUTS + name: each for name, each in feed.items()})
    model = write_model(ControllerProgram(program, ports(inputs), ports(results)), dtype)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for runtime in (session, ReferenceEvaluator(model)):
        with np.errstate(all="ignore"):
            for name, found in zip(results, runtime.run(None, feed), strict=True):
                due = expected[OUTPUTS + name].reshape(-1, *results[name].shape).astype(found.dtype)
                message = f"{name} on {type(runtime).__name__}"
                np.testing.assert_allclose(found, due, rtol, atol, err_msg=message, strict=True)
    return model


def arity(operator):
    return getattr(np, operator).nin


@dtypes
def test_each_function_agrees_at_the_edges_of_its_domain(dtype):
    code, random = Builder(), np.random.default_rng(0)
    pairs = np.vstack([list(itertools.product(EDGES, EDGES)), random.normal(0, 1.5, (200, 2))])
    a, b = code.input(INPUTS + "a", ()), code.input(INPUTS + "b", ())
    results = {"to_float32": code.apply("to_float32", a), "to_real": code.real(a < b)}
    for name in (*ARITHMETIC, *COMPARISONS, *LOGIC):
        results[name] = code.apply(name, *(a, b)[: arity(name)])
        if arity(name) == 2:
            results[f"{name}_constant"] = code.apply(name, a, [-0.75, 0, 2, 3, np.nan])
            results[f"constant_{name}"] = code.apply(name, [-0.75, 0, 2, np.nan], a)
    results["where"] = code.where(a < 1, a, b)
    results["where_flags"] = code.where(a < 1, a < b, b > 0)
    given = {"a": pairs[:, 0], "b": pairs[:, 1]}
    assert_like_the_interpreter(code, results, given, dtype, PRECISION[dtype], atol=1e-37)


@dtypes
def test_reductions_and_tables_treat_nan_as_numpy_does(dtype):
    code, random = Builder(), np.random.default_rng(0)
    x, many = code.input(INPUTS + "x", (2, 3)), code.input(INPUTS + "many", (100,))
    results = {name: code.reduce(name, x) for name in REDUCTIONS}
    for count in (1, 2, 3, 7, 8):
        edges = np.sort(random.choice(EDGES[1:], count)).astype(dtype)
        results[f"search_{count}"] = code.search(edges, x)
    results["constant_table"] = code.lookup([4, 5, 6], x)
    results["computed_table"] = code.lookup(many, x * 2)
    results["table_of_flags"] = code.lookup([True, False, True], x)
    results["constant_indices"] = code.lookup(many, [3, 200])
    results["constant"] = code.value([[1.0, 2.0]])
    results["joined"] = code.join([1.0, x[1], [2.0, 3.0], x[:, 0]])
    given = {"x": random.choice(EDGES, (400, 2, 3)), "many": random.normal(size=(400, 100))}
    given["x"][:2] = [[[np.inf]], [[-np.inf]]]
    assert_like_the_interpreter(code, results, given, dtype, 1e-6, atol=1e-6)


def random_step(code, random, values):
    """Return a new matrix of three by three, made of earlier ones by a smooth enough operation."""
    a, b, c = (values[each] for each in random.integers(len(values), size=3))
    constant = random.normal(size=(3, 3))
    name = random.choice(["add", "subtract", "multiply", "minimum", "maximum", "arctan2"])
    steps = [
        lambda: code.apply(name, a, b + 0.25),
        lambda: code.apply(name, a[0], constant),
        lambda: code.apply(random.choice(["sin", "tanh", "arctan", "absolute"]), a),
        lambda: code.apply("log1p", code.apply("absolute", a)),
        lambda: code.where(a[:, :1] < constant, b, c),
        lambda: code.apply("tanh", a @ b),
        lambda: code.matmul(constant, a) + b @ constant,
        lambda: (a[1] @ constant + constant[0]) * b,
        lambda: (a[1] @ constant[0] + constant[1]) * b,
        lambda: code.reduce(random.choice(["sum", "min", "max"]), a) - b,
        lambda: code.take(code.join([a, constant, b]), random.integers(27, size=(3, 3))),
        lambda: code.lookup(a, code.search(np.sort(constant.ravel()), b)),
    ]
    return steps[random.integers(len(steps))]()


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_agree(seed):
    code, random = Builder(), np.random.default_rng(seed)
    values = [code.input(INPUTS + name, (3, 3)) for name in "ab"]
    for _ in range(25):
        values.append(random_step(code, random, values))
    given = {name: random.normal(size=(1 + 5 * seed, 3, 3)) for name in "ab"}
    results = {f"result_{number}": value for number, value in enumerate(values)}
    assert_like_the_interpreter(code, results, given, "float64", 1e-9, atol=1e-9)


def test_a_layer_is_one_node():
    code, random = Builder(), np.random.default_rng(0)
    layer = code.input(INPUTS + "x", (3,)) @ random.normal(size=(3, 4)) + random.normal(size=4)
    given = {"x": random.normal(size=(5, 3))}
    model = assert_like_the_interpreter(code, {"y": layer}, given, "float32", 1e-5, atol=1e-6)
    assert [node.op_type for node in model.graph.node] == ["Reshape", "Gemm", "Reshape"]
