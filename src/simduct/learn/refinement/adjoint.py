"""Backpropagation through time: what each action adds to an objective, through all later steps."""

import numpy as np

from simduct.core.values import Array, Floats
from simduct.learn.refinement.plant import Layout, Linearised


class ClosedLoop:
    """A plant and a network, both linearised along the same steps.

    Args:
        gains: The network's derivatives, over (output, input, step, instance).
        fade: What an effect one step later counts.

    Attributes:
        goes_on: Whether a step and the next one belong to the same episode.
    """

    def __init__(self, layout: Layout, steps: Linearised, gains: Array, fade: float) -> None:
        self._layout, self._slopes, self._fade = layout, steps.slopes, fade
        self._gains = gains * (steps.blocked == 0)[:, None]
        self.goes_on = steps.valid & np.vstack([steps.valid[1:], np.zeros_like(steps.valid[0])])

    def gradients(self, worth: Floats, longest: float) -> Floats:
        """Return an objective's gradient for the network's outputs, over (output, step, instance).

        Args:
            worth: The objective's own derivative for each result, over (result, step, instance).
            longest: A longer gradient is scaled down to this, with all that it passes on. Where
                the loop is unstable, gradients would otherwise grow without bound.
        """
        state, (outputs, _, steps, count) = self._layout.state, self._gains.shape
        gradients, later = np.empty((outputs, steps, count)), np.zeros((len(worth), count))
        for step in reversed(range(steps)):
            of_results = worth[:, step] + later * (self._fade * self.goes_on[step])
            of_causes = np.einsum("cri,ri->ci", self._slopes[:, :, step], of_results)
            of_outputs = of_causes[state.stop :]
            of_causes /= np.maximum(np.sqrt(np.square(of_outputs).sum(axis=0)) / longest, 1.0)
            gradients[:, step], later[...] = of_outputs, 0.0
            later[state] = of_causes[state]
            later[self._layout.inputs] += np.einsum(
                "oni,oi->ni", self._gains[:, :, step], of_outputs
            )
        return gradients
