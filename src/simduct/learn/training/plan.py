"""The plan of a training run. The run's record holds all of it, so that it can be resumed."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simduct.core.errors import InputError, require_count, require_extra
from simduct.core.preset import Preset
from simduct.learn.algorithms.listing import OFFLINE, PPO, Settings
from simduct.learn.evaluation.scoring import MOST_EPISODES
from simduct.policy import runs
from simduct.policy.seen import Seen, latest, seen_by_dataset
from simduct.targets.target import Target

VALIDATIONS = 10
CHECKPOINT_EVERY = 30.0  # s
EXPLORING = "training", "Train on another --model, or from a --dataset with no TARGET"


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """Everything that determines the result of a training run.

    Attributes:
        target: What it trains and is scored on; None if it only has a dataset.
        origin: A run whose networks it starts from.
        from_scripted: Whether it starts from the target's scripted controller, and corrects that.
        dataset: What an offline learner learns from.
        recording: The dataset that gets the episodes of training.
        validations: How often the policy is tried during training, to find the best.
        episodes: How many the final evaluation plays; None for the target's usual number.
        searched: The events that were used in tuning the settings, if they were tuned.
    """

    target: Target | None
    settings: Settings
    algorithm: str = PPO
    seed: int = 0
    origin: Path | None = None
    from_scripted: bool = False
    dataset: str | None = None
    recording: str | None = None
    device: str = "cpu"
    validations: int = VALIDATIONS
    episodes: int | None = None
    searched: Seen | None = None

    def __post_init__(self) -> None:
        require_count("The seed", self.seed, 2**64 - 1, least=0)
        require_count("The number of validations", self.validations, 10_000, least=0)
        if self.episodes is not None:
            require_count("The number of episodes", self.episodes, MOST_EPISODES)
        if self.from_scripted and self.algorithm != PPO:
            raise InputError(
                f"Only ppo learns a correction of the scripted controller, and {self.algorithm} "
                "does not. Leave out --algo or --from."
            )
        if self.algorithm not in OFFLINE and self.dataset:
            raise InputError(
                f"{self.algorithm} does not learn from a --dataset. Give --algo one of "
                f"{', '.join(OFFLINE)}; or --record, to write the episodes of training to one."
            )
        if self.algorithm in OFFLINE and (not self.dataset or self.origin or self.recording):
            raise InputError(
                f"{self.algorithm} learns from a dataset alone. It needs --dataset, and takes "
                "neither --from nor --record."
            )
        if self.uses_torch:
            require_extra("torch", "torch", "Attention, or a --device other than cpu,")
        if self.target:
            self.target.require_exploration(*EXPLORING)

    @property
    def budgets(self) -> Mapping[str, float]:
        return self.settings.budgets if isinstance(self.settings, Preset) else {}

    @property
    def uses_torch(self) -> bool:
        """Whether it needs PyTorch: everything does but PPO with plain layers on the CPU."""
        settings = self.settings
        return not isinstance(settings, Preset) or bool(settings.attention) or self.device != "cpu"

    @functools.cached_property
    def seen(self) -> dict[str, float]:
        """The events of a live task that the policy will have seen, through all its ancestors."""
        ancestors = [] if self.searched is None else [self.searched]
        if self.dataset:
            ancestors.append(seen_by_dataset(self.dataset))
        if self.target and (self.validations or not self.dataset):  # Validation chooses a policy.
            ancestors.append(self.target.seen_until())
        # A resumed run has its origin's part in its checkpoint, so the origin may be gone.
        if self.origin and (self.origin.is_file() or (self.origin / runs.BEST).is_file()):
            ancestors.append(runs.load_policy(self.origin).seen_until)
        return latest(*ancestors)

    def as_record(self) -> dict[str, Any]:
        target, origin = self.target, self.origin and str(self.origin.resolve())
        return {
            "target": target and target.name,
            "model": target and target.model,
            "supervision": dict(target.supervision) if target else {},
            "data": dict(target.data) if target else {},
            "split": target and target.split,
            "algorithm": self.algorithm,
            "settings": vars(self.settings),
            "seed": self.seed,
            "from": runs.FROM_SCRIPTED if self.from_scripted else origin,
            "dataset": self.dataset,
            "recording": self.recording,
            "device": self.device,
            "validations": self.validations,
            "episodes": self.episodes,
        }
