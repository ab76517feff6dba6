"""One abuse of a fresh host, beside a well-behaved caller, and the verdict on it."""

import asyncio
import contextlib
import functools
import http.client
import math
import os
import re
import shutil
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import uvloop

from benchmarks.load import small_call, wrk_report
from benchmarks.servers import ANY_CERTIFICATE, HIGH_LIMIT, Deployment
from benchmarks.stress.abuser import PROXY, Abuser
from benchmarks.stress.harness import MEMORY_CAP, suspended, verdict

MOST_MB, LEAST_SHARE, SLOWEST_MS = 300, 0.5, 100
MOST_KEPT_MB = 50
GOOD_CONNECTIONS = 16
PROXIED_CONNECTIONS = 4  # With a handshake in every call, more would mostly wait for one another.
_MOST_SECONDS = 120  # for a host that has frozen; the longest scenes take about 40
_FRESH_SECONDS = 2.5  # The rate after one abuse serves as the rate before the next, if that begins this soon.


@dataclass(frozen=True)
class GoodCall:
    """What the well-behaved caller sends. Behind a proxy, it comes on a new connection each time, as from nginx."""

    tool: str = "add"
    is_proxied: bool = False

    def request(self):
        headers = {"Connection": "close", "X-Forwarded-For": "192.0.2.1"} if self.is_proxied else {}
        return replace(small_call(self.tool), headers=headers)


@dataclass
class Abuse:
    run: Callable
    plugins: dict
    least: int  # Unless this many of the abuser's messages reach the host, the run has shown nothing.
    seconds: int = 3
    good: GoodCall = GoodCall()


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


def good_calls(host, call, seconds):
    report = wrk_report(host, [call.request()], PROXIED_CONNECTIONS if call.is_proxied else GOOD_CONNECTIONS, seconds)
    return report | {"rate": (report["requests"] - report["wrong"]) / report["seconds"]}


class Control:
    """A warmed-up host that nobody abuses. The machine's speed drifts, so it is measured on both sides of an abuse.

    The abused host will not do for that: whatever slowed it afterwards would lower the rate that it is held to.
    """

    def __init__(self, host):
        self._host = host
        self._latest = {}  # for each GoodCall, when its rate was taken, and the rate
        good_calls(host, GoodCall(), 1)

    def rate(self, call, abused, *, newer_than=0):
        """The abused host is stopped meanwhile, since they share a core."""
        taken, rate = self._latest.get(call, (-math.inf, None))
        if time.monotonic() - taken >= newer_than:
            with suspended(abused):
                rate = good_calls(self._host, call, 1)["rate"]
            self._latest[call] = time.monotonic(), rate
        return rate


