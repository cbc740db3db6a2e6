"""The catalogue. Each task is one file that uses only the public API, so it is an example too.

Start at `pendulum` for a simulated task, and at `recommend` for a live one.
"""

from typing import Any

import gymnasium
import lazy_loader

from simduct.core.catalogue import LIVE_TASKS, PROBLEMS

# The module, and what Gymnasium must know before that is imported: the horizon, and the return
# that counts as solved.
_SIMULATED = {
    "simduct/CartPole-v0": ("cartpole", 500, 475.0),
    "simduct/Pendulum-v0": ("pendulum", 200, None),
    "simduct/CartPoleContinuous-v0": ("cartpole_continuous", 500, None),
    "simduct/PointNav-v0": ("point_nav", 150, None),
    "simduct/TwoLinkArm-v0": ("two_link_arm", 150, None),
    "simduct/MotorSpeed-v0": ("motor_speed", 600, None),
    "simduct/PmsmCurrent-v0": ("pmsm_current", 400, None),
    "simduct/Buck-v0": ("buck", 200, None),
    "simduct/Buck-v1": ("buck_integral", 200, None),
    "simduct/Boost-v0": ("boost", 400, None),
    "simduct/Ant-v0": ("ant", 1000, 6000.0),
    "simduct/Fleet-v0": ("fleet", 250, None),
}
_LIVE = {"simduct/Trading-v0": "trading", "simduct/Recommend-v0": "recommend"}
_MODULES = [*_LIVE.values(), *(module for module, *_ in _SIMULATED.values())]

__getattr__ = lazy_loader.attach(__name__, _MODULES)[0]


def _register_catalogue() -> None:
    for name, (module, horizon, solved) in _SIMULATED.items():
        PROBLEMS.modules[name] = f"{__name__}.{module}"
        _register(name, "simduct.engine.make", max_episode_steps=horizon, reward_threshold=solved)
    for name, module in _LIVE.items():
        LIVE_TASKS.modules[name] = f"{__name__}.{module}"
        _register(name, "simduct.live.scenario")


def _register(name: str, maker: str, **spec: Any) -> None:
    gymnasium.register(
        name,
        entry_point=f"{maker}:registered_env",
        vector_entry_point=f"{maker}:registered_vector",
        kwargs={"task": name},
        # The environments make these checks themselves, at less cost.
        order_enforce=False,
        disable_env_checker=True,
        **spec,
    )
