"""Turn a simulator into a fast, crash-proof, reproducible Gymnasium environment."""

from simduct import draw, live
from simduct.core.distributions import Choice, Normal, Uniform
from simduct.core.errors import FaultError, InputError, SimductError
from simduct.core.model import Interface, Model, Simulator
from simduct.core.preset import Preset
from simduct.core.problem import Controller, Problem
from simduct.core.rewards import Shaping, tolerance
from simduct.core.scene import Scene
from simduct.core.signal import Signal
from simduct.core.task import Task
from simduct.core.version import VERSION
from simduct.engine.make import make, make_parallel, make_vec, supervise, to_sb3
from simduct.engine.remote.service import connect
from simduct.engine.staged import with_scene
from simduct.learn.guard import Guard
from simduct.learn.runs import load_policy
from simduct.models.conformance import check_model
from simduct.models.equations import Equations
from simduct.models.fmu.model import Fmu
from simduct.models.robots.bullet.model import Bullet
from simduct.models.robots.gazebo.model import Gazebo
from simduct.models.robots.mujoco.model import Mujoco
from simduct.models.spice.model import Spice
from simduct.models.spice.ports import Pwm
from simduct.models.surrogate.model import Surrogate
from simduct.models.tables import read_table
from simduct.models.wires.ros2.model import Ros2
from simduct.models.wires.serial import Serial
from simduct.models.wires.udp import Udp
from simduct.models.wires.verilog.model import Verilog
from simduct.tasks import register_catalogue as _register_catalogue

__all__ = [
    "Bullet",
    "Choice",
    "Controller",
    "Equations",
    "FaultError",
    "Fmu",
    "Gazebo",
    "Guard",
    "InputError",
    "Interface",
    "Model",
    "Mujoco",
    "Normal",
    "Preset",
    "Problem",
    "Pwm",
    "Ros2",
    "Scene",
    "Serial",
    "Shaping",
    "Signal",
    "SimductError",
    "Simulator",
    "Spice",
    "Surrogate",
    "Task",
    "Udp",
    "Uniform",
    "Verilog",
    "check_model",
    "connect",
    "draw",
    "live",
    "load_policy",
    "make",
    "make_parallel",
    "make_vec",
    "read_table",
    "supervise",
    "to_sb3",
    "tolerance",
    "with_scene",
]
__version__ = VERSION

_register_catalogue()
