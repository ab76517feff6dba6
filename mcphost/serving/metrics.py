"""Counts for /metrics. Labels come from the catalog and the error table, never from a client, so they are bounded."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mcphost.history.call_buffer import CallBatch, CallBuffer
from mcphost.hosting.catalog.items import Item
from mcphost.hosting.fleet import Fleet
from mcphost.protocol.principal import Principal

if TYPE_CHECKING:
    from prometheus_client import Metric

BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)
MAX_ITEMS = 10_000  # a running plugin can invent names without end


class _ItemCounts:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.within = [0] * len(BUCKETS)
        self.seconds = 0.0


class Metrics:
    """Plain integers: prometheus-client takes a lock for each count, and is needed only to write them out."""

    def __init__(self, fleet: Fleet) -> None:
        self.refusals: Counter[str] = Counter()
        self.dropped_connections: Counter[str] = Counter()
        self._fleet = fleet
        self._items: dict[tuple[str, str, str], _ItemCounts] = {}
        self.calls = CallBuffer()
        self.calls.readers.append(self._count)

    def count_call(self, item: Item, outcome: str, seconds: float, principal: Principal | None = None) -> None:
        self.calls.durations[item, principal, outcome].append(seconds)

    def _count(self, batch: CallBatch) -> None:
        for (item, _, outcome), seconds in batch.items():
            key = item.plugin, item.kind.noun, item.key
            if (counts := self._items.get(key)) is None:
                key = key if len(self._items) < MAX_ITEMS else (item.plugin, item.kind.noun, "(other)")
                counts = self._items.setdefault(key, _ItemCounts())
            counts.outcomes[outcome] += len(seconds)
            counts.seconds += sum(seconds)
            for position, bound in enumerate(BUCKETS):
                counts.within[position] += bisect_right(seconds, bound)

    def render(self) -> bytes:
        from prometheus_client import generate_latest

        return generate_latest(self)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import ProcessCollector
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        self.calls.flush()
        labels = ["plugin", "kind", "item"]
        calls = CounterMetricFamily("mcphost_calls", "Calls, by item and outcome", labels=[*labels, "outcome"])
        latency = HistogramMetricFamily("mcphost_call_duration_seconds", "From request to reply", labels=labels)
        for key, counts in self._items.items():
            for outcome, count in counts.outcomes.items():
                calls.add_metric([*key, outcome], count)
            buckets = [*zip(map(str, BUCKETS), counts.within, strict=True), ("+Inf", counts.outcomes.total())]
            latency.add_metric(key, buckets, counts.seconds)
        refusals = CounterMetricFamily("mcphost_refusals", "Requests refused, by reason", labels=["reason"])
        for reason, count in self.refusals.items():
            refusals.add_metric([reason], count)
        dropped = CounterMetricFamily("mcphost_dropped_connections", "Closed by the host, by reason", labels=["reason"])
        for reason, count in self.dropped_connections.items():
            dropped.add_metric([reason], count)
        restarts = CounterMetricFamily("mcphost_plugin_restarts", "Processes replaced after a fault", labels=["plugin"])
        processes = GaugeMetricFamily("mcphost_plugin_processes", "Processes taking calls", labels=["plugin"])
        asleep = GaugeMetricFamily("mcphost_plugin_asleep", "1 while it is stopped as unused", labels=["plugin"])
        for name, supervisor in self._fleet.supervisors.items():
            asleep.add_metric([name], supervisor.is_asleep)
            restarts.add_metric([name], supervisor.restarts)
            processes.add_metric([name], len(supervisor.pids))
        yield from (calls, latency, refusals, dropped, restarts, processes, asleep)
        yield from ProcessCollector(registry=None).collect()
