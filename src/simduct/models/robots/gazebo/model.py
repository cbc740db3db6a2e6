"""An SDF world on Gazebo, as a model."""

import copy
import dataclasses
import os
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from simduct.core.errors import InputError
from simduct.core.identity import Identity
from simduct.core.model import Simulator
from simduct.core.values import Floats
from simduct.models.robots.gazebo.parts import prepare_world, require_frictions_count
from simduct.models.robots.gazebo.process import find_python
from simduct.models.robots.gazebo.sdf import gltf_parts, numbers, physics_of, read_sdf, world_of
from simduct.models.robots.gazebo.simulator import GazeboPlan, GazeboSimulator
from simduct.models.robots.ports import Addresses, listed, wire

_STEP = 1e-3  # s, which is SDF's default.
_SHORTEST = 1e-6  # s. Gazebo's clock counts whole nanoseconds.


class Gazebo:
    """A world in Gazebo (gz-sim), which moves only when the task steps.

    Args:
        file: The SDF of a world, or of a model, which is then alone in an empty world.
        signals: The address of each signal, as in `{"angle": "joint.arm::elbow.position"}`, or a
            list of addresses to stack. "arm::" may be left out if there is only one "elbow". By
            default, all under names such as `elbow_position`.
        step: The solver's step in seconds; by default the file's.
        python: The Python that has Gazebo; by default that in `SIMDUCT_GAZEBO_PYTHON`.
    """

    __identity__ = Identity(revision=2)

    def __init__(
        self,
        file: str | os.PathLike[str],
        *,
        signals: Addresses | None = None,
        step: float | None = None,
        python: str | os.PathLike[str] | None = None,
    ) -> None:
        path = Path(file).expanduser().absolute()
        root = read_sdf(path)
        offer = prepare_world(path, root)
        if step is None:
            (step,) = numbers(path, physics_of(world_of(root)), "max_step_size", _STEP)
        if isinstance(signals, Mapping):
            _require_unique(signals, offer.ports)
        wiring = wire(offer.ports, signals, step=step, replays=offer.replays, shares_process=True)
        if step < _SHORTEST:
            raise InputError(f"Gazebo's step must be {_SHORTEST:g} s or more, not {step:g}.")
        self.interface = wiring.interface
        self._plan = GazeboPlan(path, root, offer, wiring, find_python(python), gltf_parts(root))
        for address, uses in Counter(self._plan.addresses(self.interface.settable)).items():
            if uses > 1 and offer.ports[address].role != "output":
                raise InputError(f'"{address}" is set twice, under its whole and its bare name.')

    def open(self, period: float) -> Simulator:
        return GazeboSimulator(self._plan, period, self.interface.substeps(period))

    def require_effective(self, ranges: Mapping[str, tuple[Floats, Floats]]) -> None:
        """Raise if a friction in these ranges would count in no contact."""
        offer, wiring = self._plan.offer, self._plan.wiring
        highs = wiring.scatter({name: high for name, (_, high) in ranges.items()})
        require_frictions_count(offer, {offer.whole[address]: high for address, high in highs})

    def halved(self, period: float) -> tuple["Gazebo", float] | None:
        if (step := period / self.interface.substeps(period) / 2) < _SHORTEST:
            return None
        finer = copy.copy(self)
        finer.interface = dataclasses.replace(self.interface, step=step)
        return finer, step


def _require_unique(signals: Addresses, known: Collection[str]) -> None:
    """Raise if an address lacks part of the scope that it needs, and list its whole forms."""
    for name, given in signals.items():
        for address in map(str, listed(given)):
            kind, _, rest = address.partition(".")
            meant = [at for at in known if at.startswith(f"{kind}.") and at.endswith(f"::{rest}")]
            if meant and address not in known:
                raise InputError(
                    f'signal "{name}": for "{address}", write {" or ".join(meant[:5])}.'
                )
