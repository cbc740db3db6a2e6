"""A batch on a server, as a Gymnasium `VectorEnv`."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import vector
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from simduct.core.errors import FaultError, InputError, log
from simduct.core.values import Flags
from simduct.envs.options import (
    Seed,
    list_seeds,
    not_ready,
    read_autoreset_mode,
    read_mask,
    reset_needed,
)
from simduct.envs.remote.connection import Line, SessionLostError
from simduct.envs.remote.encoding import decode
from simduct.envs.supervised import Step
from simduct.envs.vector import Infos, with_finals
from simduct.faults.counting import FAULT_LIMIT


class ServedEnv(vector.VectorEnv[Any, Any, Any]):
    """What `simduct.connect` returns.

    If the server loses the session, a new one is opened. The next step then cuts every episode as
    a fault, and as the new batch knows nothing of that, the resets that follow are asked for here.
    """

    def __init__(
        self,
        line: Line,
        num_envs: int,
        mode: AutoresetMode | str,
        render_mode: str | None,
        held_out: bool,
    ) -> None:
        self._line, self._held_out = line, held_out
        self.autoreset_mode = read_autoreset_mode(mode)
        self.num_envs, self.render_mode = num_envs, render_mode
        self._theirs, self._ours = Counter[str](), Counter[str]()
        try:
            opened = self._open()
        except BaseException:
            line.hang_up()
            raise
        self.metadata = {**opened["metadata"], "autoreset_mode": self.autoreset_mode}
        self.single_observation_space = opened["observation_space"]
        self.single_action_space = opened["action_space"]
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._latest: bytes | None = None  # The reply that has the last observations.
        self._shown = b""  # The one that has those which the caller saw last.
        self._seed: object = None
        self._lost = False
        self._cut: Flags | None = None
        self._losses = self._streak = 0

    def __reduce__(self) -> tuple[Any, ...]:
        raise InputError(
            f"A batch on {self._line.url} cannot be copied, because its environments are on the "
            "server. Call connect again for another."
        )

    @property
    def faults(self) -> Counter[str]:
        """How many faults of each kind there have been. A lost session is a crash of each."""
        return self._theirs + self._ours

    @property
    def incidents(self) -> list[Path]:
        """None: the server keeps them."""
        return []

    def reset(self, *, seed: Seed = None, options: Infos | None = None) -> tuple[Any, Infos]:
        """Start episodes: of all instances, or of those in `options["reset_mask"]`."""
        mask = (options or {}).get("reset_mask")
        whole = mask is None or bool(read_mask(mask, self.num_envs).all())
        if self.closed or not (whole or self._latest):
            raise not_ready(self.closed)
        if seed is not None:
            list_seeds(seed, self.num_envs if isinstance(seed, Sequence | np.ndarray) else 1)
        while True:
            try:
                reply = self._ask("reset", seed=seed, options=options)
                break
            except SessionLostError:
                self._begin_anew(seeded=whole and seed is not None)
        if seed is not None:
            self._seed = np.ravel(np.array(seed, object)).tolist()
        if whole:
            self._lost, self._cut = False, None
        elif self._cut is not None:
            self._cut = left if (left := self._cut & ~np.asarray(mask)).any() else None
        return reply["observations"], reply["infos"]

    def step(self, actions: Any) -> Step:
        if self.closed or not self._latest:
            raise not_ready(self.closed)
        if self._cut is not None and self.autoreset_mode is AutoresetMode.DISABLED:
            raise reset_needed()
        before = self._shown
        try:
            if not self._lost:
                return self._step(actions) if self._cut is None else self._restart(actions)
        except SessionLostError:
            self._begin_anew(seeded=False)
        return self._truncate(decode(before)["observations"])

    def render(self) -> Any:
        if self.closed:
            raise not_ready(closed=True)
        while True:
            try:
                return self._ask("render")["frames"]
            except SessionLostError:
                self._begin_anew(seeded=False)

    def close_extras(self, **kwargs: Any) -> None:
        self._line.part()

    def _open(self) -> dict[str, Any]:
        asked = {"autoreset_mode": self.autoreset_mode.value, "render_mode": self.render_mode}
        return self._line.ask("open", num_envs=self.num_envs, held_out=self._held_out, **asked)[0]

    def _ask(self, operation: str, *, shown: bool = True, **arguments: Any) -> dict[str, Any]:
        try:
            reply, content = self._line.ask(operation, **arguments)
        except (KeyboardInterrupt, FaultError):  # It is not known where the episodes stand.
            self._latest = None
            raise
        if "observations" in reply:
            self._latest = content
            self._shown = content if shown else self._shown
        if "faults" in reply:
            self._theirs = Counter(reply["faults"])
        return reply

    def _step(self, actions: Any) -> Step:
        reply = self._ask("step", actions=actions)
        self._streak = 0
        ends = reply["terminated"], reply["truncated"]
        return reply["observations"], reply["rewards"], *ends, reply["infos"]

    def _restart(self, actions: Any) -> Step:
        """The step after a cut, which is a reset for those that the caller has not reset since."""
        cut = self._cut
        assert cut is not None
        _, rewards, terminated, truncated, infos = (
            self._nothing() if cut.all() else self._step(actions)
        )
        reply = self._ask("reset", seed=None, options={"reset_mask": cut})
        self._cut, rewards[cut], terminated[cut], truncated[cut] = None, 0, False, False
        for key in infos:
            if f"_{key}" in infos:
                infos[f"_{key}"] &= ~cut
        return reply["observations"], rewards, terminated, truncated, reply["infos"] | infos

    def _truncate(self, last: Any) -> Step:
        _, rewards, terminated, _, _ = self._nothing()
        everyone, self._lost = ~terminated, False
        self._ours["crash"] += self.num_envs
        log.warning(
            "simduct: %s has restarted, or has closed this client as idle. Its %d episodes are "
            "truncated as faults.",
            *(self._line.url, self.num_envs),
        )
        infos = {"fault": np.full(self.num_envs, "crash", object), "_fault": everyone.copy()}
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            self._cut = everyone.copy()
            return last, rewards, terminated, everyone, infos
        assert self._latest
        self._shown = self._latest
        finals = np.fromiter(iterate(self.observation_space, last), object, self.num_envs)
        infos = with_finals(infos, finals, everyone)
        return decode(self._latest)["observations"], rewards, terminated, everyone, infos

    def _nothing(self) -> Step:
        count = self.num_envs
        return None, np.zeros(count), np.zeros(count, np.bool_), np.zeros(count, np.bool_), {}

    def _begin_anew(self, *, seeded: bool) -> None:
        """Unless a `seeded` reset follows, its seeds follow from the last, and repeat none."""
        while True:
            self._losses, self._streak = self._losses + 1, self._streak + 1
            if self._streak > FAULT_LIMIT:
                self._streak, self._latest = 0, None
                raise FaultError(
                    f"{self._line.url} has lost this client's session {FAULT_LIMIT} times without "
                    "a step in between. See what the server has printed."
                )
            self._ours, self._theirs = self.faults, Counter()
            self._line.renew()
            opened = self._open()
            theirs = opened["observation_space"], opened["action_space"]
            if theirs != (self.single_observation_space, self.single_action_space):
                self._line.part()
                raise InputError(f"{self._line.url} now serves an environment of other spaces.")
            self._lost, self._cut = True, None
            words = hashlib.blake2b(repr((self._seed, self._losses)).encode(), digest_size=4)
            seed = None if self._seed is None else int.from_bytes(words.digest()) >> 2
            try:
                if not seeded:
                    self._ask("reset", shown=False, seed=seed, options=None)
                return
            except SessionLostError:
                continue
