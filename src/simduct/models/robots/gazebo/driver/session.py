"""Loads a world, and then resets or advances it on request.

Gazebo's loop never stops, and the driver waits for the next request inside the loop's callback. So
no iteration passes uncounted, however busy the machine is. Services that the callback calls are
answered in the same thread, and take effect an iteration or two later.
"""

import functools
from collections.abc import Callable, Generator
from typing import Any

import sdformat
from gz import common, math, sim, transport
from gz.msgs.boolean_pb2 import Boolean
from gz.msgs.entity_factory_pb2 import EntityFactory
from gz.msgs.entity_pb2 import Entity
from gz.msgs.physics_pb2 import Physics
from gz.msgs.world_control_pb2 import WorldControl

from .bodies import Bodies, WrenchSubscriber, as_list
from .pipe import GazeboError, Pipe

Loop = Generator[None, None, None]  # A generator that yields to let one iteration of Gazebo pass.

_MOST_ITERATIONS = 20  # How long a service may need to take effect.
_ERRORS, _WARNINGS = 1, 2
_INSTANT = 1.25e-9  # s. Gazebo truncates this to its shortest step.


class WorldRunner:
    """Runs one Gazebo world, and serves the requests to reset and advance it."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._load = load = pipe.request()
        root = sdformat.Root()
        try:  # Gazebo itself runs on, with nothing in it, if the file is bad.
            root.load(load["file"])
        except sdformat.SDFErrorsException as error:
            raise GazeboError(str(error).strip()) from None
        world = root.world_by_index(0)
        self._name = world.name()
        models = map(world.model_by_index, range(world.model_count()))
        self._homes = {model.name(): model.semantic_pose().resolve("world") for model in models}
        self._unordered = load["solids"]  # The models that the physics will load all in one step.
        self._resets = 0
        self._node = transport.Node()
        self._gauges = WrenchSubscriber(self._node, load["gauges"])
        self._loop = self._serve()

    def run(self) -> None:
        common.set_verbosity(_WARNINGS)
        fixture = sim.TestFixture(self._load["file"])
        fixture.on_pre_update(self._on_iteration)
        fixture.on_reset(self._on_reset)
        fixture.finalize()
        fixture.server().run(True, 0, True)
        raise GazeboError("Gazebo has stopped.")

    def _on_iteration(self, info: Any, ecm: Any) -> None:
        self._info, self._ecm = info, ecm
        self._pipe.guard(self._loop.__next__)

    def _on_reset(self, info: Any, ecm: Any) -> None:
        self._resets += 1

    def _serve(self) -> Loop:
        yield  # The physics has then made its bodies.
        self._pipe.answer(values=[])
        while True:
            request = self._pipe.request()
            yield from self._advance(**request) if "forces" in request else self._reset(**request)
            self._pipe.answer(values=[read() for read in self._readers])

    def _advance(self, forces: list[Any]) -> Loop:
        if self._info.paused:
            yield from self._pause(False)
        pushes = [
            (push, force if isinstance(force, float | int) else math.Vector3d(*force))
            for push, force in zip(self._pushers, forces, strict=True)
            if (any(force) if isinstance(force, list) else force)
        ]
        for _ in range(self._load["substeps"]):
            self._iterations += 1
            if self._info.paused or self._info.iterations != self._iterations:
                raise GazeboError("Something else has paused or reset the world.")
            for push, force in pushes:  # A force lasts for one iteration.
                push(force)
            yield
        self._bodies.moved = True
        self._clock += self._load["substeps"] * round(self._load["step"] * 1e9)
        if abs(self._info.sim_time.total_seconds() - self._clock / 1e9 - self._load["step"]) > 2e-6:
            raise GazeboError("Something else has changed the world's step.")
        self._gauges.collect(self._clock)

    def _reset(
        self, states: list[Any], gravity: list[float] | None, models: dict[str, str]
    ) -> Loop:
        yield from self._reset_world()
        unordered = [name for name in self._unordered if name not in models]
        usual = as_list(self._world.gravity(self._ecm))
        yield from self._load_in_order(unordered)
        self._unordered = [name for name in self._load["solids"] if name in models]
        if models:
            yield from self._replace(models)
        if unordered or models or gravity:
            self._set_physics(self._load["step"], gravity or usual)
        self._iterations = self._clock = self._info.iterations  # Each step so far has taken 1 ns.
        self._bodies = bodies = Bodies(self._ecm, self._gauges, self._load["probe"])
        self._readers = [bodies.reader(*address) for address in self._load["reads"]]
        self._pushers = [bodies.pusher(kind, name) for kind, name, _ in self._load["inputs"]]
        bases: dict[str, dict[str, Any]] = {}
        for kind, name, part, value in states:
            if kind == "joint":
                bodies.set_joint(name, part, value)
            else:
                bases.setdefault(name, {})[part] = value
        for name, state in bases.items():
            bodies.place(name, state, self._homes[name.partition("::")[0]])
        yield
        if moving := [name for name, state in bases.items() if {"velocity", "spin"} & set(state)]:
            for name in moving:
                bodies.set_velocity(name, bases[name])
            yield
        self._gauges.clear()

    def _reset_world(self) -> Loop:
        before = self._resets
        common.set_verbosity(_ERRORS)  # It warns of each part of a copy that the reset removes.
        self._call("control", WorldControl(pause=True, reset={"all": True}))
        yield from self._until(lambda: self._resets > before, "reset")
        common.set_verbosity(_WARNINGS)

    def _load_in_order(self, models: list[str]) -> Loop:
        """Make the physics engine load these models one by one, by removing and restoring each.

        A reset restores a model that was removed.

        Contacts are solved in the order in which the engine loaded the models. It orders those of
        one step by their memory addresses, so that no two processes would agree to the last bit.
        """
        for name in models:
            yield from self._remove([name])
            yield from self._reset_world()
            yield from self._tiny_step()
        if models:
            yield from self._reset_world()

    def _replace(self, models: dict[str, str]) -> Loop:
        yield from self._remove(list(models))
        for name, file in models.items():
            home = self._homes[name]
            pose = {
                "position": dict(zip("xyz", as_list(home.pos()), strict=True)),
                "orientation": {axis: getattr(home.rot(), axis)() for axis in "wxyz"},
            }
            self._call("create", EntityFactory(name=name, sdf_filename=file, pose=pose))
            yield from self._until(functools.partial(self._has, name), "make a changed model")
            if name in self._unordered[:-1]:
                yield from self._tiny_step()

    def _remove(self, models: list[str]) -> Loop:
        yield  # Systems fail on a model that is removed before they have seen it.
        for name in models:
            self._call("remove", Entity(name=name, type=Entity.MODEL))
        yield from self._until(lambda: not any(map(self._has, models)), "remove a model")

    def _tiny_step(self) -> Loop:
        """Take one physics step that is too short for anything to move."""
        self._set_physics(_INSTANT, [0, 0, 0])
        yield
        yield from self._pause(False)
        yield from self._pause(True)

    def _pause(self, paused: bool) -> Loop:
        self._call("control", WorldControl(pause=paused))
        yield from self._until(lambda: self._info.paused == paused, "pause or start")

    def _set_physics(self, step: float, gravity: list[float]) -> None:
        vector = dict(zip("xyz", gravity, strict=True))
        self._call("set_physics", Physics(max_step_size=step, gravity=vector))

    @property
    def _world(self) -> Any:
        return sim.World(sim.world_entity(self._ecm))

    def _has(self, model: str) -> bool:
        return bool(self._world.model_by_name(self._ecm, model))

    def _call(self, service: str, message: Any) -> None:
        topic = f"/world/{self._name}/{service}"
        answered, reply = self._node.request(topic, message, type(message), Boolean, 10_000)
        if not (answered and reply.data):
            raise GazeboError(f"Gazebo does not serve {topic}.")

    def _until(self, done: Callable[[], bool], what: str) -> Loop:
        for _ in range(_MOST_ITERATIONS):
            yield
            if done():
                return
        raise GazeboError(f"Gazebo did not {what}. What it printed may say why.")
