"""Decide on a stream of events, and be rewarded by what happens later."""

from simduct.live.acting import Executor, Order, Paper, Sandbox
from simduct.live.attribution import fit_shapley
from simduct.live.estimates import estimate
from simduct.live.exporting import export
from simduct.live.failsafe import Failsafe
from simduct.live.features import Category, Deviation, Ema, Lag, Mean, Normalised, Returns, Rsi, Sum
from simduct.live.learning import Learning
from simduct.live.outcomes import ById, ByShapley, ByWindow, Outcome
from simduct.live.promotion import promote, rollback
from simduct.live.running import run
from simduct.live.scenario import make, make_vec
from simduct.live.sources.source import Source
from simduct.live.stream import Stream
from simduct.live.task import Task

__all__ = [
    "ById",
    "ByShapley",
    "ByWindow",
    "Category",
    "Deviation",
    "Ema",
    "Executor",
    "Failsafe",
    "Lag",
    "Learning",
    "Mean",
    "Normalised",
    "Order",
    "Outcome",
    "Paper",
    "Returns",
    "Rsi",
    "Sandbox",
    "Source",
    "Stream",
    "Sum",
    "Task",
    "estimate",
    "export",
    "fit_shapley",
    "make",
    "make_vec",
    "promote",
    "rollback",
    "run",
]
