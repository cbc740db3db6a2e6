"""Builds the `info` dictionary of a batch, in the layout that Gymnasium's `SyncVectorEnv` has."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simduct.core.values import Array, Flags

Infos = dict[str, Any]


def masked(infos: Mapping[str, Any], mask: Flags) -> Infos:
    """Return the entries of the masked instances, each with the `_key` mask of Gymnasium."""
    kept: Infos = {}
    for key, value in infos.items():
        if key.startswith("_") and key[1:] in infos:
            continue
        if (present := mask & infos.get(f"_{key}", True)).any():
            if isinstance(value, dict):
                kept[key] = masked(value, present)
            else:
                kept[key] = np.where(present, value, None if value.dtype == object else False)
            kept[f"_{key}"] = present
    return kept


def with_finals(infos: Infos, observations: Array, ended: Flags) -> Infos:
    """Return `infos` with "final_obs", and ended episodes' entries under "final_info".

    A fault stays at the top level as well.
    """
    final = np.full(len(ended), None, object)
    final[ended] = np.fromiter(observations[ended], object)
    faults: Infos = {key: infos[key] for key in ("fault", "_fault") if key in infos}
    return {
        **masked(infos, ~ended),
        **faults,
        "final_obs": final,
        "_final_obs": ended.copy(),
        "final_info": masked(infos, ended),
        "_final_info": ended.copy(),
    }
