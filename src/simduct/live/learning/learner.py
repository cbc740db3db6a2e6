"""The process that learns from a running loop's ledger, and puts its policies on trial."""

import dataclasses
import json
import math
import os
import queue
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from simduct.core.errors import InputError, SimductError
from simduct.core.preset import Preset
from simduct.io.locks import holding
from simduct.learn.algorithms.listing import PPO
from simduct.learn.algorithms.ppo.agent import Agent
from simduct.learn.algorithms.ppo.learned import Learned
from simduct.learn.training.checkpoint import load_checkpoint, save_checkpoint
from simduct.live.learning.process import DRAIN, MARK, STATE, STOP, preset_for
from simduct.live.learning.rollouts import next_rollout
from simduct.live.ledger.seen import seen_by_learners
from simduct.live.ledger.store import Ledger
from simduct.live.monitoring.reference import RISING
from simduct.live.policies.deployment import Deployment, Snapshot, editing
from simduct.live.policies.promotion import evaluate_trial
from simduct.policy import runs
from simduct.policy.policy import Policy
from simduct.policy.seen import SEEN_UNTIL

_PAUSE = 0.2  # s
_SAVE_EVERY = 10  # s
_CRITICS_FIRST = 10  # Updates of the critics alone, if PPO did not train the policy.


@dataclasses.dataclass
class LearnerProgress:
    """How far a learner has come. It is stored in its checkpoint.

    Attributes:
        incumbent: The version of the incumbent that the learner last saw.
        nominee: The version of its latest candidate. Its weights descend from these two.
        reached: The last row of the ledger's table `settled` that it has learned from.
        nominated: The number of updates that its latest candidate had.
    """

    incumbent: str = ""
    nominee: str = ""
    reached: int = 0
    updates: int = 0
    nominated: int = 0
    steps: int = 0


