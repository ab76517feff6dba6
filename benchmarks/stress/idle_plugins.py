"""What it costs to watch plugins' memory."""

import time

from benchmarks.load import small_call
from benchmarks.servers import plugin_for
from benchmarks.stress.harness import capped_host, verdict

COUNT, SETTLING_SECONDS, SECONDS = 30, 3, 5


def idle_plugins(program):
    plugins = {f"p{n}": {"source": plugin_for("small"), "prefix": f"p{n}_", "memory_mb": 200} for n in range(COUNT)}
    with capped_host(plugins, program=program) as host:
        for name in plugins:
            small_call(f"{name}_add").send(host)
        time.sleep(SETTLING_SECONDS)
        tree = host.tree()
        before = sum(sum(member.cpu_times()[:4]) for member in tree)
        time.sleep(SECONDS)
        share = (sum(sum(member.cpu_times()[:4]) for member in tree) - before) / SECONDS
    yield verdict(share < 0.03, f"{COUNT} idle plugins with memory_mb: {share:.1%} of a core")
