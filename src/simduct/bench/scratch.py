"""Temporary folders for the runs and datasets that a benchmark makes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from simduct.core.errors import require_extra
from simduct.learn.training.plan import RunPlan
from simduct.targets.target import Target


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder, which meanwhile also holds Minari's datasets."""
    with (
        tempfile.TemporaryDirectory() as root,
        mock.patch.dict(os.environ, MINARI_DATASETS_PATH=f"{root}/datasets"),
    ):
        yield Path(root)


def train_into(run: Path, target: Target, seed: int, **changes: Any) -> Path:
    """Train with the target's preset and these changes to it, and return the folder `run`."""
    require_extra("tensorboard", "train", "This benchmark")
    from simduct.learn.training.train import train

    settings = replace(target.preset, **changes)
    train(RunPlan(target=target, settings=settings, seed=seed, episodes=1), run)
    return run
