"""Behaviour cloning, IQL and CQL: each is its networks, wired to one of TorchRL's losses."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import Tensor
from torchrl.modules import IndependentNormal, ProbabilisticActor, QValueActor, TanhNormal
from torchrl.objectives import BCLoss, CQLLoss, DiscreteCQLLoss, IQLLoss, LossModule, SoftUpdate

from simduct.learn.algorithms.offline.networks import Choices, Gaussian, Network
from simduct.learn.algorithms.offline.settings import Conservative, Implicit, Offline, Valuing

_SAMPLED_ACTIONS = 2  # Of each of CQL's three kinds. They take most of its time.


@dataclass(frozen=True)
class Sizes:
    """What the networks take from the dataset.

    Attributes:
        choices: The alternatives of each discrete element of an action; none for a `Box`.
        spread: How widely values vary.
    """

    inputs: int
    outputs: int
    choices: Sequence[int]
    spread: float


@dataclass(frozen=True)
class Algorithm:
    """What a learner trains.

    Attributes:
        module: Holds every parameter, those of target networks included.
        losses: Those of a minibatch, by name. Their sum is what is lowered.
        actor: Gives the action, or a score for each alternative.
        log_std: The noise of continuous actions.
        critic: Gives the value of a state.
        targets: Moves the target networks.
    """

    module: LossModule
    losses: Callable[[TensorDict], dict[str, Tensor]]
    actor: Network
    log_std: Tensor | None = None
    critic: Network | None = None
    targets: SoftUpdate | None = None


def cloning(sizes: Sizes, settings: Offline) -> Algorithm:
    """Makes the data's actions likely, whatever they earned."""
    actor = Network([sizes.inputs, *settings.hidden, sizes.outputs])
    player, log_std = _stochastic(actor, sizes, IndependentNormal)
    with warnings.catch_warnings():  # Of a flaw in TorchRL's own annotations.
        warnings.filterwarnings("ignore", "The name target_actor_network_params")
        loss = BCLoss(player)
    return Algorithm(loss, lambda batch: {"actor": loss(batch)["loss_bc"]}, actor, log_std)


def implicit(sizes: Sizes, settings: Implicit) -> Algorithm:
    """Imitates the data's better actions, and never values others (Kostrikov et al., 2022).

    A discrete action enters the critics as its one-hot row. `DiscreteIQLLoss` has an output for
    each alternative instead, and so cannot take an action that is several choices.
    """
    actor = Network([sizes.inputs, *settings.hidden, sizes.outputs])
    critic = Network([sizes.inputs, *settings.hidden, 1], sizes.spread)
    player, log_std = _stochastic(actor, sizes, IndependentNormal)
    loss = IQLLoss(
        player,
        _twin_critics(sizes, settings),
        TensorDictModule(critic, ["observation"], ["state_value"]),
        loss_function="l2",
        temperature=settings.greed,
        expectile=settings.expectile,
    )

    def losses(batch: TensorDict) -> dict[str, Tensor]:
        return {
            "actor": loss.actor_loss(batch)[0],
            "critic": loss.qvalue_loss(batch)[0],
            "value": loss.value_loss(batch)[0],
        }

    return Algorithm(loss, losses, actor, log_std, critic, _bootstrapping(loss, settings))


def conservative(sizes: Sizes, settings: Conservative) -> Algorithm:
    """Soft actor-critic that devalues the actions that the data lacks (Kumar et al., 2020)."""
    actor = Network([sizes.inputs, *settings.hidden, sizes.outputs])
    player, log_std = _stochastic(actor, sizes, TanhNormal)
    loss = CQLLoss(
        player,
        _twin_critics(sizes, settings),
        loss_function="l2",
        target_entropy=-float(sizes.outputs),
        min_q_weight=settings.conservatism,
        num_random=_SAMPLED_ACTIONS,
    )

    def losses(batch: TensorDict) -> dict[str, Tensor]:
        # Calling the module would add a cloning loss, which is meant only for a warm-up.
        gain, drawn = loss.actor_loss(batch)
        return {
            "actor": gain,
            "critic": loss.q_loss(batch)[0],
            "conservatism": loss.cql_loss(batch)[0],
            "entropy_weight": loss.alpha_loss(drawn)[0],
        }

    return Algorithm(loss, losses, actor, log_std, targets=_bootstrapping(loss, settings))


def conservative_discrete(sizes: Sizes, settings: Conservative) -> Algorithm:
    """The same penalty on deep Q-learning. The values of the alternatives are their scores."""
    actor = Network([sizes.inputs, *settings.hidden, sizes.outputs], sizes.spread)
    player = QValueActor(actor, in_keys=["observation"], action_space="one_hot")
    loss = DiscreteCQLLoss(player, action_space="one_hot")
    targets = _bootstrapping(loss, settings)
    # This loss keeps a target network, but left alone it bootstraps from the one that it trains.
    loss.target_value_network_params.to_module(loss.value_estimator.value_network)

    def losses(batch: TensorDict) -> dict[str, Tensor]:
        return {
            "critic": loss.value_loss(batch)[0],
            "conservatism": settings.conservatism * loss.cql_loss(batch)[0],
        }

    return Algorithm(loss, losses, actor, targets=targets)


def _bootstrapping(loss: LossModule, settings: Valuing) -> SoftUpdate:
    with warnings.catch_warnings():  # It takes a rate above 0.5 for a mistake.
        warnings.filterwarnings("ignore", "Found an eps value")
        targets = SoftUpdate(loss, tau=settings.target_rate)
    loss.make_value_estimator(gamma=settings.discount)
    return targets


def _stochastic(actor: Network, sizes: Sizes, continuous: type) -> tuple[Any, Tensor | None]:
    """The actor as a distribution of actions, and its noise if they are continuous."""
    if sizes.choices:
        scores = TensorDictModule(actor, ["observation"], ["logits"])
        options = {"distribution_class": Choices, "distribution_kwargs": {"choices": sizes.choices}}
        return ProbabilisticActor(scores, ["logits"], **options), None
    gaussian = Gaussian(actor, sizes.outputs)
    moments = TensorDictModule(gaussian, ["observation"], ["loc", "scale"])
    player = ProbabilisticActor(moments, ["loc", "scale"], distribution_class=continuous)
    return player, gaussian.log_std


def _twin_critics(sizes: Sizes, settings: Offline) -> list[TensorDictModule]:
    """Given only one, TorchRL would draw both anew, from the range of its weights."""
    widths = [sizes.inputs + sizes.outputs, *settings.hidden, 1]
    keys = ["observation", "action"], ["state_action_value"]
    return [TensorDictModule(Network(widths, sizes.spread), *keys) for _ in range(2)]
