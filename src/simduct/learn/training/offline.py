"""The training session of a learner that learns from a dataset."""

import hashlib
from collections import Counter
from typing import Any

from simduct.core.errors import InputError
from simduct.data.reading import Transitions, read_transitions
from simduct.learn.algorithms.learner import State
from simduct.learn.algorithms.offline.learner import OfflineLearner
from simduct.learn.seeds import training_seed
from simduct.learn.training.plan import RunPlan
from simduct.policy.devices import usable_device
from simduct.policy.policy import Policy
from simduct.spaces.coding import choices, flatten


class OfflineSession:
    """Reads a plan's dataset and opens its learner. It resumes only on an unchanged dataset."""

    failing_points = ()

    def __init__(self, plan: RunPlan, state: State | None) -> None:
        assert plan.dataset
        device, data = usable_device(plan.device), read_transitions(plan.dataset)
        choices(data.action_space)  # This refuses a space that no policy can act in.
        self._digest = _digest(data)
        if state and state["digest"] != self._digest:
            raise InputError(
                f'"{plan.dataset}" has changed since the run began, so it cannot go on. '
                "Start a new run."
            )
        self.source = {"target": data.target, "model": data.model, "wiring": data.wiring}
        self.faults = Counter[str]()
        settings: Any = plan.settings
        seed = training_seed(plan.seed, 0)
        self.learner = OfflineLearner(plan.algorithm, data, settings, seed, device)
        if state:
            self.learner.restore(state["learner"])

    def policy(self) -> Policy:
        return self.learner.policy()

    def disconnect(self) -> None:
        pass

    def terms(self) -> dict[str, float]:
        return {}

    def state(self) -> State:
        return {"learner": self.learner.state(), "digest": self._digest}


def _digest(data: Transitions) -> str:
    digest = hashlib.sha256(flatten(data.observation_space, data.observations).tobytes())
    for column in (data.actions, data.rewards, data.terminated):
        digest.update(column.tobytes())
    return digest.hexdigest()
