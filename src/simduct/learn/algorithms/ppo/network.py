"""The actor and the critics: small networks, and the distribution of actions."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from simduct.policy.policy import HEADS, PLAIN

_ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu}


class Attention(nn.Module):
    """Attention over a window of rows, in which the newest row queries all of them.

    Each row is embedded together with its position.

    Each head's query is as wide as an embedding, so projections of keys and values would add
    nothing: the query's and the next layer's weights take them in.
    """

    def __init__(self, rows: int, columns: int, width: int, generator: torch.Generator) -> None:
        super().__init__()
        self.embedding = _layers([columns, width], 1.0, generator)[0]
        self.query = _layers([width, HEADS * width], 1.0, generator)[0]
        # Smooth, so that neighbours begin alike, and "the last few rows" is easy to ask for.
        angles = torch.linspace(0, 1, rows)[:, None] * torch.linspace(1, min(rows, 32), width)
        self.places = nn.Parameter(0.5 * torch.cos(angles + torch.arange(width) * math.pi / 2))
        self._columns, self.outputs = columns, (HEADS + 1) * width

    def forward(self, observations: Tensor) -> Tensor:
        rows, width = self.places.shape
        embedded = self.embedding(observations.reshape(-1, rows, self._columns))
        embedded = torch.tanh(embedded + self.places)
        queries = self.query(newest := embedded[:, -1]).reshape(-1, HEADS, width) / math.sqrt(width)
        read = (queries @ embedded.transpose(1, 2)).softmax(-1) @ embedded
        return torch.cat([newest, read.flatten(1)], 1).reshape(*observations.shape[:-1], -1)


class ActorCritic(nn.Module):
    """The actor, a critic for the reward and for each cost, and optionally a forecaster.

    Actions are Gaussian with a learned deviation that is the same in every state or, given
    `choices`, categorical.

    The other methods take the result of `features`.

    Args:
        costs: The names of the signals that get a critic of their own.
    """

    def __init__(
        self,
        inputs: int | Attention,
        hidden: Sequence[int],
        outputs: int,
        choices: Sequence[int],
        log_std: float,
        generator: torch.Generator,
        costs: Sequence[str] = (),
        forecasts: bool = False,
    ) -> None:
        super().__init__()
        self.choices, self.form = list(choices), PLAIN
        self.attention = inputs if isinstance(inputs, Attention) else None
        widths = [inputs.outputs if isinstance(inputs, Attention) else inputs, *hidden]
        # A small last layer starts the policy near the middle of its range.
        self.actor = _layers([*widths, outputs], 0.01, generator)
        self.critic = _layers([*widths, 1], 1.0, generator)
        self._critics = [self.critic]
        for name in costs:
            self._critics.append(_layers([*widths, 1], 0.1, generator))
            self.add_module(f"critic_of_{name}", self._critics[-1])
        if forecasts:
            self.forecaster = _layers([*widths[:2], 1], 0.1, generator)
        if not choices:
            self.log_std = nn.Parameter(torch.full((outputs,), log_std))

    def features(self, observations: Tensor) -> Tensor:
        return self.attention.forward(observations) if self.attention else observations

    def values(self, features: Tensor) -> list[Tensor]:
        """Return the state values: first that of the reward, and then that of each cost."""
        return [self._run(critic, features).squeeze(-1) for critic in self._critics]

    def forecast(self, features: Tensor) -> Tensor:
        return self._run(self.forecaster, features).squeeze(-1)

    def sample(
        self, features: Tensor, generator: torch.Generator, deterministic: Tensor | None = None
    ) -> Tensor:
        """Draw an action for each row. Those that `deterministic` marks get the likeliest one."""
        outputs = self._actor_outputs(features)
        noise = torch.empty_like(outputs)
        if self.choices:  # The Gumbel-max trick.
            noise.exponential_(generator=generator).log_()
        else:
            noise.normal_(generator=generator)
        if deterministic is not None:
            noise[deterministic] = 0
        if not self.choices:
            return torch.addcmul(outputs, noise, self.log_std.exp())
        parts = (outputs - noise).split(self.choices, -1)
        return torch.stack([part.argmax(-1) for part in parts], -1)

    def log_probability_and_entropy(
        self, features: Tensor, actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the log-probability of each action, and the policy's mean entropy."""
        outputs = self._actor_outputs(features)
        if not self.choices:
            scale = self.log_std.sum() + len(self.log_std) * math.log(math.tau) / 2
            distance = ((actions - outputs) / self.log_std.exp()).square().sum(-1)
            return -0.5 * distance - scale, scale + len(self.log_std) / 2
        parts = [part.log_softmax(-1) for part in outputs.split(self.choices, -1)]
        chosen = [part.gather(-1, actions[..., k, None]) for k, part in enumerate(parts)]
        everything = torch.cat(parts, -1)
        return torch.cat(chosen, -1).sum(-1), -(everything.exp() * everything).sum(-1).mean()

    def _actor_outputs(self, features: Tensor) -> Tensor:
        outputs = self._run(self.actor, features)
        return outputs.tanh() if self.form.squashed else outputs

    def _run(self, layers: nn.ModuleList, values: Tensor) -> Tensor:
        activate = _ACTIVATIONS[self.form.activation]
        for depth, layer in enumerate(layers):
            values = layer(activate(values) if depth else values)
        return values


def _layers(widths: Sequence[int], last_gain: float, generator: torch.Generator) -> nn.ModuleList:
    with torch.random.fork_rng(devices=[]):  # A new layer draws from the global generator.
        layers = [nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    for layer in layers:
        gain = last_gain if layer is layers[-1] else math.sqrt(2)
        nn.init.orthogonal_(layer.weight, gain, generator)
        nn.init.zeros_(layer.bias)
    return nn.ModuleList(layers)
