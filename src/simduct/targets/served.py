"""The target for an environment that `simduct serve` offers at a URL."""

import math
from dataclasses import dataclass
from typing import Any, Self

from simduct.core.errors import InputError
from simduct.core.preset import Preset
from simduct.envs.remote.service import Service
from simduct.faults.incidents import Folder
from simduct.io.fingerprint import fingerprint
from simduct.io.times.text import as_text
from simduct.policy.seen import Seen
from simduct.policy.wiring import SAFE_COMMANDS
from simduct.spaces.nesting import Space
from simduct.targets.period import ScoredPeriod
from simduct.targets.target import Target, Traits, narrowed
from simduct.workers.instances import Factory


@dataclass(frozen=True)
class ServedTarget(Target):
    """An environment on a server. All that is known of it is the server's description."""

    service: Service
    is_served = True

    @property
    def traits(self) -> Traits:
        offer = self.service.offer
        return Traits(
            preset=narrowed(Preset(**offer["preset"]), offer["instances"]),
            **{key: offer[key] for key in ("cheap", "widest", "peers", "wall_clock")},
        )

    def env_factory(self) -> Factory:
        return self.service

    def horizon(self, envs: Any = None) -> int | None:
        return self.service.offer["horizon"]  # type: ignore[no-any-return]

    def not_simulated_error(self) -> InputError:
        return InputError(f"{self.name} is served, so only its server has signals and models.")

    def batch(
        self,
        num_envs: int,
        incidents: Folder = True,
        *,
        held_out: bool = False,
        details: bool = False,
    ) -> Any:
        return self.service.batch(num_envs, held_out=held_out)

    def recording_width(self, episodes: int, steps: int) -> int:
        """Return a small share of the server's clients, as each recording instance is a client."""
        return min(episodes, self.traits.widest, math.ceil(self.service.offer["clients"] / 8))

    def has_idle_action(self, space: Space) -> bool:
        return self.is_live or self.service.offer.get("safe_action") is not None

    def idle_action(self, space: Space) -> Any:
        action = self.service.offer.get("idle" if self.is_live else "safe_action")
        return super().idle_action(space) if action is None else action

    @property
    def is_live(self) -> bool:
        return self.service.offer["idle"] is not None

    def seen_until(self) -> Seen:
        return dict(self.service.offer.get("seen_until") or {})

    def held_out_period(self, seen: Seen) -> tuple[Self, ScoredPeriod] | None:
        period = self.service.offer.get("held_out")
        return (self, ScoredPeriod(**period)) if period else None

    def how_to_get_later_events(self, period: ScoredPeriod, until: float) -> str:
        if until < period.end:
            return f'Serve the task with --split "{as_text(math.ceil(until))}"'
        return "Serve later events"

    def wiring(self) -> dict[str, Any] | None:
        return self.service.offer.get("wiring")

    def resume_fingerprints(self) -> dict[str, str] | None:
        """Return a digest of the wiring, without a live task's safe commands, which may change."""
        if (wiring := self.wiring()) and "live" in wiring:
            wiring = {"live": {k: v for k, v in wiring["live"].items() if k != SAFE_COMMANDS}}
        return {"served wiring": fingerprint(wiring)} if wiring else None
