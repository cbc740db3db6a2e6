"""Tells which addresses the <flag> element of a file has switched off."""

from fnmatch import fnmatchcase
from typing import Any

import mujoco

_CONTACT = "geom_friction geom_sol* geom_margin geom_gap geom_adhesion geom_surfacevel pair_*"
_CONTACT += " flex_friction flex_sol* flex_margin flex_gap flex_adhesion"
_LIMIT = "jnt_range jnt_margin jnt_sol* tendon_range tendon_margin tendon_sol*_lim"
_FRICTION_LOSS = "*_frictionloss dof_sol* tendon_sol*_fri wrap_capstan"
_DISABLED = {  # For each flag, the arrays of the model and of the data that it leaves unused.
    "constraint": f"{_CONTACT} {_LIMIT} {_FRICTION_LOSS} eq_*",
    "equality": "eq_*",
    "frictionloss": _FRICTION_LOSS,
    "limit": _LIMIT,
    "contact": _CONTACT,
    "spring": "*stiffness *stiffnesspoly *_springyield qpos_spring tendon_lengthspring",
    "damper": "*damping *dampingpoly",
    "gravity": "gravity body_gravcomp",
    "clampctrl": "actuator_ctrlrange",
    "actuation": "ctrl *_actfrcrange actuator_*prm actuator_*range actuator_delay "
    "actuator_velocity",
}
_OVERRIDDEN = "geom_friction geom_sol* geom_margin pair_friction pair_sol* pair_margin"
_OVERRIDDEN += " flex_friction flex_sol* flex_margin"


def is_disabled(model: Any, flag: str) -> bool:
    """Return whether the file has <flag FLAG="disable"/>."""
    return bool(model.opt.disableflags & getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}"))


def flag_refusal(model: Any, array: str) -> str | None:
    """Return why MuJoCo does not use `array` under the file's flags, or None if it does."""
    active = {
        f'{flag}="disable"': each for flag, each in _DISABLED.items() if is_disabled(model, flag)
    }
    if model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_OVERRIDE:
        active['override="enable"'] = _OVERRIDDEN
    for setting, patterns in active.items():
        if any(fnmatchcase(array, pattern) for pattern in patterns.split()):
            return f"MuJoCo does not use it under the file's <flag {setting}/>. Remove that flag."
    return None
