"""Many plugins, tools and tokens."""

import asyncio
import contextlib
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.footprint import large_plugins
from benchmarks.load import Request, run_wrk, small_call
from benchmarks.servers import Deployment
from benchmarks.stress.harness import MEMORY_CAP, verdict
from mcphost.access.secrets import digest_of
from mcphost.config import load_config
from mcphost.store import Credential, Secret, open_store
from mcphost.store.records import Contents

SECONDS, TURN_SECONDS = 8, 0.05


async def add_tokens(deployment, count):
    credentials = [
        Credential(id=f"{n:016x}", kind="token", name=f"t{n}", scopes=("*",), created=1) for n in range(count)
    ]
    secrets = [Secret(digest=digest_of(each.id), kind="token", credential_id=each.id) for each in credentials]
    nothing_else = {"revocations": [], "sessions": [], "records": [], "sealing_key": None}
    async with await open_store(load_config(deployment.config), serving=False) as store:
        await store.merge(Contents(credentials=credentials, secrets=secrets, **nothing_else))


def _start_and_reload(stack, count):
    """Returns the host, and the seconds that each took."""
    deployment = stack.enter_context(Deployment(large_plugins(count)))
    asyncio.run(add_tokens(deployment, 100_000 if count == 50 else 1))
    host = stack.enter_context(deployment.serve(MEMORY_CAP))
    Request("tools/list", {}, '"p0_tool_97"').send(host)
    began = time.perf_counter()
    subprocess.run(deployment.command("reload"), check=True, capture_output=True)
    return host, {"start": host.start_seconds, "reload": time.perf_counter() - began}


def _rates_in_turns(hosts):
    """Both are under load, but each is stopped while the other runs, so a change in the machine's speed hits both."""

    def load(count, seconds):
        return run_wrk(hosts[count], [small_call(f"p{count - 1}_add")], 32, seconds)

    for count in hosts:
        load(count, 1)
    with ThreadPoolExecutor() as pool:
        loads = {count: pool.submit(load, count, SECONDS) for count in hosts}
        stopped = dict.fromkeys(hosts, 0)
        while not all(each.done() for each in loads.values()):
            for count, host in hosts.items():
                began = time.perf_counter()
                host.process.send_signal(signal.SIGSTOP)
                try:
                    time.sleep(TURN_SECONDS)
                finally:
                    host.process.send_signal(signal.SIGCONT)
                stopped[count] += time.perf_counter() - began
    return {count: each.result().rate / (1 - stopped[count] / sum(stopped.values())) for count, each in loads.items()}


def scale():
    with contextlib.ExitStack() as stack:
        _, before = _start_and_reload(stack, 5)
        stack.close()
        large, seconds = _start_and_reload(stack, 50)
        small, after = _start_and_reload(stack, 5)
        rates = _rates_in_turns({5: small, 50: large})
        memory = large.megabytes()
    yield verdict(
        rates[50] > 0.9 * rates[5],
        f"5 plugins, 500 tools, 2 tokens: {rates[5]:,.0f} calls/s; "
        f"50 plugins, 5,000 tools, 100,000 tokens: {rates[50]:,.0f} calls/s in {memory:.0f} MB",
    )
    for name, taken in seconds.items():
        usual = (before[name] + after[name]) / 2
        yield verdict(taken < 11 * usual, f"{name}: {usual:.1f} s with 5 plugins, {taken:.1f} s with 50")
