"""The settings of the algorithms that learn from a dataset. Each takes only those that it uses."""

from dataclasses import dataclass

from simduct.core.preset import check_settings


@dataclass(frozen=True, kw_only=True)
class Offline:
    """The settings of behaviour cloning, which the other offline algorithms share.

    Args:
        steps: The gradient steps.
        minibatch: The transitions that are drawn for each.
        learning_rate: Adam's rate at the start. It falls linearly to zero.
        hidden: The widths of the tanh layers of every network.
    """

    steps: int = 2000
    minibatch: int = 256
    learning_rate: float = 5e-3
    hidden: tuple[int, ...] = (64, 64)

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass(frozen=True, kw_only=True)
class Valuing(Offline):
    """The settings that the algorithms with a critic share.

    Args:
        discount: What a reward one step later is worth.
        target_rate: How far the target networks move toward the critics in each step.
    """

    discount: float = 0.99
    target_rate: float = 0.1


@dataclass(frozen=True, kw_only=True)
class Implicit(Valuing):
    """The settings of implicit Q-learning.

    Args:
        expectile: Whether a state is worth its actions' mean (0.5) or nearly their best (0.99).
        greed: An action is imitated with the weight `exp(greed * advantage)`.
    """

    expectile: float = 0.8
    greed: float = 3.0


@dataclass(frozen=True, kw_only=True)
class Conservative(Valuing):
    """The settings of conservative Q-learning.

    Args:
        conservatism: The weight of the penalty for valuing actions that the data lacks.
    """

    minibatch: int = 128
    conservatism: float = 0.2


SETTINGS: dict[str, Offline] = {"bc": Offline(), "iql": Implicit(), "cql": Conservative()}
