"""The catalogue. Each task is one file that uses only the public API, so it is an example too."""

import importlib
from types import ModuleType

from simduct.engine.make import register
from simduct.live import scenario

MODULES = {
    "simduct/CartPole-v0": "cartpole",
    "simduct/Pendulum-v0": "pendulum",
    "simduct/CartPoleContinuous-v0": "cartpole_continuous",
    "simduct/PointNav-v0": "point_nav",
    "simduct/TwoLinkArm-v0": "two_link_arm",
    "simduct/MotorSpeed-v0": "motor_speed",
    "simduct/PmsmCurrent-v0": "pmsm_current",
    "simduct/Buck-v0": "buck",
    "simduct/Ant-v0": "ant",
    "simduct/Fleet-v0": "fleet",
}
LIVE = {"simduct/Trading-v0": "trading", "simduct/Recommend-v0": "recommend"}


def register_catalogue() -> None:
    for name in MODULES:
        module = _module(name)
        register(name, module.problem, getattr(module, "REWARD_THRESHOLD", None))
    for name in LIVE:
        scenario.register(name, _module(name).build)


def summary(name: str) -> str:
    """What a task is about, in one line."""
    return (_module(name).__doc__ or "").partition("\n")[0]


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{(MODULES | LIVE)[name]}")
