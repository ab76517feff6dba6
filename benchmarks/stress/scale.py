"""Many plugins, tools and tokens."""

import asyncio
import contextlib
import subprocess
import time

from benchmarks.load import Request, compare, small_call
from benchmarks.servers import Deployment, plugin_for
from benchmarks.stress.harness import MEMORY_CAP, verdict
from mcphost.access.secrets import digest_of
from mcphost.config import load_config
from mcphost.store import Credential, Secret, open_store
from mcphost.store.records import Contents

# No two schemas are alike, so no check can be shared.
PLUGIN = f"""{plugin_for("small")}
for index in range(98):
    async def variant(a: int, b: str = f"{{__name__}} {{index}}") -> int:
        return a
    plugin.tool(name=f"tool_{{index}}")(variant)
"""


async def _add_tokens(deployment, count):
    credentials = [
        Credential(id=f"{n:016x}", kind="token", name=f"t{n}", scopes=("*",), created=1) for n in range(count)
    ]
    secrets = [Secret(digest=digest_of(each.id), kind="token", credential_id=each.id) for each in credentials]
    nothing_else = {"revocations": [], "sessions": [], "records": [], "sealing_key": None}
    async with await open_store(load_config(deployment.config), serving=False) as store:
        await store.merge(Contents(credentials=credentials, secrets=secrets, **nothing_else))


def scale():
    with contextlib.ExitStack() as stack:
        hosts, starts, reloads = {}, {}, {}
        for count in (5, 50):
            plugins = {f"plugin{n}": {"source": PLUGIN, "prefix": f"p{n}_"} for n in range(count)}
            deployment = stack.enter_context(Deployment(plugins))
            asyncio.run(_add_tokens(deployment, 100_000 if count == 50 else 1))
            hosts[count] = host = stack.enter_context(deployment.serve(MEMORY_CAP))
            Request("tools/list", {}, '"p0_tool_97"').send(host)
            began = time.perf_counter()
            subprocess.run(deployment.command("reload"), check=True, capture_output=True)
            starts[count], reloads[count] = host.start_seconds, time.perf_counter() - began
        figures = compare({count: (host, small_call(f"p{count - 1}_add")) for count, host in hosts.items()}, 32, 3, 3)
        memory = hosts[50].megabytes()
    yield verdict(
        figures[50].rate > 0.9 * figures[5].rate,
        f"5 plugins, 500 tools, 2 tokens: {figures[5].rate:,.0f} calls/s; "
        f"50 plugins, 5,000 tools, 100,000 tokens: {figures[50].rate:,.0f} calls/s in {memory:.0f} MB",
    )
    for name, seconds in (("start", starts), ("reload", reloads)):
        yield verdict(
            seconds[50] < 11 * seconds[5], f"{name}: {seconds[5]:.1f} s with 5 plugins, {seconds[50]:.1f} s with 50"
        )
