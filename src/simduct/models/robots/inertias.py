"""Mends a URDF's inertias, of which each engine would refuse or drop some in its own way."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from simduct.core.errors import InputError, log

MOMENTS = {"ixx": (0, 0), "iyy": (1, 1), "izz": (2, 2), "ixy": (0, 1), "ixz": (0, 2), "iyz": (1, 2)}

_LEAST = 1e-12  # kg m^2, for a point mass.
_MARGIN = 1 + 1e-9  # So that an engine's own rounding leaves it possible.
_NOTICED = 0.01  # Of the largest moment.


def mend_inertias(file: Path, root: Element) -> None:
    """No principal moment can pass the sum of the other two. Those grow, and the largest stays."""
    mended = []
    for link in root.findall("link[inertial]"):
        if (inertia := link.find("inertial/inertia")) is None:
            continue
        given, axes = np.linalg.eigh(_tensor(file, link, inertia), "U")
        moments = np.maximum(given, _LEAST)
        moments[:2] += max(_MARGIN * moments[2] - moments[:2].sum(), 0) / 2
        if (moments != given).any():
            tensor = axes * moments @ axes.T
            inertia.attrib |= {name: repr(float(tensor[at])) for name, at in MOMENTS.items()}
        if np.abs(moments - given).max() > _NOTICED * moments[2] + 2 * _LEAST:
            mended.append(link.get("name", ""))
    if mended := [name for name in mended if name != "world"]:
        log.warning(
            "%s: no body has the inertia of %s. The smaller moments were raised until one could.",
            file,
            ", ".join(mended),
        )


def _tensor(file: Path, link: Element, inertia: Element) -> np.ndarray:
    tensor = np.zeros((3, 3))
    for name, at in MOMENTS.items():
        try:
            tensor[at] = np.asarray_chkfinite(inertia.get(name, 0), np.float64)
        except ValueError:
            raise InputError(
                f'{file}: <inertia {name}="{inertia.get(name)}"> of "{link.get("name")}" must be '
                "a number."
            ) from None
    return tensor
