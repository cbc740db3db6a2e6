"""A server's Prometheus metrics."""

from collections.abc import Mapping
from typing import Any

import prometheus_client as prometheus

from simduct.faults.failure import FAULTS

_REFUSALS = "token", "origin", "full", "malformed", "input", "reset", "fault", "other"
_ENDINGS = "closed", "idle", "vanished", "failed"
_SECONDS = [10.0 ** (half / 2) for half in range(-8, 5)]


class ServerMetrics:
    """The counters and gauges that a server publishes at /metrics.

    Every labelled series exists from the start, because Prometheus's `rate` misses the first
    increase of a series that was absent before.
    """

    def __init__(self) -> None:
        self._registry = prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "simduct_serve", "registry": self._registry}
        prometheus.ProcessCollector(registry=self._registry)
        self.clients = prometheus.Gauge("clients", "Sessions that are open.", **own)
        self.instances = prometheus.Gauge("instances", "Their instances.", **own)
        self.steps = prometheus.Counter("steps", "Steps, of each instance.", **own)
        self.repeats = prometheus.Counter("repeats", "Replies that were sent again.", **own)
        self.seconds = prometheus.Histogram(
            "request_seconds", "The work for a request.", buckets=_SECONDS, **own
        )
        self._faults = prometheus.Counter("faults", "Faults of instances.", ["kind"], **own)
        self.refusals = prometheus.Counter("refusals", "What was refused.", ["reason"], **own)
        self.endings = prometheus.Counter("endings", "Sessions that ended.", ["reason"], **own)
        series = {self._faults: FAULTS[1:], self.refusals: _REFUSALS, self.endings: _ENDINGS}
        for counter, labels in series.items():
            for label in labels:
                counter.labels(label)

    def count_faults(self, counts: Mapping[str, int]) -> None:
        for kind, count in counts.items():
            self._faults.labels(kind).inc(count)

    def text(self) -> str:
        """Return the metrics in Prometheus's text format."""
        return prometheus.generate_latest(self._registry).decode()

    def totals(self) -> dict[str, int]:
        """Return the numbers of steps, faults and ended sessions so far."""
        counters = {"steps": self.steps, "faults": self._faults, "sessions": self.endings}
        return {
            name: int(sum(s.value for m in each.collect() for s in m.samples if "_total" in s.name))
            for name, each in counters.items()
        }
