"""A linear map plus one hidden layer, and its optimisation."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from simduct.core.values import Floats
from simduct.models.surrogate.dynamics import Network

_RIDGE = 1e-9
_ROUND = 25  # Iterations between looks at the validation error.
_PATIENCE = 6  # Rounds.
_EXACT = 1e-12  # A squared error below which nothing is left to learn.


class Regression(nn.Module):
    """A trainable PyTorch version of a surrogate's `Network`.

    It starts as the least-squares linear map, so the fit of a linear plant stays linear.
    """

    def __init__(self, features: Floats, targets: Floats, width: int, seed: int) -> None:
        super().__init__()
        centre, spread = features.mean(axis=0), features.std(axis=0)
        varies = spread > 1e-9 * np.abs(features).max(axis=0)
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        size = np.sqrt(np.mean(targets**2, axis=0))
        self.centre, self.gain = torch.from_numpy(centre), torch.from_numpy(gain)
        self.scale = torch.from_numpy(np.where(size > 0, size, 1.0))
        z = np.column_stack([(features - centre) * gain, np.ones(len(features))])
        damped = z.T @ z + _RIDGE * len(z) * np.eye(z.shape[1])
        linear = np.linalg.solve(damped, z.T @ (targets / self.scale.numpy())).T
        hidden = np.random.default_rng(seed).normal(size=(width, z.shape[1]))
        hidden[:, :-1] *= varies / math.sqrt(2 * max(1, varies.sum()))
        self.linear = nn.Parameter(torch.from_numpy(linear.copy()))
        self.hidden = nn.Parameter(torch.from_numpy(hidden))
        self.output = nn.Parameter(torch.zeros(targets.shape[1], width, dtype=torch.float64))

    def forward(self, features: Tensor) -> Tensor:
        z = nn.functional.pad((features - self.centre) * self.gain, (0, 1), value=1.0)
        sums = z @ self.hidden.T
        squashed = sums * torch.rsqrt(1 + sums * sums)
        return torch.addmm(z @ self.linear.T, squashed, self.output.T) * self.scale

    def frozen(self) -> Network:
        """Return the current weights as a NumPy `Network`."""
        scale = self.scale[:, None]
        parts = self.centre, self.gain, self.linear * scale, self.hidden, self.output * scale
        return Network(*(part.detach().numpy().copy() for part in parts))

    def optimise(
        self, error: Callable[[], Tensor], validation: Callable[[], Tensor], iterations: int
    ) -> float:
        """Minimise `error` by L-BFGS. Return the least `validation` error, and keep its weights."""
        optimiser = torch.optim.LBFGS(
            self.parameters(), max_iter=_ROUND, history_size=50, line_search_fn="strong_wolfe"
        )

        def attempt() -> Tensor:
            optimiser.zero_grad()
            # The logarithm has the same slope at every scale, and damps a diverging rollout.
            loss = (error() + _EXACT).log()
            loss.backward()
            return loss

        least, best, waited = math.inf, copy.deepcopy(self.state_dict()), 0
        for round_ in range(iterations // _ROUND + 1):
            if round_:
                optimiser.step(attempt)
            with torch.no_grad():
                found = float(validation())
            waited = 0 if found < 0.99 * least else waited + 1
            if found < least:
                least, best = found, copy.deepcopy(self.state_dict())
            if waited >= _PATIENCE or least < _EXACT or not math.isfinite(found):
                break
        self.load_state_dict(best)
        return least
