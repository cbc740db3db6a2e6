"""The settings from which a batch is built."""

from dataclasses import dataclass
from pathlib import Path

from simduct.core.model import Model
from simduct.core.task import Task
from simduct.workers.supervision import Supervision


@dataclass(frozen=True)
class Setup:
    """A task, its model and the options for running them, which `make_vec` describes."""

    task: Task
    model: Model
    compile: bool
    threads: int | None
    fault_limit: int
    incidents: Path | None
    supervision: Supervision
