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
    """The Adam optimiser, with a learning rate that is given in each step."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = list(parameters)
        self._means = [torch.zeros_like(each) for each in self._parameters]
        self._squares = [torch.zeros_like(each) for each in self._parameters]
        self._steps = [each.new_zeros(()) for each in self._parameters]

    def step(self, loss: Tensor, rate: float, max_norm: float) -> Tensor:
        """Take one gradient step on `loss`, and return the gradient's norm before clipping."""
        all_gradients = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        rows = zip(
            self._parameters, all_gradients, self._means, self._squares, self._steps, strict=True
        )
        used = [(p, grad.contiguous(), *rest) for p, grad, *rest in rows if grad is not None]
        parameters, gradients, means, squares, steps = map(list, zip(*used, strict=True))
        with torch.no_grad():
            norm: Tensor = torch.cat([each.view(-1) for each in gradients]).norm()
            adam(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                grad_scale=(norm / max_norm).clamp(min=1),  # The kernel divides by it.
                lr=rate,
                beta1=0.9,
                beta2=0.999,
                eps=1e-5,
                weight_decay=0,
                amsgrad=False,
                maximize=False,
            )
        return norm

    def state(self) -> State:
        return {"means": self._means, "squares": self._squares, "steps": self._steps}

    def restore(self, state: State) -> None:
        for name, tensors in self.state().items():
            for own, saved in zip(tensors, state[name], strict=True):
                own.copy_(saved)
