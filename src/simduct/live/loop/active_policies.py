"""Calls a loop's policies: the incumbent, the safe policy in its place, and a candidate."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.values import Array
from simduct.live.deciding.ends import AFTER_END, END
from simduct.live.deciding.functions import every
from simduct.live.learning.process import signals_of
from simduct.live.ledger.recording import blobs
from simduct.live.ledger.store import FALLBACK, RECOVERY, SAFE, Ledger, Row
from simduct.live.monitoring.alarms import FailsafeMonitor, JournalEntry
from simduct.live.monitoring.failsafe import Failsafe
from simduct.live.monitoring.frozen import UNFROZEN, FrozenFeeds
from simduct.live.monitoring.reference import REWARDS
from simduct.live.policies.calling import Exploration, PolicyCaller, snapshot_of
from simduct.live.policies.deadline import NoAction
from simduct.live.policies.deployment import IDLE, RANDOM, Deployment, Snapshot, editing
from simduct.live.policies.shadow import Played, Shadow, needs_logged_rewards
from simduct.live.tracking.rounds import Decisions, Proposal, needs_decision, play_rounds
from simduct.live.tracking.states import KeyStates
from simduct.live.tracking.tracker import TrackedEvents


class ActivePolicies:
    """The policies that a loop runs. It rereads the ledger's `Deployment` before each batch.

    If `exploration.sampling` is set, a learner is running, and supplies the candidates.

    Args:
        given: The loop's policy. It becomes the incumbent, unless it was given the last time too.
        offered: The candidate that the loop was given.
        execute: Whether orders are sent. The random policy then decides only if it is `given`.
    """

    def __init__(
        self,
        ledger: Ledger,
        given: Snapshot | None,
        offered: Snapshot | None,
        exploration: Exploration,
        failsafe: Failsafe,
        states: KeyStates,
        execute: bool,
    ) -> None:
        logic = self._logic = states.logic
        self._states, self._ledger, self._offered = states, ledger, offered
        self._exploration, self._stall = exploration, failsafe.stall
        self._barred = RANDOM if execute and not (given and given.version == RANDOM) else None
        self._known: Mapping[str, Snapshot] = {s.version: s for s in (given, offered) if s}
        safe = snapshot_of(logic, failsafe.policy)
        self._safe = PolicyCaller(logic, safe, Exploration(exploration.seed), self._stall)
        self.monitor = FailsafeMonitor(logic, failsafe, exploration, ledger.noted("sentry"))
        self.frozen = FrozenFeeds(states, failsafe)
        self.shadow: Shadow | None = None
        self._dropped, self._trial, self._logged = "", 0, False
        with editing(ledger) as deployment:
            _require_distinct(offered, given.version if given else deployment.given)
            first = given or (None if deployment.line else Snapshot(deployment.incumbent))
            if first and first.version != deployment.given:
                if deployment.line[-1:] != [first.version]:
                    deployment.deploy(ledger, first, "appointment", "it was given to the loop")
                deployment.given = first.version
            elif given and given.version != deployment.incumbent:
                log.warning(
                    "simduct: %s has since been replaced by %s, which goes on. To bring it back, "
                    "give it as --shadow and promote it, or use `simduct rollback`.",
                    *(given.version, deployment.incumbent),
                )
            # If the incumbent is refused, the transaction leaves the deployment as it was.
            self._install(incumbent := deployment.incumbent)
            if incumbent == self._barred:
                raise InputError(
                    f"The incumbent of {ledger.file} is the random policy, so --execute would send "
                    "random orders. Give another --policy; or, if you mean that, --policy random."
                )
            if exploration.sampling and "settings" not in self.incumbent.snapshot.record:
                raise InputError(f"{incumbent} cannot learn. Give --policy a run.")
            if exploration.sampling and deployment.candidate and not deployment.learned:
                deployment.reject(ledger, "the learner brings its own candidates")
            if offered or exploration.sampling:
                varied = exploration.explore or exploration.sampling
                self._logged = needs_logged_rewards(logic, bool(varied) or incumbent == RANDOM)

    def decide(self, tracked: TrackedEvents, first: int) -> Played:
        """Decide on a batch, from the id `first` on, and let the candidate do so too."""
        self._follow_deployment()
        self._states.initialise_new_keys(tracked)
        rows = np.flatnonzero(needs_decision(tracked, self._logic.task.warmup))
        was_safe = bool(self.monitor.state.cause)
        self.monitor.check_events(tracked, rows, first)
        held, self._entries = self.frozen.follow(tracked, rows, first)
        self.monitor.safe |= held
        self._first, self._undecided = first, np.ones(len(rows), np.bool_)
        self._drawn = np.full(len(rows), None, object)
        self._plain = np.zeros((len(rows), *(self._logic.controls.space.shape or ())))
        with self._isolating_candidate():
            if self.shadow:
                self.shadow.play(tracked, first, self._trial)
        measured = [*self._signals, *(self.shadow.costs if self.shadow else ())]
        played = play_rounds(self._states, tracked, self._propose, first, measured)
        self._ended = (made := played[0]).ends != 0
        for place in np.flatnonzero(made.ending).tolist():
            name, key = self._logic.ends.names[made.ends[place]], tracked.keys[made.rows[place]]
            whose = f': the key "{key}"' * bool(key)
            self._entries.append(JournalEntry(first + place, END, f"{name}{whose}"))
        self._shadowed: list[Row] = []
        with self._isolating_candidate():
            if self.shadow:
                safe = np.append(was_safe, self.monitor.safe | self._ended & self._logged)
                self._shadowed = self.shadow.rows(self._ledger, tracked, played, safe, self._plain)
        return played

    @property
    def versions(self) -> Array:
        """The version of the policy that made each of the batch's decisions."""
        versions = np.array([self.incumbent.version, SAFE, AFTER_END], object)
        return versions[np.where(self._ended, 2, self.monitor.safe)]

    def record_batch(
        self, tracked: TrackedEvents, made: Decisions, settled: int, now: float
    ) -> list[JournalEntry]:
        """Write the batch's shadow, learning and journal rows, within the caller's transaction."""
        ledger = self._ledger
        ledger.add("shadows", [(self._trial, *row) for row in self._shadowed])
        if self._exploration.sampling and len(made.ids):
            signals = np.array([made.measured[name] for name in self._signals]).T
            packed = blobs(signals) if self._signals else [b""] * len(made.ids)
            own = made.ids.tolist(), tracked.keys[made.rows].tolist(), self._drawn.tolist(), packed
            # Decisions after an end get no row, which tells the learner that the episode is over.
            ledger.add("lessons", [*itertools.compress(zip(*own, strict=True), ~self._ended)])
        rewards = []
        if settled and REWARDS in self.monitor.drifts:
            rewards = ledger.last_settled(settled, self.incumbent.version)
        entries = self.monitor.check_rewards(rewards, self._first + len(made.ids))
        entries = sorted(entries + self._entries, key=lambda entry: entry.decision)
        times = dict(enumerate(tracked.events.times[made.rows], self._first)) if entries else {}
        self.write_journal(entries, [times.get(entry.decision, now) for entry in entries])
        return entries

    def write_journal(self, entries: Sequence[JournalEntry], times: Sequence[float]) -> None:
        """Write and log journal entries, and store the alarms, within the caller's transaction."""
        version = self.incumbent.version
        for (decision, event, reason), time in zip(entries, times, strict=True):
            moment = float(time) if np.isfinite(time) else None
            self._ledger.add("journal", [(moment, decision, event, version, reason)])
            what = {FALLBACK: "the safe policy takes over", RECOVERY: f"{version} is back"}
            said = what.get(event, "the task ends, and the safe commands are held")
            if reason.startswith(UNFROZEN):  # Another alarm may still keep the incumbent out.
                said = "the hold for a frozen feed ends"
            log.warning("simduct: at decision %d, %s (%s).", decision, said, reason)
        self._ledger.note("sentry", self.monitor.as_json())

    def _propose(self, observations: Array, ids: Array) -> Proposal:
        """Ask the incumbent for the actions, and the safe policy for those under an alarm."""
        own = ~self.monitor.safe[places := ids - self._first]
        if every(own):  # The incumbent gets a copy, as it may change its argument and then fail.
            proposal = self._call_incumbent(observations.copy(), ids)
        else:
            proposal = self._call_incumbent(observations[own], ids[own]) if own.any() else None
        self._undecided[places] = False
        if proposal and proposal.drawn is not None:
            self._drawn[places[own]] = blobs(proposal.drawn)
        if proposal and self._logged:
            self._plain[places[own]] = proposal.plain
        if proposal and len(proposal.propensities) == len(ids):
            return proposal
        actions, propensities, *_ = self._propose_safely(observations, ids)
        if proposal:
            actions = actions.astype(np.result_type(actions, proposal.actions))
            actions[own], propensities[own] = proposal.actions, proposal.propensities
        return Proposal(actions, propensities, actions)

    def _propose_safely(self, observations: Array, ids: Array) -> Proposal:
        try:
            return self._safe(observations, ids)
        except Exception as error:
            reason = f"{_describe(error)}; {IDLE} takes its place"
        log.warning("simduct: the safe policy has failed: %s.", reason)
        with self._ledger.transaction():
            self._ledger.add_to_journal("safe policy failure", self._safe.version, reason)
        self._safe = PolicyCaller(self._logic, Snapshot(IDLE), Exploration())
        return self._safe(observations, ids)

    def _call_incumbent(self, observations: Array, ids: Array) -> Proposal | None:
        """Call the incumbent. If it fails, raise an alarm and return None."""
        try:
            if self.incumbent.version == self._barred:  # A rollback or a promotion brought it in.
                raise NoAction("it would send random orders, which needs --policy random")
            proposal = self.incumbent(observations, ids)
        except Exception as error:  # The user's code raises what it likes.
            if not (self.monitor.state.worked or isinstance(error, NoAction)):
                raise  # A policy that has never worked has a bug, which the user must see.
            reason = _describe(error)
        else:
            self.monitor.state.worked = True
            return proposal
        self.monitor.report_failure(ids, self._undecided, reason)
        return None

    @contextmanager
    def _isolating_candidate(self) -> Iterator[None]:
        """End the trial if the block raises, so that a candidate cannot stop the loop."""
        try:
            yield
        except Exception as error:
            assert self.shadow
            self._dropped, self.shadow = self.shadow.caller.version, None
            log.warning("simduct: the trial of %s has ended: %s.", self._dropped, _describe(error))
            with editing(self._ledger) as deployment:
                if deployment.candidate == self._dropped:
                    deployment.reject(self._ledger, _describe(error))

    def _follow_deployment(self) -> None:
        ledger = self._ledger
        if not self._is_up_to_date(deployment := Deployment.of(ledger)):
            with editing(ledger) as deployment:
                if not (wanted := self._wanted(deployment)):
                    deployment.running = False
                elif not (deployment.running and deployment.candidate == wanted):
                    deployment.start_trial(
                        ledger, self._snapshot(wanted), learned=self._exploration.sampling
                    )
                deployment.logged = self._logged if wanted else deployment.logged
        if deployment.incumbent != self.incumbent.version:
            self._install(deployment.incumbent)
        if not (deployment.running and deployment.candidate):
            self.shadow = None
        elif not self.shadow or self._trial != deployment.trial:
            candidate, self._trial = self._snapshot(deployment.candidate), deployment.trial
            self.shadow = Shadow(
                self._states, candidate, self._exploration, self._stall, self._logged
            )

    def _is_up_to_date(self, deployment: Deployment) -> bool:
        if not (wanted := self._wanted(deployment)):
            return not deployment.running
        on_trial = deployment.running and deployment.candidate == wanted
        return on_trial and deployment.logged == self._logged

    def _wanted(self, deployment: Deployment) -> str | None:
        """Return the version that should be on trial in this loop, if any."""
        offered = self._offered.version if self._offered else None
        version = deployment.candidate if self._exploration.sampling else offered
        return None if version in (deployment.incumbent, self._dropped) else version

    def _install(self, version: str) -> None:
        logic, snapshot = self._logic, self._snapshot(version)
        self.incumbent = PolicyCaller(logic, snapshot, self._exploration, self._stall)
        self._signals = signals_of(snapshot.record) if self._exploration.sampling else []
        logic.require_signals(self._signals)
        self.monitor.set_incumbent(self.incumbent, self._ledger.progress().decisions + 1)

    def _snapshot(self, version: str) -> Snapshot:
        if found := self._known.get(version) or Snapshot.stored(self._ledger, version):
            return found
        raise InputError(
            f"The policy of {self._ledger.file} is the function {version}, which a ledger cannot "
            "keep. Give it, or another policy."
        )


def _require_distinct(offered: Snapshot | None, given: str | None) -> None:
    if offered and offered.version == given and offered.policy and not offered.record:
        raise InputError(
            f'The policy and the shadow are both functions named "{given}", so a ledger cannot '
            "tell them apart. Rename one."
        )


def _describe(error: Exception) -> str:
    raised = f"it raised {type(error).__name__}: " * (not isinstance(error, NoAction))
    return f"{raised}{error}"[:1000]
