"""A loop's Prometheus metrics. They count from its start, and are served on loopback."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simduct.core.errors import InputError, require_count, require_extra
from simduct.live.deciding.logic import TaskLogic
from simduct.live.ledger.store import FALLBACK, SENT, UNKNOWN
from simduct.live.loop.active_policies import ActivePolicies
from simduct.live.loop.dispatch import BLOCKED, FAILED, STALE
from simduct.live.monitoring.alarms import ALARMS, JournalEntry
from simduct.live.monitoring.drift import MEASURES
from simduct.live.monitoring.reference import OBSERVATIONS
from simduct.live.policies.shadow import Played
from simduct.live.sources.intake.merging import OrderedBatch
from simduct.live.sources.intake.reader_queue import CAUSES

_LATENCIES = [step * 10.0**power for power in range(-4, 2) for step in (1, 2.5, 5)]  # s
_BANDS = "0-20%", "20-40%", "40-60%", "60-80%", "80-100%"
_MOST_LEVELS = 64  # An action with more is counted in bands.
_SIGNS = "gain", "loss"  # They are counted apart, because a counter cannot fall.


class LoopMetrics:
    """Serves the metrics. Each counter exists from the start, so `rate` sees its first rise."""

    def __init__(self, logic: TaskLogic, port: int) -> None:
        require_extra("prometheus_client", "live", "--metrics-port")
        import prometheus_client as prometheus

        require_count("The port of the metrics", port, 65_535)
        self._logic, task, registry = logic, logic.task, prometheus.CollectorRegistry()
        self._streams, self._kinds = [*task.streams], logic.kinds
        self._bands = {
            name: [f"{level:.15g}" for level in signal.levels]
            if signal.levels and len(signal.levels) <= _MOST_LEVELS
            else [*_BANDS]
            for name, signal in task.actions.items()
        }
        options: dict[str, Any] = {"namespace": "simduct", "registry": registry}

        def counter(name: str, text: str, **labels: Sequence[Any]) -> Any:
            made = prometheus.Counter(name, text, [*labels], **options)
            for values in itertools.product(*labels.values()) if labels else ():
                made.labels(*values)
            return made

        def gauge(name: str, text: str, *labels: str) -> Any:
            return prometheus.Gauge(name, text, labels, **options)

        streams, kinds = self._streams, self._kinds
        statuses = SENT, FAILED, UNKNOWN, BLOCKED, STALE
        self._events = counter("events", "Events that were used.", stream=streams)
        self._aside = counter("events_aside", "Those that were not.", stream=streams, cause=CAUSES)
        self._decisions = counter("decisions", "Decisions that were committed.")
        self._refusals = counter("refusals", "Refused actions.", reason=logic.reasons[1:])
        self._penalties = counter("penalties", "What those have cost.")
        self._outcomes = counter("outcomes", "Outcomes, and rewards at decisions.", kind=kinds)
        self._rewards = counter("reward", "What they were worth.", kind=kinds, sign=_SIGNS)
        self._fallbacks = counter("fallbacks", "Switches to the safe policy.", cause=ALARMS)
        self._ends = counter("ends", "Keys that have met an end condition.")
        self._orders = counter("orders", "Orders for the real executor.", status=statuses)
        text = "Commands, by level or by fifth of the range."
        self._actions = counter("actions", text, action=(), band=())
        for name, bands in self._bands.items():
            for band in bands:
                self._actions.labels(name, band)
        text = "From taking a batch of events until its decisions are committed and sent."
        self._latency = prometheus.Histogram(
            "decision_latency_seconds", text, buckets=_LATENCIES, **options
        )
        self._pending = gauge("pending_outcomes", "Decisions that still wait for outcomes.")
        self._drift = gauge("drift", "As a share of its limit.", "signal", "measure")
        self._safe = gauge("safe", "1 while the safe policy decides.")
        self._frozen = gauge("frozen_keys", "Keys that are held because a feed has frozen.")
        self._dropping = gauge("dropping", "1 while much of the input is set aside.", "stream")
        self._policies = gauge("policy_info", "The policies that play.", "role", "version")
        self._learner = gauge("learner_up", "1 while the learner runs.", "folder")
        self._newest = dict.fromkeys(streams, math.nan)
        self._last_poll_at = time.monotonic()
        self._last_event_at = dict.fromkeys(streams, self._last_poll_at)
        self._roles: dict[str, str] = {}
        lag = gauge("source_lag_seconds", "The age of the newest event that was used.", "stream")
        silence = gauge("source_silence_seconds", "Since an event was last used.", "stream")
        for name in streams:
            self._dropping.labels(name)
            lag.labels(name).set_function(lambda n=name: time.time() - self._newest[n])
            silence.labels(name).set_function(
                lambda n=name: time.monotonic() - self._last_event_at[n]
            )
        busy = gauge("loop_busy_seconds", "Since the loop last looked for events.")
        busy.set_function(lambda: time.monotonic() - self._last_poll_at)
        try:
            self._server, _ = prometheus.start_http_server(port, "127.0.0.1", registry)
        except OSError as error:
            raise InputError(
                f"Metrics cannot be served on port {port}: {error.strerror}."
            ) from None

    def count_batch(
        self, taken: OrderedBatch, played: Played, unsent: set[int], seconds: float
    ) -> None:
        """Count a batch. The `unsent` decisions were not carried out, so their rewards are void."""
        made, happened = played
        void = made.rows[np.isin(made.ids, [*unsent])]
        for place, name in enumerate(self._streams):
            if len(times := taken.events.times[taken.streams == place]):
                self._events.labels(name).inc(len(times))
                self._newest[name], self._last_event_at[name] = float(times[-1]), time.monotonic()
        for labels, count in Counter((each.stream, each.cause) for each in taken.aside).items():
            self._aside.labels(*labels).inc(count)
        for kind, name in enumerate(self._kinds):
            own = [each for each in happened if each.kind == kind]
            rewards = np.concatenate([[], *(each.rewards for each in own)])
            if own and unsent and kind in self._logic.immediate:
                rewards = rewards[~np.isin(np.concatenate([each.where for each in own]), void)]
            self._outcomes.labels(name).inc(len(rewards))
            for sign, part in zip(_SIGNS, (rewards, -rewards), strict=True):
                self._rewards.labels(name, sign).inc(part.clip(0).sum())
        if not len(made.ids):
            return
        self._decisions.inc(len(made.ids))
        self._ends.inc(int(made.ending.sum()))
        self._latency.observe(seconds)
        self._penalties.inc(self._logic.penalties(made.refusals).sum())
        for reason, count in enumerate(np.bincount(made.refusals).tolist()[1:], 1):
            self._refusals.labels(self._logic.reasons[reason]).inc(count)
        controls = self._logic.controls
        levels = controls.actions(made.commands).reshape(len(made.ids), -1).T
        shares = (made.commands - controls.low) / np.maximum(controls.high - controls.low, 1e-300)
        for (name, bands), level, share in zip(self._bands.items(), levels, shares, strict=True):
            places = (share * 5).clip(0, 4) if bands[0] == _BANDS[0] else level
            for band, count in zip(bands, np.bincount(places.astype(np.intp)), strict=False):
                self._actions.labels(name, band).inc(int(count))

    def count_order(self, status: str) -> None:
        self._orders.labels(status).inc()

    def count_entries(self, entries: Sequence[JournalEntry]) -> None:
        for entry in (entry for entry in entries if entry.event == FALLBACK):
            self._fallbacks.labels(entry.reason.partition(":")[0]).inc()

    def show(self, active: ActivePolicies, waiting: int, dropping: Mapping[str, bool]) -> None:
        """Set the gauges of the policies, the alarms and the number of waiting decisions."""
        self._last_poll_at, observer = time.monotonic(), self._logic.observer
        self._pending.set(waiting)
        for stream, is_alarmed in dropping.items():
            self._dropping.labels(stream).set(is_alarmed)
        self._safe.set(bool(active.monitor.state.cause))
        self._frozen.set_function(active.frozen.held_keys)
        roles = {"incumbent": active.incumbent.version}
        roles |= {"candidate": active.shadow.caller.version} if active.shadow else {}
        if roles != self._roles:
            self._roles = roles
            self._drift.clear()
            self._policies.clear()
            for labels in roles.items():
                self._policies.labels(*labels).set(1)
        for kind, shares in active.monitor.shares().items():
            observed = np.array(observer.names)[observer.event_columns]
            names = observed if kind == OBSERVATIONS else np.array(["(reward)"])
            for name in set(names.tolist()):
                for measure, share in zip(MEASURES, shares[:, names == name], strict=False):
                    self._drift.labels(name, measure).set(np.abs(share).max())

    def show_learner(self, folder: str, up: bool) -> None:
        self._learner.labels(folder).set(up)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
