"""How to run a task."""

from dataclasses import dataclass
from pathlib import Path

from simduct.core.model import Model
from simduct.core.task import Task
from simduct.workers.supervision import Supervision


@dataclass(frozen=True)
class Setup:
    """`make_vec` describes the fields."""

    task: Task
    model: Model
    compile: bool
    threads: int | None
    fault_limit: int
    incidents: Path | None
    supervision: Supervision
