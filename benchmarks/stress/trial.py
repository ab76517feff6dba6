"""One abuse of a fresh host, beside a well-behaved caller, and the verdict on it."""

import asyncio
import contextlib
import functools
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil
import uvloop

from benchmarks.load import small_call, wrk_report
from benchmarks.servers import HIGH_LIMIT, Deployment
from benchmarks.stress.abuser import ADDRESS, Abuser
from benchmarks.stress.harness import MEMORY_CAP, verdict

MOST_MB, LEAST_SHARE, SLOWEST_MS = 300, 0.5, 100
MOST_KEPT_MB = 50
GOOD_CONNECTIONS = 16
_MOST_SECONDS = 60


@dataclass
class Abuse:
    run: Callable
    plugins: dict
    seconds: int = 3
    good_tool: str = "add"
    is_about_the_loop: bool = False  # If so, no call of the well-behaved caller may take SLOWEST_MS.


class MemoryWatch(threading.Thread):
    """The host's memory is the RSS of its process and its workers. The whole tree's is PSS, which is slow to read."""

    def __init__(self, host):
        super().__init__(daemon=True)
        self._host = host
        self._own = host.tree()[:1]
        self.ended = threading.Event()
        self.peak = self.tree_peak = 0

    def now(self):
        size = 0
        for member in self._own:
            with contextlib.suppress(psutil.NoSuchProcess):
                size += member.memory_info().rss
        return size / 2**20

    def run(self):
        turn = 0
        while not self.ended.wait(0.01):
            with contextlib.suppress(psutil.Error):
                if turn % 10 == 0:
                    root = self._own[0]
                    self._own = [root, *(each for each in root.children() if "mcphost.workers" in each.cmdline())]
                if turn % 50 == 0:
                    self.tree_peak = max(self.tree_peak, self._host.megabytes())
            self.peak, turn = max(self.peak, self.now()), turn + 1
        # The kernel's own record catches a peak that fell between two samples.
        if recorded := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._host.process.pid}/status").read_text()):
            self.peak = max(self.peak, int(recorded[1]) / 2**10)


class Trial:
    def __init__(self, abuse, host, tokens):
        self.abuser = Abuser(host, tokens)
        self._abuse, self._host = abuse, host
        self._memory = MemoryWatch(host)
        self._findings = []  # Each is whether something holds, and its text.

    def require(self, holds, text):
        self._findings.append((holds, text))

    def _good_calls(self, seconds):
        report = wrk_report(self._host, [small_call(self._abuse.good_tool)], GOOD_CONNECTIONS, seconds)
        return report | {"rate": (report["requests"] - report["wrong"]) / report["seconds"]}

    async def meanwhile(self, *abuses):
        """Run these coroutines for as long as the well-behaved caller is measured."""
        last_call = self.abuser.wire(small_call(self._abuse.good_tool), "good")
        spare = await self.abuser.connect(source="127.0.0.1")
        measuring = asyncio.create_task(asyncio.to_thread(self._good_calls, self._abuse.seconds))
        await asyncio.sleep(0.1)  # It must be connected, or its wait would count as no call's.
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in abuses]
            good = await measuring
            # wrk does not report a call that is still waiting when it stops, so one more is timed here.
            began = time.perf_counter()
            await spare.send(last_call)
            with contextlib.suppress(TimeoutError):
                good["wrong"] += b"42042" not in await asyncio.wait_for(spare.read_reply(), 1)
            slowest = max(good["slowest_ms"], (time.perf_counter() - began) * 1e3)
            for task in tasks:
                task.cancel()
        share = good["rate"] / self._usual["rate"]
        self.require(share >= LEAST_SHARE, f"{share:.0%} of {self._usual['rate']:,.0f} calls/s")
        self.require(not good["wrong"], f"{good['wrong']} failed")
        self.require(slowest < SLOWEST_MS or not self._abuse.is_about_the_loop, f"slowest {slowest:.0f} ms")

    async def settle(self):
        """Wait until the host has done the work that the scene has given it."""
        process = psutil.Process(self._host.process.pid)
        while await asyncio.to_thread(process.cpu_percent, 0.2) > 10:
            pass

    async def require_memory_back(self):
        self.abuser.hang_up()
        deadline = time.monotonic() + 5
        while (kept := self._memory.now() - self._usual_mb) >= MOST_KEPT_MB and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        self.require(kept < MOST_KEPT_MB, f"{kept:.0f} MB kept afterwards")

    def judge(self):
        """Returns whether the host held, and the figures. Each that falls short is marked."""
        small_call(self._abuse.good_tool).send(self._host)
        self._usual, self._usual_mb = self._good_calls(1), self._memory.now()
        self._memory.start()
        try:
            uvloop.run(asyncio.wait_for(self._abuse.run(self, self.abuser), _MOST_SECONDS))
        except Exception as error:  # A host that has died or frozen fails this run only.
            self.require(False, f"{error!r:.500}")
        self._memory.ended.set()
        self._memory.join()
        self.abuser.hang_up()
        self.require(
            self._memory.peak < MOST_MB, f"host {self._memory.peak:.0f} MB (tree {self._memory.tree_peak:.0f})"
        )
        figures = ", ".join(text if holds else f"[{text}]" for holds, text in self._findings)
        replies = ", ".join(f"{count:,} of {status}" for status, count in sorted(self.abuser.statuses.items()))
        return all(holds for holds, _ in self._findings), f"{figures}; the abuser got {replies or 'no reply'}"


@functools.cache
def _template(program):
    """Tokens and a certificate are made once, and each trial gets a copy of the state."""
    deployment = Deployment({}, program)
    high = ["--requests-per-minute", str(HIGH_LIMIT), "--tools-per-minute", str(HIGH_LIMIT)]
    limits = {"good": high, "heavy": high, "ordinary": []}
    tokens = {name: deployment.ask("tokens", "create", name, *own)["token"] for name, own in limits.items()}
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=stress -keyout key -out cert"
    subprocess.run(["openssl", *request.split()], cwd=deployment.folder, check=True, capture_output=True)
    return deployment, tokens


def trials(abuse, program, schemes):
    template, tokens = _template(program)
    print(f"{abuse.run.__name__}: {abuse.run.__doc__}")
    for scheme in schemes:
        server = {"trusted_proxies": [ADDRESS]}
        if scheme == "tls":
            server |= {"tls_cert": str(template.folder / "cert"), "tls_key": str(template.folder / "key")}
        with Deployment(abuse.plugins, program, server=server, limits={}) as deployment:
            shutil.copytree(template.folder / "state", deployment.folder / "state")
            with deployment.serve(MEMORY_CAP, tokens["good"]) as host:
                holds, figures = Trial(abuse, host, tokens).judge()
                members = host.tree()
                host.process.kill()  # A drain would wait for the abuser's calls.
                for member in psutil.wait_procs(members, 0.2)[1]:  # A worker in mid-check would slow the next run.
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
        yield verdict(holds, f"{scheme:5} {figures}")
