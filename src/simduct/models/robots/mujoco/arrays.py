"""Tells which arrays of MuJoCo's model and data can be addresses, and why the others cannot.

The lists name what is known to work, so an array that a later MuJoCo adds is refused.
"""

from fnmatch import fnmatchcase
from typing import Any

import mujoco

STATES = ("qpos", "qvel", "act")
INPUTS = ("ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat")
ROLES = dict.fromkeys(STATES, "state") | dict.fromkeys(INPUTS, "input")

# MuJoCo's step computes these arrays only if a sensor needs them.
AFTER_CONSTRAINTS = ("cacc", "cfrc_int", "cfrc_ext")
SUBTREE_VELOCITIES = ("subtree_linvel", "subtree_angmom")
INVERSE = "qfrc_inverse"


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_STEPPED = _names(
    """history plastic plugin_state qacc_warmstart qacc act_dot sensordata
    xpos xquat xmat xipos xiquat ximat xanchor xaxis geom_xpos geom_xquat geom_xmat
    site_xpos site_xquat site_xmat cam_xpos cam_xmat light_xpos light_xdir flexvert_xpos
    subtree_com cdof cinert crb M qLD qLDiagInv cvel cdof_dot
    ten_J ten_length ten_velocity wrap_xpos
    actuator_length actuator_moment actuator_velocity actuator_force
    qfrc_bias qfrc_spring qfrc_damper qfrc_gravcomp qfrc_fluid qfrc_adhesion qfrc_passive
    qfrc_actuator qfrc_smooth qacc_smooth qfrc_constraint"""
)
_READABLE = _STEPPED.union(STATES, INPUTS, AFTER_CONSTRAINTS, SUBTREE_VELOCITIES, [INVERSE])

GEOMETRY = _names("geom_size geom_pos geom_quat")
_KINEMATICS = _names("qpos0 body_pos body_quat jnt_pos jnt_axis site_pos site_quat")

VISIBLE = (
    GEOMETRY
    | _KINEMATICS
    | _names(
        """hfield_size site_size tendon_width cam_pos cam_quat cam_fovy light_pos light_dir
        geom_rgba site_rgba tendon_rgba mat_rgba"""
    )
)
"""The arrays of the model that change a picture."""

NOT_SIMPLE = GEOMETRY | _names("body_ipos body_iquat jnt_pos jnt_axis tendon_armature")
"""The arrays of the model from which the compiler concludes that a body's inertia is diagonal."""

_SETTABLE = (
    VISIBLE
    | NOT_SIMPLE
    | _names(
        """qpos_spring body_mass body_inertia body_gravcomp
        jnt_solref jnt_solimp jnt_stiffness jnt_stiffnesspoly jnt_springyield jnt_range
        jnt_actfrcrange jnt_margin
        dof_solref dof_solimp dof_frictionloss dof_armature dof_damping dof_dampingpoly
        geom_solmix geom_solref geom_solimp geom_friction geom_margin geom_gap geom_surfacevel
        geom_adhesion geom_fluid
        flex_solmix flex_solref flex_solimp flex_friction flex_margin flex_gap flex_damping
        flex_edgestiffness flex_edgedamping
        pair_solref pair_solreffriction pair_solimp pair_margin pair_gap pair_adhesion pair_friction
        eq_solref eq_solimp eq_data
        tendon_solref_lim tendon_solimp_lim tendon_solref_fri tendon_solimp_fri tendon_range
        tendon_actfrcrange tendon_margin tendon_stiffness tendon_stiffnesspoly tendon_damping
        tendon_dampingpoly tendon_frictionloss tendon_lengthspring tendon_springyield
        wrap_prm wrap_capstan
        actuator_cranklength actuator_dynprm actuator_gainprm actuator_biasprm actuator_actrange
        actuator_delay actuator_damping actuator_dampingpoly actuator_armature actuator_forcerange
        actuator_ctrlrange actuator_gear actuator_lengthrange
        sensor_cutoff sensor_delay sensor_interval"""
    )
)
_LENGTHS = _KINEMATICS | GEOMETRY | _names("jnt_range tendon_range wrap_prm actuator_gear")
_DERIVED = "*0 body_subtreemass body_margin dof_length *_aabb geom_rbound"
_UNUSED = "*_user numeric_data tuple_objprm key_* cam_ipd"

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


def data_refusal(array: str) -> str | None:
    """Return why an array of `MjData` cannot be a signal, or None if it can."""
    if array in _READABLE:
        return None
    if array == "energy":
        return "it is not in MjData's main buffer. Add <e_potential/> and <e_kinetic/> sensors."
    return "MuJoCo does not fill this array in every step. Add a sensor to the file instead."


def model_refusal(spec: Any, model: Any, array: str) -> str | None:
    """Return why a change to an array of `MjModel` would not act as it does in the file, if so."""
    if array in _SETTABLE:
        return _dependent_refusal(spec, model, array)
    if array == "sensor_noise":
        return "MuJoCo adds no noise to its sensors. Give the task's Signal noise= instead."
    if _matches(array, _DERIVED):
        return "MuJoCo computes it from masses, sizes and positions. Change those instead."
    if _matches(array, _UNUSED):
        return "the simulation does not read it. Give the value a name of its own in start."
    return "it is settled when the file is loaded. Make a file for each value instead."


def flag_refusal(model: Any, array: str) -> str | None:
    """Return why MuJoCo does not use `array` under the file's <flag> element, if so."""
    message = "MuJoCo does not use it under the file's <flag {}/>. Remove that flag."
    for flag, patterns in _DISABLED.items():
        if is_disabled(model, flag) and _matches(array, patterns):
            return message.format(f'{flag}="disable"')
    overrides = model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_OVERRIDE
    if overrides and _matches(array, _OVERRIDDEN):
        return message.format('override="enable"')
    return None


def is_disabled(model: Any, flag: str) -> bool:
    """Return whether the file has <flag FLAG="disable"/>."""
    return bool(model.opt.disableflags & getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}"))


def _matches(array: str, patterns: str) -> bool:
    return any(fnmatchcase(array, pattern) for pattern in patterns.split())


def _dependent_refusal(spec: Any, model: Any, array: str) -> str | None:
    """Return a refusal if the compiler has derived from `array` what cannot be computed again."""
    if model.nflex and array in ("qpos0", "body_pos", "body_quat"):
        return "the stiffness of the file's flexes is computed from it. Make a file for each value."
    for actuator in spec.actuators:
        name = actuator.name or actuator.id
        if actuator.inheritrange and array in ("jnt_range", "tendon_range"):
            return (
                f'the actuator "{name}" copies it with inheritrange when the file is loaded. Give '
                "the actuator a range of its own."
            )
        is_muscle = actuator.gaintype == mujoco.mjtGain.mjGAIN_MUSCLE
        if is_muscle and array in _LENGTHS and not any(actuator.lengthrange):
            return (
                f'the lengthrange of the muscle "{name}" is computed from it when the file is '
                "loaded. Give the muscle a lengthrange in the file."
            )
    return None