class Trial:
    def __init__(self, abuse, host, tokens, control):
        self.abuser = Abuser(host, tokens)
        self._abuse, self._host, self._control = abuse, host, control
        self._memory = MemoryWatch(host)
        self._good_caller = ThreadPoolExecutor(1)
        self._delivered = 0
        self._findings = []  # Each is whether something holds, and its text.

    def require(self, holds, text):
        self._findings.append((holds, text))

    def _measure_good_caller(self):
        """wrk does not report a call that is still waiting when it stops, so one more is timed here."""
        headers, body = self._abuse.good.request().encode(self._host)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._host.port)) as spare:
            spare.sock = socket.create_connection(("127.0.0.1", self._host.port))
            spare.sock = ANY_CERTIFICATE.wrap_socket(spare.sock) if self._host.tls else spare.sock
            spare.sock.settimeout(1)
            spare.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            good = good_calls(self._host, self._abuse.good, self._abuse.seconds)
            began = time.perf_counter()
            with contextlib.suppress(TimeoutError):
                spare.request("POST", "/mcp", body, headers)
                good["wrong"] += b"42042" not in spare.getresponse().read()
            return good | {"slowest_ms": max(good["slowest_ms"], (time.perf_counter() - began) * 1e3)}

    async def meanwhile(self, *abuses):
        """Run these coroutines for as long as the well-behaved caller is measured."""
        before = self._control.rate(self._abuse.good, self._host, newer_than=_FRESH_SECONDS)
        measuring = asyncio.wrap_future(self._good_caller.submit(self._measure_good_caller))
        await asyncio.sleep(0.2)  # It must be connected, or its wait would count as no call's.
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in abuses]
            good = await measuring
            for task in tasks:
                task.cancel()
        self._delivered = self.abuser.delivered()
        after = self._control.rate(self._abuse.good, self._host)
        share = good["rate"] / statistics.mean([before, after])
        self.require(share >= LEAST_SHARE, f"{share:.0%} of {before:,.0f} to {after:,.0f} calls/s")
        self.require(not good["wrong"], f"{good['wrong']} failed")
        self.require(good["slowest_ms"] < SLOWEST_MS, f"slowest {good['slowest_ms']:.0f} ms")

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
        small_call(self._abuse.good.tool).send(self._host)
        self._usual_mb = self._memory.now()
        self._memory.start()
        try:
            with self._good_caller, ThreadPoolExecutor(1, initializer=os.nice, initargs=[19]) as abusing:
                # The two clients share a core, and the abuser must not be what holds the other up. A thread takes its
                # priority from the one that starts it.
                self._good_caller.submit(int).result()
                abusing.submit(uvloop.run, asyncio.wait_for(self._abuse.run(self, self.abuser), _MOST_SECONDS)).result()
        except Exception as error:  # A host that has died or frozen fails this run only.
            self.require(False, f"{error!r:.500}")
        self._memory.ended.set()
        self._memory.join()
        self.abuser.hang_up()
        self.require(
            self._memory.peak < MOST_MB, f"host {self._memory.peak:.0f} MB (tree {self._memory.tree_peak:.0f})"
        )
        self.require(
            self._delivered >= self._abuse.least, f"{self._delivered:,} delivered (least {self._abuse.least:,})"
        )
        figures = ", ".join(text if holds else f"[{text}]" for holds, text in self._findings)
        replies = ", ".join(f"{count:,} of {status}" for status, count in sorted(self.abuser.statuses.items()))
        return all(holds for holds, _ in self._findings), f"{figures}; the abuser got {replies or 'no reply'}"


@functools.cache
def _template(program):
    """Tokens and a certificate are made once, and each trial gets a copy of the state."""
    deployment = Deployment({}, program)
    high = ["--requests-per-minute", str(HIGH_LIMIT), "--tools-per-minute", str(HIGH_LIMIT)]
    limits = {"good": high, "heavy": high, "third": high, "ordinary": []}
    tokens = {name: deployment.ask("tokens", "create", name, *own)["token"] for name, own in limits.items()}
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=stress -keyout key -out cert"
    subprocess.run(["openssl", *request.split()], cwd=deployment.folder, check=True, capture_output=True)
    return deployment, tokens


@contextlib.contextmanager
def _fresh_host(plugins, program, scheme):
    template, tokens = _template(program)
    server = {"trusted_proxies": [PROXY]}
    if scheme == "tls":
        server |= {"tls_cert": str(template.folder / "cert"), "tls_key": str(template.folder / "key")}
    with Deployment(plugins, program, server=server, limits={}) as deployment:
        shutil.copytree(template.folder / "state", deployment.folder / "state")
        with deployment.serve(MEMORY_CAP, tokens["good"]) as host:
            yield host
            members = host.tree()
            host.process.kill()  # A drain would wait for the abuser's calls.
            for member in psutil.wait_procs(members, 0.2)[1]:  # A worker in mid-check would slow the next run.
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


def trials(abuses, control_plugins, program, scheme):
    with _fresh_host(control_plugins, program, scheme) as unabused:
        control = Control(unabused)
        for abuse in abuses:
            print(f"{abuse.run.__name__}: {abuse.run.__doc__}")
            with _fresh_host(abuse.plugins, program, scheme) as host:
                holds, figures = Trial(abuse, host, _template(program)[1], control).judge()
            yield verdict(holds, f"{scheme:5} {figures}")
