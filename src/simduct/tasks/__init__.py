"""The catalogue. Each task is one file that uses only the public API, so it is an example too."""

import importlib

from simduct.engine.make import register

MODULES = {
    "simduct/CartPole-v0": "cartpole",
    "simduct/Pendulum-v0": "pendulum",
}


def register_catalogue() -> None:
    for name, module in MODULES.items():
        register(name, importlib.import_module(f"{__name__}.{module}").problem)
