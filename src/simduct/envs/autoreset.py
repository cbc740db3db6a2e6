"""Decides when a batch resets the instances whose episodes have ended."""

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from simduct.core.values import Flags
from simduct.envs.options import read_autoreset_mode


class Autoreset:
    """Gymnasium's three autoreset modes, for every kind of batch.

    It tracks the instances that have ended, and the batch does the resetting. `NEXT_STEP` resets
    them in place of their next step, `SAME_STEP` at once, and `DISABLED` leaves it to the caller.
    """

    def __init__(self, mode: AutoresetMode | str) -> None:
        self.mode = read_autoreset_mode(mode)
        self._ended: Flags | None = None

    def before_step(self) -> Flags | None:
        """Return the instances that this step must reset, if any. Raise if the caller had to."""
        if self._ended is not None and self.mode is AutoresetMode.DISABLED:
            raise ResetNeeded(
                "An episode has ended, and autoreset is disabled. First call "
                'reset(options={"reset_mask": terminated | truncated}).'
            )
        return self._ended

    def after_step(self, ended: Flags) -> bool:
        """Record which episodes a step has ended, and return whether to reset them at once."""
        if self.mode is AutoresetMode.SAME_STEP:
            return bool(np.count_nonzero(ended))
        self._ended = ended.copy() if np.count_nonzero(ended) else None
        return False

    def after_reset(self, which: Flags | list[int] | None = None) -> None:
        """Record that some instances, by default all, have been reset."""
        if self._ended is not None:
            left = self._ended.copy()
            left[np.s_[:] if which is None else which] = False
            self._ended = left if np.count_nonzero(left) else None
