"""Declares the sandbox that checks a policy's actions, and the executors that carry them out."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from simduct.core.errors import InputError, require_count
from simduct.core.formula import Function
from simduct.core.task import by_name
from simduct.core.values import as_floats, require_name, require_seconds


@dataclass(frozen=True, eq=False, kw_only=True)
class Sandbox:
    """Checks each action's range, then the rules, the risk, and each action's slew.

    Its functions read the proposed command as `NAME`, and the one in force as `previous_NAME`.
    After a refusal every action moves to its safe command, as fast as its slew allows. A proposal
    that fails only a slew is approached instead, if that step passes the rules and the risk.

    Args:
        rules: Functions that say whether the action is allowed. A refusal names the failed one.
        risk: A function that says how much would be at stake.
        risk_limit: The highest risk that is allowed. An unknown risk is refused as well.
        penalty: The amount that a refusal subtracts from the reward.
    """

    rules: Sequence[Function] | Mapping[str, Function] = ()
    risk: Function | None = None
    risk_limit: float = math.inf
    penalty: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "rules", by_name("rules", self.rules))
        if (self.risk is None) != (self.risk_limit == math.inf):
            raise InputError("A sandbox's risk and risk_limit go together. Give both.")
        as_floats("risk_limit", self.risk_limit, finite=False)
        if not (
            isinstance(self.penalty, int | float | np.number)
            and 0 <= float(self.penalty) < math.inf
        ):
            raise InputError(f"penalty is taken away, so it is 0 or more; not {self.penalty!r}.")


@dataclass(frozen=True, eq=False)
class Paper:
    """A simulated executor, such as a trading account or a model of a user.

    Args:
        function: Called at each event that is decided on, before the decision. It reads the
            event, the commands in force and its memory, and returns a dict of what changes.
        memory: The numbers that it keeps for each key, with their first values.
    """

    function: Function
    memory: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.memory, Mapping):
            raise InputError(f'memory maps names to values, as {{"cash": 0}}; not {self.memory!r}.')
        for name, value in self.memory.items():
            require_name("The paper executor's memory", name)
            if as_floats(f'The memory "{name}"', value).ndim:
                raise InputError(f'The memory "{name}" must be one number, not {value!r}.')


@dataclass(frozen=True)
class Order:
    """A decision that is sent to a real executor.

    Attributes:
        idempotency_key: It is the same whenever this order is sent again. The executor must ignore
            an order whose key it has already acted on.
        key: Whom the decision is about, such as a user or a symbol.
        time: The time of the decision's event, in seconds since 1970.
        commands: Each action's command by its name, in the action's unit.
    """

    idempotency_key: str
    key: str
    time: float
    commands: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Executor:
    """Carries actions out for real, if the loop is run with `--execute`.

    Args:
        send: A function that carries out an `Order`, and raises if that failed.
        timeout: The seconds after which a call counts as failed.
        attempts: How often one order is tried.
        failures: After so many failed calls in a row, the circuit breaker opens.
        pause: The seconds for which nothing is then sent. One call then tries whether it works.
        oldest: An order whose event lies more seconds in the past is not sent. None sends all.
    """

    send: Callable[[Order], object]
    _: KW_ONLY
    timeout: float = 10.0
    attempts: int = 2
    failures: int = 5
    pause: float = 30.0
    oldest: float | None = 300.0

    def __post_init__(self) -> None:
        if not callable(self.send):
            raise InputError(f"An Executor takes a function that sends, not {self.send!r}.")
        if inspect.iscoroutinefunction(self.send):
            raise InputError(
                "An Executor's function must have sent the order when it returns. Wrap an async "
                "one: lambda order: asyncio.run(send(order))."
            )
        require_seconds("timeout", self.timeout)
        require_seconds("pause", self.pause)
        if self.oldest is not None:
            require_seconds("oldest", self.oldest)
        require_count("attempts", self.attempts, 1000)
        require_count("failures", self.failures, 1000)
