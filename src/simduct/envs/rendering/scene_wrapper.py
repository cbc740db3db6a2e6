"""Draws a scene for any Gymnasium environment."""

import copy
from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium

from simduct.core.errors import InputError
from simduct.core.formula import Formula, Function
from simduct.core.scene import Scene
from simduct.draw.renderer import Renderer
from simduct.draw.stage import MODES, Stage
from simduct.envs.copying import PicklesFunctions
from simduct.envs.options import not_ready


def with_scene(
    env: gymnasium.Env[Any, Any],
    scene: Scene,
    *,
    render_mode: str = "rgb_array",
    signals: Mapping[str, Function] | None = None,
) -> gymnasium.Env[Any, Any]:
    """Return `env` in a wrapper that renders it with `scene`.

    The scene's function can read `observation`, `action` (None after a reset), `reward`, `info`,
    the keys of a Dict observation and of the info, and the environment's attributes.

    Args:
        render_mode: "human", "rgb_array" or "ansi".
        signals: Further values for the scene to read, by name. Each is a function of those above.
    """
    if not (isinstance(env, gymnasium.Env) and isinstance(scene, Scene)):
        raise InputError(f"with_scene takes an Env and a Scene, not {env!r:.80} and {scene!r:.80}.")
    return _SceneWrapper(env, scene, render_mode, signals or {})


class _SceneWrapper(PicklesFunctions, gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(
        self, env: gymnasium.Env[Any, Any], scene: Scene, mode: str, signals: Mapping[str, Function]
    ) -> None:
        super().__init__(env)
        fps = env.metadata.get("render_fps") or 30
        self.metadata = {**env.metadata, "render_modes": list(MODES), "render_fps": fps}
        self._scene, self._reads = scene, scene.formula.reads
        self._renderer = Renderer(Stage(scene, {}, None, None, fps), mode, 1)
        self._derived = {n: Formula.of(f'signal "{n}"', f, {}) for n, f in signals.items()}
        self._steps: int | None = None

    @property
    def render_mode(self) -> str:  # type: ignore[override]
        return self._renderer.mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._record(0, observation=observation, action=None, reward=0.0, info=info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, _, _, info = results = self.env.step(action)
        steps = (self._steps or 0) + 1
        self._record(steps, observation=observation, action=action, reward=reward, info=info)
        return results

    def render(self) -> Any:
        if self._steps is None:
            raise not_ready(closed=False)
        return self._renderer.frames()[0]

    def close(self) -> None:
        self._renderer.close()
        super().close()

    def _record(self, step: int, **given: Any) -> None:
        parts = given["observation"] if isinstance(given["observation"], Mapping) else {}
        known = {**given["info"], **parts, **given}

        def look_up(names: tuple[str, ...]) -> dict[str, Any]:
            return {
                name: known[name] if name in known else self.env.get_wrapper_attr(name)
                for name in names
                if name in known or self.env.has_wrapper_attr(name)
            }

        for name, formula in self._derived.items():
            if len(read := look_up(formula.reads)) < len(formula.reads):
                formula.require_reads({*read, *known, *vars(self.unwrapped)})
            known[name] = formula.unchecked(*read.values())
        signals = look_up(self._reads)
        if self._steps is None:
            self._scene.reads([*signals, *known, *vars(self.unwrapped)])
        self._steps = step
        # The signals are drawn later, and the environment may change them in place before that.
        self._renderer.pictures[0].add(step, {n: copy.copy(each) for n, each in signals.items()})
        if self.render_mode == "human":
            self.render()
