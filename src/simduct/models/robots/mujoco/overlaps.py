"""Refuses addresses that would write to the same element of one of MuJoCo's arrays."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Floats, Value
from simduct.models.robots.mujoco.fields import Place
from simduct.models.robots.mujoco.validity import changed_rows
from simduct.models.robots.ports import RobotWiring


def require_separate(wiring: RobotWiring, places: Mapping[str, Place]) -> None:
    """Raise if two inputs or parameters overlap, as one of them would be lost in every episode."""
    owners: dict[tuple[str, int], tuple[str, str]] = {}
    for name in (*wiring.interface.inputs, *wiring.interface.parameters):
        for address in wiring.of(name):
            for element in _elements(places[address]):
                other, at = owners.setdefault(element, (name, address))
                # Two bodies share the friction of their pair, in which the greater counts.
                if at != address and not (places[at].friction and places[address].friction):
                    raise InputError(
                        f'"{other}" ({at}) and "{name}" ({address}) would both set element '
                        f"{element[1]} of MuJoCo's {element[0]}. Keep one of them."
                    )


def require_agreement(
    address: str, place: Place, value: Floats, starts: Mapping[str, Value]
) -> None:
    """Raise if `starts` also has the whole array of a state, with another `value` at `place`.

    States may overlap, because both can be read. It is only their starts that must not differ.
    """
    if (whole := f"data.{place.array}") == address or whole not in starts:
        return
    other = np.ravel(starts[whole])[place.indices]
    if not np.allclose(value, other, rtol=1e-9, atol=1e-12):
        raise InputError(
            f'"{whole}" and "{address}" are both given a start, and they differ: {other} and '
            f"{value}. Start only one of them."
        )


def require_one_mocap_pose(model: Any, original: Any, starts: Collection[str]) -> None:
    """Raise if a parameter has moved a mocap body whose pose an input in `starts` replaces."""
    mocap = model.body_mocapid >= 0
    for part in ("pos", "quat"):
        array = f"body_{part}"
        if f"data.mocap_{part}" in starts and changed_rows(model, original, array)[mocap].any():
            raise InputError(
                f'"model.{array}" changes the row of a mocap body, but "data.mocap_{part}" '
                "replaces it. Place that body with the input alone."
            )


def _elements(place: Place) -> Iterator[tuple[str, int]]:
    yield from ((place.array, index) for index in place.indices.tolist())
    if place.friction:
        yield from (("pair_friction", 5 * pair) for pair in place.friction.pairs.tolist())
    if place.array == "body_mass" and place.body:  # A body's mass scales its inertia.
        yield "body_inertia", 3 * place.body
