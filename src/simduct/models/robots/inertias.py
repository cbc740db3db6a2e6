"""Corrects a URDF's impossible inertias, which each engine would treat in its own way."""

import contextlib
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from simduct.core.errors import InputError
from simduct.models.robots.urdf_joints import MOVING, joint_chains, link_of, read_number

MOMENTS = {"ixx": (0, 0), "iyy": (1, 1), "izz": (2, 2), "ixy": (0, 1), "ixz": (0, 2), "iyz": (1, 2)}

_LEAST = 1e-12  # kg m^2, for a point mass.
_MARGIN = 1 + 1e-9  # Keeps an inertia possible after an engine's own rounding.
# The share of the largest moment by which a moment may grow. Makers' own files need up to 7%.
_TOLERATED = 0.1


def correct_inertias(file: Path, root: Element, *, floating: bool) -> None:
    """Make each link's inertia physically possible, in place.

    No principal moment can exceed the sum of the other two. If one does, the two smaller ones grow.

    Raises:
        InputError: A moment about which a link can turn would grow by much.
    """
    chains = joint_chains(root)
    inertias = {link: at for link in chains if (at := link.find("inertial/inertia")) is not None}
    tensors = {link: _tensor(file, link, inertia) for link, inertia in inertias.items()}
    # Links that are fixed to each other turn as one, so a small one's error is lost in the rest.
    largest: defaultdict[Element | None, float] = defaultdict(float)
    for link, tensor in tensors.items():
        largest[next(iter(chains[link]), None)] += np.linalg.eigvalsh(tensor)[2]
    for link, tensor in tensors.items():
        inertia, chain = inertias[link], chains[link]
        given, axes = np.linalg.eigh(tensor)
        moments = np.maximum(given, _LEAST)
        moments[:2] += max(_MARGIN * moments[2] - moments[:2].sum(), 0) / 2
        if (moments == given).all():
            continue
        corrected = axes * moments @ axes.T
        turns = np.eye(3) if floating and link.get("name") != "world" else _turns(link, chain)
        growth = np.linalg.eigvalsh(turns @ (corrected - tensor) @ turns.T).max(initial=0)
        if growth > _TOLERATED * largest[next(iter(chain), None)] + 2 * _LEAST:
            nearest = " ".join(f'{name}="{corrected[at]:.4g}"' for name, at in MOMENTS.items())
            raise InputError(
                f'{file}: no body has the inertia of the link "{link.get("name")}". Each principal '
                "moment must be above 0, and at most the sum of the other two. Correct it; a "
                f"possible one is <inertia {nearest}/>."
            )
        inertia.attrib |= {name: repr(float(corrected[at])) for name, at in MOMENTS.items()}


def _turns(link: Element, chain: list[Element]) -> np.ndarray:
    """Return rows that span the axes about which a link on a fixed base may turn."""
    turning = [joint for joint in chain if joint.get("type") != "prismatic"]
    if not turning:
        return np.zeros((0, 3))
    hinge, *others = turning
    own = hinge.get("type") in MOVING and link_of(hinge, "child") == link.get("name")
    with contextlib.suppress(ValueError):  # The engine reports a malformed number.
        axis = _vector(hinge, "axis", "xyz", "1 0 0")
        if own and not others and axis.any() and not _vector(link, "inertial/origin", "rpy").any():
            return np.array([axis / np.linalg.norm(axis)])
    return np.eye(3)


def _vector(owner: Element, path: str, key: str, absent: str = "0 0 0") -> np.ndarray:
    text = next((each.get(key, absent) for each in owner.findall(path)), absent)
    return np.array(text.split(), np.float64).reshape(3)


def _tensor(file: Path, link: Element, inertia: Element) -> np.ndarray:
    tensor = np.zeros((3, 3))
    for name, at in MOMENTS.items():
        tensor[at] = tensor[at[::-1]] = read_number(file, link.get("name", ""), inertia, name)
    return tensor
