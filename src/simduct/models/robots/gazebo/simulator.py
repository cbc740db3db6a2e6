"""Translates between a task's signals and the requests of Gazebo's driver."""

import itertools
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from simduct.core.errors import SimductError
from simduct.core.identity import Identity
from simduct.core.values import Value
from simduct.models.robots.gazebo.noise import NoiseProcess
from simduct.models.robots.gazebo.parts import PROBE, WorldPorts, altered
from simduct.models.robots.gazebo.process import DriverProcess
from simduct.models.robots.gazebo.sdf import runnable_copy, write
from simduct.models.robots.guards import FASTEST, blown_up, require_physical, split
from simduct.models.robots.ports import RobotWiring

_GRAVITY = "world.gravity"


@dataclass(frozen=True)
class GazeboPlan:
    """What a worker needs to run a world: its SDF, its ports, and Gazebo's Python."""

    file: Path
    root: Element
    offer: WorldPorts
    wiring: RobotWiring
    python: str
    mesh_parts: tuple[Path, ...] = ()  # They are kept only for the fingerprint.

    __identity__ = Identity(ignore=("file", "python"), name="")

    def addresses(self, signals: Iterable[str]) -> list[str]:
        """Return the scoped addresses of these signals."""
        return [self.offer.whole[at] for signal in signals for at in self.wiring.of(signal)]


class GazeboSimulator:
    """One running Gazebo world, which is reset and advanced through its driver process."""

    def __init__(self, plan: GazeboPlan, period: float, substeps: int) -> None:
        self._plan = plan
        self._period, self._step = period, period / substeps
        self._noises: dict[str, NoiseProcess] = {}
        offer, interface = plan.offer, plan.wiring.interface
        # Every velocity is watched, so that a blow-up shows even in a part that nobody reads.
        speeds = [at for at in offer.whole.values() if split(at)[2] == "velocity"]
        self._speeds = [at for at in dict.fromkeys(speeds) if offer.ports[at].role == "state"]
        self._reads = list(dict.fromkeys([*plan.addresses(interface.outputs), *self._speeds]))
        parts = [split(address) for address in self._reads]
        sensors = {name for kind, name, _ in parts if kind == "sensor"}
        gauges = {name: gauge for name, gauge in offer.gauges.items() if name in sensors}
        # The driver loads the colliding models in this order. A change of parameters remakes a
        # model and all after it, so the tunable ones go last.
        tunable = _models(plan.addresses(interface.parameters))
        self._solids = sorted(offer.solids, key=tunable.__contains__) * (len(offer.solids) > 1)
        # Each system is loaded again at every reset, which takes time.
        systems = ["ForceTorque"] * bool(gauges) + ["UserCommands"] * bool(tunable or self._solids)
        # Gazebo cuts its step off at whole nanoseconds, and 0.0003 is a little below 300,000.
        step = (round(self._step * 1e9) + 0.25) / 1e9
        self._driver = DriverProcess(plan.python, plan.file.parent)
        try:
            with tempfile.TemporaryDirectory(prefix="simduct-") as folder:
                self._driver.ask(
                    file=str(write(runnable_copy(plan.root, step, systems), Path(folder))),
                    step=step,
                    substeps=substeps,
                    reads=parts,
                    inputs=[split(address) for address in plan.addresses(interface.inputs)],
                    gauges=gauges,
                    solids=self._solids,
                    probe=PROBE,
                )
        except BaseException as error:
            self.close()
            if type(error) is SimductError:
                raise SimductError(f"Gazebo cannot load {plan.file}: {error}") from None
            raise

    def reset(self, values: Mapping[str, Value], seed: int) -> Mapping[str, Value]:
        plan, ports = self._plan, self._plan.offer.ports
        random = np.random.default_rng(seed)
        self._noises = {
            address: NoiseProcess(noise, self._period, random)
            for address, noise in plan.offer.noises.items()
            if address in self._reads
        }
        given = {
            plan.offer.whole[address]: np.asarray(require_physical(address, value)).tolist()
            for address, value in plan.wiring.scatter(values)
        }
        gravity = given.pop(_GRAVITY, None)
        states = [(*split(at), value) for at, value in given.items() if ports[at].role == "state"]
        changes = {
            address: value
            for address, value in given.items()
            if ports[address].role == "parameter" and value != ports[address].default
        }
        if not changes:
            return self._outputs(self._driver.ask(states=states, gravity=gravity, models={}))
        # Gazebo cannot change a body once it is made, so a changed copy takes the model's place.
        changed = _models(changes)
        behind = list(itertools.dropwhile(lambda name: name not in changed, self._solids))
        with tempfile.TemporaryDirectory(prefix="simduct-") as folder:
            models = {
                model: str(write(altered(plan.file, plan.root, model, changes), Path(folder)))
                for model in (*sorted(changed.difference(behind)), *behind)
            }
            return self._outputs(self._driver.ask(states=states, gravity=gravity, models=models))

    def advance(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        wiring = self._plan.wiring
        ordered = {name: inputs[name] for name in wiring.interface.inputs}
        forces = [np.asarray(value).tolist() for _, value in wiring.scatter(ordered)]
        return self._outputs(self._driver.ask(forces=forces))

    def close(self) -> None:
        self._driver.close()

    def _outputs(self, readings: list[Value]) -> Mapping[str, Value]:
        wiring, whole = self._plan.wiring, self._plan.offer.whole
        arrays = (np.array(each, np.float64) if type(each) is list else each for each in readings)
        found = dict(zip(self._reads, arrays, strict=True))
        for address in self._speeds:
            if not (speed := np.abs(found[address]).max()) < FASTEST:
                reason = f'Gazebo blew up: "{address}" reached {speed:.3g}'
                return wiring.interface.named(blown_up(wiring.interface, reason, self._step))
        found |= {address: noise.read(found[address]) for address, noise in self._noises.items()}
        return wiring.gather(lambda address: found[whole[address]])


def _models(addresses: Iterable[str]) -> set[str]:
    return {split(address)[1].partition("::")[0] for address in addresses}
