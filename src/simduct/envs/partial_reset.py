"""Resets some instances of any vector environment, and checks that it reset no others.

Gymnasium's `reset_mask` option is a convention that many native vector environments do not know.
They reset every instance, and say nothing.
"""

from collections.abc import ItemsView, Iterator
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from simduct.core.errors import InputError
from simduct.core.values import Flags
from simduct.spaces.nesting import numbers_in

_MASK = "reset_mask"


def reset_some(envs: VectorEnv[Any, Any, Any], mask: Flags, before: Any) -> Any:
    """Reset the masked instances, and return the observations of all.

    `before` is a copy of the observations that the last step returned.
    """
    if mask.all():
        return envs.reset()[0]
    options = _Options({_MASK: mask.copy()})
    after, _ = envs.reset(options=options)
    if not options.was_read or not (_honours_mask(envs) or _are_same(envs, ~mask, before, after)):
        raise InputError(
            f'{envs} ignores options["{_MASK}"]: asked to reset the instances whose episodes had '
            "ended, it reset the others too. Stable-Baselines3 needs them reset one by one. Use "
            'gymnasium.make_vec(..., vectorization_mode="sync"), simduct.supervise, or the '
            "environment's own SAME_STEP autoreset mode."
        )
    return after


class _Options(dict[str, Any]):
    """Options that record whether the mask was read, which equal observations would not prove."""

    was_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_read |= key == _MASK
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        """Iterate as usual. Overriding this makes `dict(options)` and `**` call `__getitem__`."""
        return super().__iter__()

    def get(self, key: str, *default: Any) -> Any:
        self.was_read |= key == _MASK
        return super().get(key, *default)

    def pop(self, key: str, *default: Any) -> Any:
        self.was_read |= key == _MASK
        return super().pop(key, *default)

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        self.was_read = True
        return super().items()


def _honours_mask(envs: VectorEnv[Any, Any, Any]) -> bool:
    """Return whether the class is known to honour a mask. Wrappers may still vary observations."""
    base = envs.unwrapped
    ours = type(base).__module__.startswith("simduct.")
    return ours or isinstance(base, SyncVectorEnv | AsyncVectorEnv)


def _are_same(envs: VectorEnv[Any, Any, Any], chosen: Flags, before: Any, after: Any) -> bool:
    """Return whether the chosen instances have equal numbers in both batches of observations."""
    rows = (iterate(envs.observation_space, each) for each in (before, after))
    return all(
        np.array_equal(old, new, equal_nan=old.dtype.kind == "f")
        for is_chosen, *pair in zip(chosen, *rows, strict=True)
        if is_chosen
        for (_, old), (_, new) in zip(*(numbers_in("", each) for each in pair), strict=False)
    )
