"""Works out whose friction MuJoCo uses in the contacts of a body.

An explicit <pair> has a friction of its own. In any other contact the geom of the higher priority
decides, and between equal priorities the greater friction counts.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simduct.models.robots.guards import default_friction, masked_friction
from simduct.models.robots.mujoco.arrays import is_disabled


@dataclass(frozen=True)
class Friction:
    """What `body.NAME.friction` sets.

    Attributes:
        geoms: The body's geoms that can collide.
        pairs: The explicit pairs with friction that one of its geoms is in.
        rivals: The geoms whose friction counts if it is the greater one. There are none if the
            body's friction counts in some contact whatever its value.
        refusal: Why setting it would not set the friction of the body's contacts.
    """

    geoms: NDArray[np.intp]
    pairs: NDArray[np.intp]
    rivals: NDArray[np.intp]
    default: float
    refusal: str | None


def friction_of(model: Any, body: int) -> Friction | None:
    """Return the friction of a body, or None if nothing of it can collide."""
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    geoms = np.flatnonzero((model.geom_bodyid == body) & collides)
    paired = (model.geom_bodyid[[model.pair_geom1, model.pair_geom2]] == body).any(axis=0)
    if not (geoms.size or paired.any()):
        return None
    pairs = np.flatnonzero(paired & (model.pair_dim > 1))
    touching = _touching(model, body, geoms)
    own, other = model.geom_priority[geoms, None], model.geom_priority
    deciding, equal = touching & (own > other), touching & (own == other)
    rough = model.geom_condim > 1
    decides = pairs.size or (deciding & rough[geoms, None]).any()
    rivals = np.flatnonzero((equal & (rough | rough[geoms, None])).any(axis=0))
    overriding = np.flatnonzero(touching.any(axis=0) & ~(deciding | equal).any(axis=0))
    sliding = model.pair_friction[pairs, :2]

    refusal = None
    if overriding.size:
        refusal = (
            f"{describe_geom(model, overriding[0])} has a higher priority, so that only its "
            f'friction counts where the two touch. Set "{_friction_address(model, overriding[0])}" '
            "instead, or give both the same priority in the file."
        )
    elif (sliding[:, 0] != sliding[:, 1]).any():
        refusal = (
            "one of its contact pairs has a friction for each direction, which one number cannot "
            'replace. Set "model.pair_friction" instead.'
        )
    elif (touching.any() or paired.any()) and not (decides or rivals.size):
        refusal = 'its contacts have condim="1", and so no friction. Write condim="3" in the file.'
    default = default_friction([*model.geom_friction[geoms, 0], *sliding[:, 0]] or [0.0])
    return Friction(geoms, pairs, rivals[:0] if decides else rivals, default, refusal)


def require_frictions_count(model: Any, lowest: Mapping[str, tuple[Friction, float]]) -> None:
    """Raise if a body's friction can be below that of every geom that it touches.

    That is allowed if the user also sets the friction of one of those geoms.
    `lowest` has, by address, each friction that the user sets and its lowest value.
    """
    chosen = [geom for friction, _ in lowest.values() for geom in friction.geoms]
    for address, (friction, value) in lowest.items():
        rivals = model.geom_friction[friction.rivals, 0]
        if rivals.size and value < rivals.min() and not np.isin(friction.rivals, chosen).any():
            rival = friction.rivals[rivals.argmin()]
            raise masked_friction(
                address,
                value,
                f"MuJoCo takes the greater of two frictions, and {describe_geom(model, rival)} has "
                f"{rivals.min():g}",
                _friction_address(model, rival),
                ', or give this body\'s geoms priority="1" in the file',
            )


def describe_geom(model: Any, geom: int) -> str:
    """Return a geom's name and body, for a message."""
    name, body = model.geom(geom).name, model.body(model.geom_bodyid[geom])
    which = f'the geom "{name}"' if name else f"geom {geom}"
    return f'{which} of the body "{body.name or body.id}"'


def _friction_address(model: Any, geom: int) -> str:
    """Return the address that sets the friction of a geom."""
    body = model.body(model.geom_bodyid[geom])
    return f"body.{body.name or body.id}.friction"


def _touching(model: Any, body: int, geoms: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return which of `geoms` (rows) can touch which geoms (columns), explicit pairs apart.

    Contacts within the body's own robot are left out if it can touch anything else. Otherwise a
    foot's friction would seem to count because the foot can also touch another leg.
    """
    bodies = model.geom_bodyid
    own, welds = model.body_weldid[body], model.body_weldid[bodies]
    possible = (welds != own) & (model.body_dofnum[own] + model.body_dofnum[welds] > 0)
    if own and not is_disabled(model, "filterparent"):
        parents = model.body_weldid[model.body_parentid]
        possible &= (welds == 0) | ((parents[welds] != own) & (parents[own] != welds))
    signatures = (np.minimum(bodies, body) << 16) + np.maximum(bodies, body)
    possible &= ~np.isin(signatures, model.exclude_signature)
    kinds, affinities = model.geom_contype, model.geom_conaffinity
    touching: NDArray[np.bool_] = possible & (
        (kinds[geoms, None] & affinities) | (affinities[geoms, None] & kinds) != 0
    )
    for one, other in ((model.pair_geom1, model.pair_geom2), (model.pair_geom2, model.pair_geom1)):
        rows, pairs = np.nonzero(geoms[:, None] == one)
        touching[rows, other[pairs]] = False
    outside = touching & (model.body_rootid[bodies] != model.body_rootid[body])
    return outside if outside.any() else touching
