"""A batch on a server, as a Gymnasium `VectorEnv`."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import vector
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from simduct.core.errors import FaultError, InputError, log
from simduct.core.values import Flags
from simduct.envs.autoreset import Autoreset
from simduct.envs.infos import Infos, with_finals
from simduct.envs.options import Seed, list_seeds, not_ready, read_mask
from simduct.envs.remote.connection import SessionClient, SessionLostError
from simduct.envs.remote.encoding import decode
from simduct.envs.supervised import Step
from simduct.faults.counting import FAULT_LIMIT


class ServedEnv(vector.VectorEnv[Any, Any, Any]):
    """A batch on a server, as a Gymnasium `VectorEnv`. `simduct.connect` makes it.

    If the server loses the session, the client opens a new one, and the next step truncates every
    episode as a fault. The new batch knows nothing of that, so the client requests the resets.
    """

    def __init__(
        self,
        client: SessionClient,
        num_envs: int,
        mode: AutoresetMode | str,
        render_mode: str | None,
        held_out: bool,
    ) -> None:
        self._client, self._held_out = client, held_out
        self._autoreset = Autoreset(mode)  # Only for the episodes that a lost session truncates.
        self.autoreset_mode = self._autoreset.mode
        self.num_envs, self.render_mode = num_envs, render_mode
        self._session_faults, self._earlier_faults = Counter[str](), Counter[str]()
        try:
            opened = self._open()
        except BaseException:
            client.disconnect()
            raise
        self.metadata = {**opened["metadata"], "autoreset_mode": self.autoreset_mode}
        self.single_observation_space = opened["observation_space"]
        self.single_action_space = opened["action_space"]
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._latest: bytes | None = None  # The reply that has the last observations.
        self._shown = b""  # The reply whose observations the caller saw last.
        self._seed: object = None
        self._lost = False
        self._losses = self._streak = 0

    def __reduce__(self) -> tuple[Any, ...]:
        raise InputError(
            f"A batch on {self._client.url} cannot be copied, because its environments are on the "
            "server. Call connect again for another."
        )

    @property
    def faults(self) -> Counter[str]:
        """The number of faults of each kind. A lost session counts as a crash of each instance."""
        return self._session_faults + self._earlier_faults

    @property
    def incidents(self) -> list[Path]:
        """An empty list, because the server keeps the incident files."""
        return []

    def reset(self, *, seed: Seed = None, options: Infos | None = None) -> tuple[Any, Infos]:
        """Start episodes: of all instances, or of those in `options["reset_mask"]`."""
        mask = (options or {}).get("reset_mask")
        whole = mask is None or bool(read_mask(mask, self.num_envs).all())
        if self.closed or not (whole or self._latest):
            raise not_ready(self.closed)
        if seed is not None:
            list_seeds(seed, self.num_envs if isinstance(seed, Sequence | np.ndarray) else 1)
        reply = self._insist("reset", whole and seed is not None, seed=seed, options=options)
        if seed is not None:
            self._seed = np.ravel(np.array(seed, object)).tolist()
        self._lost &= not whole
        self._autoreset.after_reset(mask)
        return reply["observations"], reply["infos"]

    def step(self, actions: Any) -> Step:
        if self.closed or not self._latest:
            raise not_ready(self.closed)
        cut, before = self._autoreset.before_step(), self._shown
        try:
            if not self._lost:
                return self._step(actions) if cut is None else self._restart(actions, cut)
        except SessionLostError:
            self._reopen(seeded=False)
        return self._truncate(decode(before)["observations"])

    def render(self) -> Any:
        if self.closed:
            raise not_ready(closed=True)
        return self._insist("render", seeded=False)["frames"]

    def close_extras(self, **kwargs: Any) -> None:
        self._client.close_session()

    def _open(self) -> dict[str, Any]:
        modes = {"autoreset_mode": self.autoreset_mode.value, "render_mode": self.render_mode}
        arguments = {"num_envs": self.num_envs, "held_out": self._held_out, **modes}
        return self._client.request("open", **arguments)[0]

    def _request(self, operation: str, *, shown: bool = True, **arguments: Any) -> dict[str, Any]:
        try:
            reply, content = self._client.request(operation, **arguments)
        except (KeyboardInterrupt, FaultError):  # It is not known where the episodes stand.
            self._latest = None
            raise
        if "observations" in reply:
            self._latest = content
            self._shown = content if shown else self._shown
        if "faults" in reply:
            self._session_faults = Counter(reply["faults"])
        return reply

    def _insist(self, operation: str, seeded: bool, **arguments: Any) -> dict[str, Any]:
        """Send a request, and repeat it in a new session if the server has lost this one."""
        while True:
            with suppress(SessionLostError):
                return self._request(operation, **arguments)
            self._reopen(seeded=seeded)

    def _step(self, actions: Any) -> Step:
        reply = self._request("step", actions=actions)
        self._streak = 0
        ends = reply["terminated"], reply["truncated"]
        return reply["observations"], reply["rewards"], *ends, reply["infos"]

    def _restart(self, actions: Any, cut: Flags) -> Step:
        """Take the step after a lost session, which resets the instances in `cut`."""
        _, rewards, terminated, truncated, infos = (
            self._empty_step() if cut.all() else self._step(actions)
        )
        reply = self._request("reset", seed=None, options={"reset_mask": cut})
        self._autoreset.after_reset()
        rewards[cut], terminated[cut], truncated[cut] = 0, False, False
        for key in infos:
            if f"_{key}" in infos:
                infos[f"_{key}"] &= ~cut
        return reply["observations"], rewards, terminated, truncated, reply["infos"] | infos

    def _truncate(self, last: Any) -> Step:
        """Return the step that truncates every episode at the observations `last`, as a crash."""
        _, rewards, terminated, _, _ = self._empty_step()
        everyone, self._lost = ~terminated, False
        self._earlier_faults["crash"] += self.num_envs
        log.warning(
            "simduct: %s has restarted, or has closed this client as idle. Its %d episodes are "
            "truncated as faults.",
            *(self._client.url, self.num_envs),
        )
        infos = {"fault": np.full(self.num_envs, "crash", object), "_fault": everyone.copy()}
        if not self._autoreset.after_step(everyone):
            return last, rewards, terminated, everyone, infos
        assert self._latest
        self._shown = self._latest
        finals = np.fromiter(iterate(self.observation_space, last), object, self.num_envs)
        infos = with_finals(infos, finals, everyone)
        return decode(self._latest)["observations"], rewards, terminated, everyone, infos

    def _empty_step(self) -> Step:
        count = self.num_envs
        return None, np.zeros(count), np.zeros(count, np.bool_), np.zeros(count, np.bool_), {}

    def _reopen(self, *, seeded: bool) -> None:
        """Open a new session, and reset it unless a `seeded` reset follows.

        The new seed is derived from the last one, so that no episode is repeated.
        """
        while True:
            self._losses, self._streak = self._losses + 1, self._streak + 1
            if self._streak > FAULT_LIMIT:
                self._streak, self._latest = 0, None
                raise FaultError(
                    f"{self._client.url} has lost this client's session {FAULT_LIMIT} times "
                    "without a step in between. See what the server has printed."
                )
            self._earlier_faults, self._session_faults = self.faults, Counter()
            self._client.new_session()
            opened = self._open()
            offered = opened["observation_space"], opened["action_space"]
            if offered != (self.single_observation_space, self.single_action_space):
                self._client.close_session()
                raise InputError(f"{self._client.url} now serves an environment of other spaces.")
            self._lost = True
            self._autoreset.after_reset()
            digest = hashlib.blake2b(repr((self._seed, self._losses)).encode(), digest_size=4)
            seed = None if self._seed is None else int.from_bytes(digest.digest()) >> 2
            with suppress(SessionLostError):
                if not seeded:
                    self._request("reset", shown=False, seed=seed, options=None)
                return
