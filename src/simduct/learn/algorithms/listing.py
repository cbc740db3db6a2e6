"""The algorithms that `--algo` names, and their settings. PPO's are a task's `Preset`."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from simduct.core.errors import InputError, require_extra, suggest
from simduct.core.preset import check_settings
from simduct.learn.algorithms.offline.settings import SETTINGS
from simduct.targets.target import Target


class Settings(Protocol):
    """The settings of any algorithm: a frozen dataclass with at least these fields."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def steps(self) -> int: ...
    @property
    def learning_rate(self) -> float: ...
    @property
    def hidden(self) -> tuple[int, ...]: ...


@dataclass(frozen=True, kw_only=True)
class Stable:
    """The settings that Stable-Baselines3's algorithms share. Their meanings are a `Preset`'s."""

    steps: int = 50_000
    num_envs: int = 4
    rollout: int = 1
    learning_rate: float = 1e-3
    anneal: bool = False
    discount: float = 0.99
    hidden: tuple[int, ...] = (128, 128)

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass(frozen=True, kw_only=True)
class Replaying(Stable):
    """The settings of an algorithm that learns from a replay buffer.

    Args:
        updates: The gradient steps after each rollout.
        buffer: The transitions that are kept.
        warmup: The transitions that are gathered before the first update.
    """

    minibatch: int = 256
    updates: int = 1
    buffer: int = 200_000
    warmup: int = 1000


@dataclass(frozen=True, kw_only=True)
class Sac(Replaying):
    """The settings of SAC. `target_rate` is how far the target networks move in an update."""

    target_rate: float = 0.02


@dataclass(frozen=True, kw_only=True)
class Td3(Sac):
    """The settings of TD3. `noise` is the deviation of the exploration noise, on [-1, 1]."""

    noise: float = 0.2


@dataclass(frozen=True, kw_only=True)
class Dqn(Replaying):
    """The settings of DQN.

    The share of random actions falls from 1 to `epsilon`, over the share `exploring` of the steps.
    The target network is renewed after each `target_every` transitions.
    """

    steps: int = 100_000
    rollout: int = 64
    updates: int = 64
    minibatch: int = 128
    anneal: bool = True
    target_every: int = 256
    exploring: float = 0.15
    epsilon: float = 0.04


@dataclass(frozen=True, kw_only=True)
class A2c(Stable):
    """The settings of A2C."""

    steps: int = 1_000_000
    num_envs: int = 32
    rollout: int = 8
    anneal: bool = True
    hidden: tuple[int, ...] = (64, 64)
    gae_lambda: float = 0.9
    entropy_weight: float = 0.0
    value_weight: float = 0.5
    max_grad_norm: float = 0.5
    log_std: float = -0.5


PPO = "ppo"
OFFLINE = SETTINGS
STABLE: dict[str, Stable] = {"sac": Sac(), "td3": Td3(), "dqn": Dqn(), "a2c": A2c()}
ALGORITHMS = (PPO, *STABLE, *OFFLINE)


def extra_of(algorithm: str | None) -> str:
    """Return the name of the package extra that installs what an algorithm needs."""
    name = (algorithm or PPO).lower()
    return "sb3" if name in STABLE else "offline" if name in OFFLINE else "train"


def default_settings(algorithm: str, target: Target | None) -> Settings:
    """Return an algorithm's defaults. Raise if it is unknown, not installed or lacks a target."""
    if algorithm not in ALGORITHMS:
        raise InputError(f'There is no algorithm "{algorithm}". {suggest(algorithm, ALGORITHMS)}')
    if algorithm in OFFLINE:
        require_extra("torchrl", "offline", f"--algo {algorithm}")
        return OFFLINE[algorithm]
    if not target:
        raise InputError(
            f"{algorithm} learns by playing, so it needs a TARGET. To learn from a --dataset "
            f"alone, give --algo one of {', '.join(OFFLINE)}."
        )
    if algorithm == PPO:
        return target.preset
    require_extra("stable_baselines3", "sb3", f"--algo {algorithm}")
    usual = STABLE[algorithm]
    count = min(usual.num_envs, target.traits.widest)
    return dataclasses.replace(usual, num_envs=count, discount=target.preset.discount)
