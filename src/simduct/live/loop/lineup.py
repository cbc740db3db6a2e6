"""Who plays in a loop: the incumbent, the safe policy in its place, and a candidate beside it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from simduct.core.errors import InputError, log
from simduct.core.values import Array
from simduct.live.deciding.dealer import Dealer
from simduct.live.deciding.ends import AFTER_END, END
from simduct.live.deciding.functions import every
from simduct.live.deciding.rounds import Decided, calling, play_rounds
from simduct.live.learning.process import signals_of
from simduct.live.ledger.books import blobs
from simduct.live.ledger.store import FALLBACK, RECOVERY, SAFE, Ledger, Row
from simduct.live.monitoring.failsafe import Failsafe
from simduct.live.monitoring.frozen import THAWED, FrozenFeeds
from simduct.live.monitoring.reference import REWARDS
from simduct.live.monitoring.sentry import Entry, Sentry
from simduct.live.policies.deadline import NoAction
from simduct.live.policies.players import Chance, Player, snapshot_of
from simduct.live.policies.roster import IDLE, RANDOM, Roster, Snapshot, editing
from simduct.live.policies.sampling import Move
from simduct.live.policies.shadow import Played, Shadow, judged_by_log
from simduct.live.tracking.tracker import Tracked


class Lineup:
    """Follows the ledger's roster from batch to batch. If `chance` samples, a learner is at work.

    Args:
        given: The loop's policy. It takes office, unless it was given the last time too.
        offered: The candidate that the loop was given.
        execute: Whether orders are sent. The random policy then decides only if it is `given`.
    """

    def __init__(
        self,
        dealer: Dealer,
        ledger: Ledger,
        given: Snapshot | None,
        offered: Snapshot | None,
        chance: Chance,
        failsafe: Failsafe,
        *,
        execute: bool,
    ) -> None:
        desk = dealer.desk
        self._dealer, self._ledger, self._offered = dealer, ledger, offered
        self._chance, self._stall = chance, failsafe.stall
        self._barred = RANDOM if execute and not (given and given.version == RANDOM) else None
        self._known: Mapping[str, Snapshot] = {s.version: s for s in (given, offered) if s}
        self._safe = Player(
            desk, snapshot_of(desk, failsafe.policy), Chance(chance.seed), self._stall
        )
        self.sentry = Sentry(desk, failsafe, chance, ledger.noted("sentry"))
        self.frozen = FrozenFeeds(dealer, failsafe)
        self.shadow: Shadow | None = None
        self._dropped, self._trial, self._logged = "", 0, False
        with editing(ledger) as roster:
            _require_distinct(offered, given.version if given else roster.given)
            first = given or (None if roster.line else Snapshot(roster.incumbent))
            if first and first.version != roster.given:
                if roster.line[-1:] != [first.version]:
                    roster.appoint(ledger, first, "appointment", "it was given to the loop")
                roster.given = first.version
            elif given and given.version != roster.incumbent:
                log.warning(
                    "simduct: %s has since been replaced by %s, which goes on. To bring it back, "
                    "give it as --shadow and promote it, or use `simduct rollback`.",
                    *(given.version, roster.incumbent),
                )
            self._install(roster.incumbent)  # If it is refused, the roster stays as it was.
            if roster.incumbent == self._barred:
                raise InputError(
                    f"The incumbent of {ledger.file} is the random policy, so --execute would send "
                    "random orders. Give another --policy; or, if you mean that, --policy random."
                )
            if chance.sampling and "settings" not in self.incumbent.snapshot.record:
                raise InputError(f"{roster.incumbent} cannot learn. Give --policy a run.")
            if chance.sampling and roster.candidate and not roster.learned:
                roster.reject(ledger, "the learner brings its own candidates")
            if offered or chance.sampling:
                varied = bool(chance.explore or chance.sampling or roster.incumbent == RANDOM)
                self._logged = judged_by_log(desk, varied)

    def play(self, tracked: Tracked, first: int) -> Played:
        self._follow_roster()
        self._dealer.welcome(tracked)
        rows = np.flatnonzero(calling(tracked, self._dealer.desk.task.warmup))
        self._was_safe = bool(self.sentry.watch.cause)
        self.sentry.before(tracked, rows, first)
        held, self._entries = self.frozen.follow(tracked, rows, first)
        self.sentry.safe |= held
        self._first, self._undecided = first, np.ones(len(rows), np.bool_)
        self._drawn = np.full(len(rows), None, object)
        self._plain = np.zeros((len(rows), *(self._dealer.desk.controls.space.shape or ())))
        with self._trying():
            if self.shadow:
                self.shadow.play(tracked, first, self._trial)
        gauged = [*self._signals, *(self.shadow.costs if self.shadow else ())]
        played = play_rounds(self._dealer, tracked, self._move, first, gauged)
        self._ended = (made := played[0]).ends != 0
        for place in np.flatnonzero(made.ending).tolist():
            name, key = (
                self._dealer.desk.ends.names[made.ends[place]],
                tracked.keys[made.rows[place]],
            )
            whose = f': the key "{key}"' * bool(key)
            self._entries.append(Entry(first + place, END, f"{name}{whose}"))
        self._shadowed: list[Row] = []
        with self._trying():
            if self.shadow:
                safe = np.append(self._was_safe, self.sentry.safe | self._ended & self._logged)
                self._shadowed = self.shadow.rows(self._ledger, tracked, played, safe, self._plain)
        return played

    @property
    def versions(self) -> Array:
        """Of the batch's decisions."""
        versions = np.array([self.incumbent.version, SAFE, AFTER_END], object)
        return versions[np.where(self._ended, 2, self.sentry.safe)]

    def enter(self, tracked: Tracked, made: Decided, settled: int, now: float) -> list[Entry]:
        """Within the batch's transaction."""
        ledger = self._ledger
        ledger.add("shadows", [(self._trial, *row) for row in self._shadowed])
        if self._chance.sampling and len(made.ids):
            signals = np.array([made.gauged[name] for name in self._signals]).T
            packed = blobs(signals) if self._signals else [b""] * len(made.ids)
            own = made.ids.tolist(), tracked.keys[made.rows].tolist(), self._drawn.tolist(), packed
            # A key without a later lesson has ended its episode.
            ledger.add("lessons", [*itertools.compress(zip(*own, strict=True), ~self._ended)])
        watched = settled and REWARDS in self.sentry.drifts
        rewards = ledger.last_settled(settled, self.incumbent.version) if watched else []
        entries = self.sentry.after(rewards, self._first + len(made.ids))
        entries = sorted(entries + self._entries, key=lambda entry: entry.decision)
        times = dict(enumerate(tracked.events.times[made.rows], self._first)) if entries else {}
        self.record(entries, [times.get(entry.decision, now) for entry in entries])
        return entries

    def record(self, entries: Sequence[Entry], times: Sequence[float]) -> None:
        """Within a transaction."""
        version = self.incumbent.version
        for (decision, event, reason), time in zip(entries, times, strict=True):
            moment = float(time) if np.isfinite(time) else None
            self._ledger.add("journal", [(moment, decision, event, version, reason)])
            what = {FALLBACK: "the safe policy takes over", RECOVERY: f"{version} is back"}
            said = what.get(event, "the task ends, and the safe commands are held")
            if reason.startswith(THAWED):  # Another alarm may still keep the incumbent out.
                said = "the hold for a frozen feed ends"
            log.warning("simduct: at decision %d, %s (%s).", decision, said, reason)
        self._ledger.note("sentry", self.sentry.state())

    def _move(self, observations: Array, ids: Array) -> Move:
        own = ~self.sentry.safe[places := ids - self._first]
        if every(own):  # A copy, as the safe policy may yet need what the incumbent has changed.
            move = self._attempt(observations.copy(), ids)
        else:
            move = self._attempt(observations[own], ids[own]) if own.any() else None
        self._undecided[places] = False
        if move and move.drawn is not None:
            self._drawn[places[own]] = blobs(move.drawn)
        if move and self._logged:
            self._plain[places[own]] = move.plain
        if move and len(move.propensities) == len(ids):
            return move
        actions, propensities, *_ = self._move_safely(observations, ids)
        if move:
            actions = actions.astype(np.result_type(actions, move.actions))
            actions[own], propensities[own] = move.actions, move.propensities
        return Move(actions, propensities, actions)

    def _move_safely(self, observations: Array, ids: Array) -> Move:
        try:
            return self._safe(observations, ids)
        except Exception as error:
            reason = f"{_told(error)}; {IDLE} takes its place"
        log.warning("simduct: the safe policy has failed: %s.", reason)
        with self._ledger.transaction():
            self._ledger.tell("safe policy failure", self._safe.version, reason)
        self._safe = Player(self._dealer.desk, Snapshot(IDLE), Chance())
        return self._safe(observations, ids)

    def _attempt(self, observations: Array, ids: Array) -> Move | None:
        try:
            if self.incumbent.version == self._barred:  # A rollback or a promotion brought it in.
                raise NoAction("it would send random orders, which needs --policy random")
            move = self.incumbent(observations, ids)
        except Exception as error:  # The user's code raises what it likes.
            if not (self.sentry.watch.worked or isinstance(error, NoAction)):
                raise  # A mistake, and no mishap.
            reason = _told(error)
        else:
            self.sentry.watch.worked = True
            return move
        self.sentry.fail(ids, self._undecided, reason)
        return None

    @contextmanager
    def _trying(self) -> Iterator[None]:
        """Nothing that a candidate does stops the loop."""
        try:
            yield
        except Exception as error:
            assert self.shadow
            self._dropped, self.shadow = self.shadow.player.version, None
            log.warning("simduct: the trial of %s has ended: %s.", self._dropped, _told(error))
            with editing(self._ledger) as roster:
                if roster.candidate == self._dropped:
                    roster.reject(self._ledger, _told(error))

    def _follow_roster(self) -> None:
        ledger = self._ledger
        if not self._is_in_order(roster := Roster.of(ledger)):
            with editing(ledger) as roster:
                if not (wanted := self._wanted(roster)):
                    roster.running = False
                elif not (roster.running and roster.candidate == wanted):
                    roster.nominate(ledger, self._snapshot(wanted), learned=self._chance.sampling)
                roster.logged = self._logged if wanted else roster.logged
        if roster.incumbent != self.incumbent.version:
            self._install(roster.incumbent)
        if not (roster.running and roster.candidate):
            self.shadow = None
        elif not self.shadow or self._trial != roster.trial:
            candidate, self._trial = self._snapshot(roster.candidate), roster.trial
            self.shadow = Shadow(self._dealer, candidate, self._chance, self._stall, self._logged)

    def _is_in_order(self, roster: Roster) -> bool:
        if not (wanted := self._wanted(roster)):
            return not roster.running
        return (roster.running, roster.candidate, roster.logged) == (True, wanted, self._logged)

    def _wanted(self, roster: Roster) -> str | None:
        offered = self._offered.version if self._offered else None
        version = roster.candidate if self._chance.sampling else offered
        return None if version in (roster.incumbent, self._dropped) else version

    def _install(self, version: str) -> None:
        desk, snapshot = self._dealer.desk, self._snapshot(version)
        self.incumbent = Player(desk, snapshot, self._chance, self._stall)
        self._signals = signals_of(snapshot.record) if self._chance.sampling else []
        desk.require_signals(self._signals)
        decided = (self._ledger.noted("books") or {}).get("decisions", 0)
        self.sentry.guard(self.incumbent, decided + 1)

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


def _told(error: Exception) -> str:
    raised = f"it raised {type(error).__name__}: " * (not isinstance(error, NoAction))
    return f"{raised}{error}"[:1000]
