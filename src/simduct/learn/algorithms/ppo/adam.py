"""Adam, with the gradient's norm clipped.

This is PyTorch's own kernel without its `Optimizer` class, whose first use imports the whole
compiler: that takes as long as training a small task.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

from simduct.learn.algorithms.learner import State


class Adam:
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = list(parameters)
        self._means = [torch.zeros_like(each) for each in self._parameters]
        self._squares = [torch.zeros_like(each) for each in self._parameters]
        self._steps = [each.new_zeros(()) for each in self._parameters]

    def descend(self, loss: Tensor, rate: float, longest: float) -> Tensor:
        """Step the parameters that `loss` depends on. Returns the norm before clipping."""
        slopes = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        rows = zip(self._parameters, slopes, self._means, self._squares, self._steps, strict=True)
        used = [
            (weights, slope.contiguous(), *rest)
            for weights, slope, *rest in rows
            if slope is not None
        ]
        parameters, gradients, means, squares, steps = map(list, zip(*used, strict=True))
        with torch.no_grad():
            size: Tensor = torch.cat([each.view(-1) for each in gradients]).norm()
            adam(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                grad_scale=(size / longest).clamp(min=1),  # The kernel divides by it.
                lr=rate,
                beta1=0.9,
                beta2=0.999,
                eps=1e-5,
                weight_decay=0,
                amsgrad=False,
                maximize=False,
            )
        return size

    def state(self) -> State:
        return {"means": self._means, "squares": self._squares, "steps": self._steps}

    def restore(self, state: State) -> None:
        for name, tensors in self.state().items():
            for own, saved in zip(tensors, state[name], strict=True):
                own.copy_(saved)
