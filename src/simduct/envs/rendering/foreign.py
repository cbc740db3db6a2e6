"""Makes a Gymnasium environment that is not simduct's in a mode in which it renders itself."""

import contextlib
import functools
import inspect
import os
from typing import Any

import gymnasium

from simduct.io.opengl import headless_backend
from simduct.workers.instances import Factory


def open_rendering(factory: Factory, modes: tuple[str, ...] = ("rgb_array",)) -> Any:
    """Return an environment in the first of `modes` that it offers, or else in its default.

    Call this in a worker, because it sets environment variables for rendering without a display.
    """
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # pygame would look for devices, loudly.
        os.environ.setdefault(driver, "dummy")
    with contextlib.suppress(OSError):
        if backend := headless_backend():
            os.environ["MUJOCO_GL"] = backend
    env = factory()
    offered = getattr(env, "metadata", {}).get("render_modes") or ()
    mode = next((mode for mode in modes if mode in offered), None)
    if mode is None or env.render_mode == mode:
        return env
    if _takes_mode(factory):
        env.close()
        return factory(render_mode=mode)  # type: ignore[call-arg]
    with contextlib.suppress(AttributeError):
        env.unwrapped.render_mode = mode
    return env


def _takes_mode(factory: Factory) -> bool:
    if isinstance(factory, functools.partial) and factory.func is gymnasium.make:
        return isinstance(factory.args[0], str)
    return "render_mode" in inspect.signature(factory).parameters
