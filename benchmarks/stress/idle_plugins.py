"""What it costs to watch plugins' memory."""

import time

from benchmarks.load import small_call
from benchmarks.servers import plugin_for
from benchmarks.stress.harness import capped_host, verdict
from mcphost.sdk.isolation.kernel import processor_seconds

COUNT, SETTLING_SECONDS, SECONDS = 30, 3, 8


def _processor_seconds(tree):
    """`cpu_times` counts in steps of 10 ms, more than most of these use, so it only adds children that have ended."""
    return processor_seconds(each.pid for each in tree) + sum(sum(each.cpu_times()[2:4]) for each in tree)


def idle_plugins(program):
    plugins = {f"p{n}": {"source": plugin_for("small"), "prefix": f"p{n}_", "memory_mb": 200} for n in range(COUNT)}
    with capped_host(plugins, program=program) as host:
        for name in plugins:
            small_call(f"{name}_add").send(host)
        time.sleep(SETTLING_SECONDS)
        tree = host.tree()
        before = _processor_seconds(tree)
        time.sleep(SECONDS)
        share = (_processor_seconds(tree) - before) / SECONDS
    yield verdict(share < 0.03, f"{COUNT} idle plugins with memory_mb: {share:.1%} of a core")
