"""The actor and the critic: two small networks, and the distribution of actions."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from simduct.learn.policy import PLAIN

_ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu}


class ActorCritic(nn.Module):
    """Gaussian actions with a learned, fixed noise; or, given `choices`, categorical ones."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        choices: Sequence[int],
        log_std: float,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.choices, self.form = list(choices), PLAIN
        # A small last layer starts the policy near the middle of its range.
        self.actor = _layers([inputs, *hidden, outputs], 0.01, generator)
        self.critic = _layers([inputs, *hidden, 1], 1.0, generator)
        if not choices:
            self.log_std = nn.Parameter(torch.full((outputs,), log_std))

    def value(self, observations: Tensor) -> Tensor:
        return self._run(self.critic, observations).squeeze(-1)

    def sample(self, observations: Tensor, generator: torch.Generator) -> Tensor:
        outputs = self._act(observations)
        noise = torch.empty_like(outputs)
        if not self.choices:
            return torch.addcmul(outputs, noise.normal_(generator=generator), self.log_std.exp())
        scores = outputs - noise.exponential_(generator=generator).log()  # The Gumbel-max trick.
        return torch.stack([part.argmax(-1) for part in scores.split(self.choices, -1)], -1)

    def judge(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of each action, and the policy's mean entropy."""
        outputs = self._act(observations)
        if not self.choices:
            scale = self.log_std.sum() + len(self.log_std) * math.log(math.tau) / 2
            distance = ((actions - outputs) / self.log_std.exp()).square().sum(-1)
            return -0.5 * distance - scale, scale + len(self.log_std) / 2
        parts = [part.log_softmax(-1) for part in outputs.split(self.choices, -1)]
        chosen = [part.gather(-1, actions[:, k, None]) for k, part in enumerate(parts)]
        everything = torch.cat(parts, -1)
        return torch.cat(chosen, -1).sum(-1), -(everything.exp() * everything).sum(-1).mean()

    def _act(self, observations: Tensor) -> Tensor:
        outputs = self._run(self.actor, observations)
        return outputs.tanh() if self.form.squashed else outputs

    def _run(self, layers: nn.ModuleList, values: Tensor) -> Tensor:
        activate = _ACTIVATIONS[self.form.activation]
        for depth, layer in enumerate(layers):
            values = layer(activate(values) if depth else values)
        return values


def _layers(widths: Sequence[int], last_gain: float, generator: torch.Generator) -> nn.ModuleList:
    layers = [nn.utils.skip_init(nn.Linear, *pair) for pair in itertools.pairwise(widths)]
    for layer in layers:
        gain = last_gain if layer is layers[-1] else math.sqrt(2)
        nn.init.orthogonal_(layer.weight, gain, generator)
        nn.init.zeros_(layer.bias)
    return nn.ModuleList(layers)
