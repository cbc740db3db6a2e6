"""The test that every model should pass, yours included."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import numpy as np

from simduct.core.errors import InputError
from simduct.core.model import Interface, Model, Simulator
from simduct.core.signal import Signal
from simduct.core.values import Value, require_seconds

Values = Mapping[str, Value]


def check_model(
    model: Model,
    period: float,
    *,
    inputs: Mapping[str, Signal] | None = None,
    steps: int = 20,
    allow_exploration: bool = False,
) -> None:
    """Raise `AssertionError` unless `model` does what its interface declares.

    Args:
        model: The model, which is opened and run for real.
        period: The simulated seconds by which each step advances.
        inputs: The ranges within which to move inputs, in the model's units. Any other input
            stays at its default, or else moves within its own range, or [-1, 1] if it has none.
        steps: The length of each trial episode.
        allow_exploration: Move the inputs at random even if the model follows the wall clock.
    """
    require_seconds("period", period)
    _require(isinstance(model, Model), 'it needs an "interface" and an "open" method')
    interface = model.interface
    _require(isinstance(interface, Interface), "its interface must be a simduct.Interface")
    if unknown := set(inputs or {}) - set(interface.inputs):
        raise InputError(f"inputs names {sorted(unknown)}, which the model does not take.")
    if interface.wall_clock and not allow_exploration:
        raise InputError(
            "This model follows the wall clock, so it may be a real machine, and check_model would "
            "send it random inputs. Give safe ranges as inputs=, and pass allow_exploration=True."
        )
    interface.substeps(period)
    first, other = (_script(interface, inputs or {}, steps, seed) for seed in (0, 1))

    with closing(model.open(period)) as simulator:
        reference = list(_episode(simulator, interface, first, seed=0))
        _check_chosen_start(simulator, interface, first[0], reference[steps // 2])
        list(_episode(simulator, interface, other, seed=1))
        again = list(_episode(simulator, interface, first, seed=0))
        if interface.replays:
            _require_same(reference, again, "a reset keeps something of the episode before it")
        simulator.close()  # It is closed again on leaving the block, which must do no harm.

    try:
        copy = pickle.loads(pickle.dumps(model))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise AssertionError(f"The model does not conform: it cannot be pickled: {error}") from None
    with closing(copy.open(period)) as simulator:
        fresh = list(_episode(simulator, interface, first, seed=0))
        if interface.replays:
            _require_same(reference, fresh, "a new simulator does not repeat the first one")
        if interface.shares_process:
            with closing(model.open(period)) as neighbour:
                mine = _episode(simulator, interface, first, seed=0)
                both = list(zip(mine, _episode(neighbour, interface, other, seed=1), strict=True))
            if interface.replays:
                _require_same(reference, [own for own, _ in both], "two simulators share state")


def _script(
    interface: Interface, ranges: Mapping[str, Signal], steps: int, seed: int
) -> list[Values]:
    """Return the values for a reset, followed by random inputs for each step."""
    random = np.random.default_rng(seed)

    def value(name: str) -> Value:
        if name in interface.defaults and name not in ranges:
            return interface.defaults[name].copy()[()]
        signal = ranges.get(name, interface.signals[name])
        low, high = signal.flat("low"), signal.flat("high")
        if not signal.bounded:
            low, high = np.maximum(signal.rest - 1, low), np.minimum(signal.rest + 1, high)
        return random.uniform(low, high).reshape(interface.signals[name].shape)[()]

    given = [n for n in interface.settable if n in interface.defaults or n not in interface.states]
    start = {name: value(name) for name in given}
    return [start, *({name: value(name) for name in interface.inputs} for _ in range(steps))]


def _episode(
    simulator: Simulator, interface: Interface, script: Sequence[Values], seed: int
) -> Iterator[Values]:
    for step, values in enumerate(script):
        own = {name: np.copy(value)[()] for name, value in values.items()}
        outputs = simulator.advance(own) if step else simulator.reset(own, seed)
        yield _checked(interface, outputs, f"advance number {step}" if step else "reset")


def _checked(interface: Interface, outputs: Values, call: str) -> Values:
    _require(isinstance(outputs, Mapping), f"{call} must return a mapping, not {outputs!r}")
    for name in interface.outputs:
        _require(name in outputs, f'{call} does not return the output "{name}"')
        value, shape = np.asarray(outputs[name]), interface.signals[name].shape
        problem = f'{call} returns {outputs[name]!r} for "{name}"'
        _require(value.shape == shape, f"{problem}, whose declared shape is {shape}")
        _require(value.dtype.kind in "biuf" and bool(np.isfinite(value).all()), problem)
    return {name: np.array(outputs[name], np.float64)[()] for name in interface.outputs}


def _check_chosen_start(
    simulator: Simulator, interface: Interface, start: Values, reached: Values
) -> None:
    """Check that a reset honours chosen states, using a state that the model has reached."""
    chosen = {name: reached[name] for name in interface.states}
    (outputs,) = _episode(simulator, interface, [{**start, **chosen}], seed=0)
    for name, value in chosen.items():
        _require(
            np.allclose(outputs[name], value, rtol=1e-6, atol=1e-9),
            f'reset was told to start "{name}" at {value}, but returns {outputs[name]}',
        )


def _require_same(expected: Sequence[Values], found: Sequence[Values], problem: str) -> None:
    for step, (one, other) in enumerate(zip(expected, found, strict=True)):
        for name in one:
            _require(
                np.array_equal(one[name], other[name]),
                f'it declares that it replays, but {problem}: at step {step}, "{name}" is '
                f"{other[name]} instead of {one[name]}",
            )


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AssertionError(f"The model does not conform: {problem}.")