class StreamLearner:
    """Updates a PPO agent from settled decisions, and starts and evaluates its trials."""

    def __init__(self, ledger: Ledger, config: Mapping[str, Any]) -> None:
        self._ledger, self._config, self._folder = ledger, config, Path(config["folder"])
        file = self._folder / STATE
        kept = load_checkpoint(file, tensors=False) if file.exists() else {}
        self._mark = ledger.noted(MARK)
        self._kept = kept if kept.get(MARK) == self._mark else {}
        self._progress = LearnerProgress(**self._kept.get("course", {}))
        self._agent: Agent | None = None
        self._saved, self._due = time.monotonic(), (0, 0)

    def work(self) -> bool:
        """Make one update, and return whether there was data for it. A fallback pauses learning."""
        ledger = self._ledger
        self._follow(deployment := Deployment.of(ledger))
        if not (agent := self._agent) or (ledger.noted("sentry") or {}).get("cause"):
            return False
        if deployment.candidate:
            self._evaluate(deployment)
        progress, preset = self._progress, agent.preset
        count = preset.num_envs * preset.rollout
        if settled := next_rollout(ledger, progress.reached, count, len(preset.signals)):
            rollout = settled.rollout
            agent.learned.observe(rollout.observations)
            size = math.sqrt(max(1 - preset.discount**2, 1e-3))  # A reward's scale, for a return.
            agent.learned.return_moments.update(rollout.rewards[rollout.valid][:, None] / size)
            agent.update(
                rollout,
                preset.learning_rate,
                progress.steps,
                critics_only=progress.updates < self._critic_updates,
            )
            progress.reached, progress.updates = settled.reached, progress.updates + 1
            progress.steps += count
            if time.monotonic() > self._saved + _SAVE_EVERY:
                self.save()
        return bool(settled)

    def nominate(self) -> None:
        """Put the present weights on trial, if they are new and no other candidate is on trial."""
        ledger, progress = self._ledger, self._progress
        if not self._agent or progress.updates <= max(progress.nominated, self._critic_updates):
            return
        if Deployment.of(ledger).candidate or (ledger.noted("sentry") or {}).get("cause"):
            return
        snapshot = Snapshot.trained(self._folder.name, self._agent.learned.policy(), self._record())
        self._follow(Deployment.of(ledger))
        progress.nominee, progress.nominated = snapshot.version, progress.updates
        self.save()
        with editing(ledger) as deployment:
            if deployment.incumbent == progress.incumbent and progress is self._progress:
                deployment.start_trial(ledger, snapshot, learned=True)

    def save(self) -> None:
        """Write the checkpoint, the incumbent and the newest policy to the learner's folder."""
        self._follow(Deployment.of(self._ledger))
        if not self._agent:
            return
        state = {MARK: self._mark, "course": vars(self._progress)}
        save_checkpoint(self._folder / STATE, state | {"agent": self._agent.learned.state()})
        assert isinstance(self._origin.policy, Policy)
        record = self._record()
        for name, policy in (
            (runs.BEST, self._origin.policy),
            (runs.LAST, self._agent.learned.policy()),
        ):
            runs.save_policy(self._folder / name, policy, record.get("wiring"), record[SEEN_UNTIL])
        runs.save_record(self._folder, record)
        self._saved = time.monotonic()

    def _follow(self, deployment: Deployment) -> None:
        """Start anew from the incumbent, unless that is one of this learner's own candidates."""
        progress, config = self._progress, self._config
        if self._agent and deployment.incumbent == progress.incumbent:
            return
        if not (own := deployment.incumbent in (progress.incumbent, progress.nominee)):
            self._progress = LearnerProgress(reached=progress.reached)
            self._kept, self._agent = {}, None
        self._progress.incumbent = deployment.incumbent
        found = Snapshot.stored(self._ledger, deployment.incumbent)
        if not (
            found and isinstance(policy := found.policy, Policy) and "settings" in found.record
        ):
            return
        self._origin = found
        self._critic_updates = _CRITICS_FIRST * (found.record["algorithm"] != PPO)
        if not self._agent:
            preset = preset_for(Preset(**config["usual"]), found.record, config["changes"])
            spaces = policy.observation_space, policy.action_space
            self._agent = Agent(learned := Learned(*spaces, preset, config["seed"] % 2**62))
            learned.adopt(policy)
            if own and self._kept:
                learned.restore(self._kept["agent"])
        self._saved = -math.inf

    def _evaluate(self, deployment: Deployment) -> None:
        """Evaluate the trial as soon as it has enough decisions, and promote or reject."""
        ledger, wanted = self._ledger, self._config["trial"]
        query = "SELECT count(*) FROM shadows WHERE trial = ?"
        (rows,) = ledger.select(query, deployment.trial).fetchone()
        if rows < wanted or (deployment.trial, rows) < self._due:
            return
        self._due = deployment.trial, rows + max(wanted, rows) // 20
        try:
            verdict = evaluate_trial(ledger, wanted)
        except InputError:  # A command has just ended the trial.
            return
        if verdict.promoted:
            print(f"simduct: {verdict.candidate} is promoted: {verdict.reason}.", file=sys.stderr)
            self.save()
        elif verdict.bound is not None:
            with editing(ledger) as now:
                if (now.trial, now.candidate) == (deployment.trial, verdict.candidate):
                    now.reject(ledger, verdict.reason)

    def _record(self) -> dict[str, Any]:
        assert self._agent
        origin = self._origin.record
        return {
            **origin,
            "algorithm": PPO,
            "settings": vars(self._agent.preset),
            "from": None,
            "dataset": None,
            MARK: self._mark,
            "steps": self._progress.steps,
            "finished": True,
            "scores": {},
            "period": None,
            SEEN_UNTIL: seen_by_learners(self._ledger) or origin.get(SEEN_UNTIL, {}),
            "reference": {**origin.get("reference", {}), RISING: True},
        }


def _listen(commands: queue.SimpleQueue[bytes]) -> None:
    """Pass on the loop's commands. The end of the pipe means that the loop has died."""
    while command := os.read(0, 1):
        commands.put(command)
    os._exit(1)


def main() -> None:
    config, commands, command = json.loads(sys.argv[1]), queue.SimpleQueue[bytes](), b""
    threading.Thread(target=_listen, args=[commands], daemon=True).start()
    with closing(Ledger(Path(config["ledger"]))) as ledger, holding(Path(config["folder"])):
        learner, busy = StreamLearner(ledger, config), True
        while command != STOP and (busy or command != DRAIN):
            with suppress(queue.Empty):
                command = commands.get(timeout=0 if busy else _PAUSE)
            busy = learner.work()
            if not (busy and command):  # At the end, the candidate waits for the last update.
                learner.nominate()
        learner.save()


if __name__ == "__main__":
    try:
        main()
    except SimductError as error:
        sys.exit(f"simduct: the learner has stopped. {error}")
