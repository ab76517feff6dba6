"""Tasks and approvals on two hosts that share a Redis, while the hosts are killed at random.

What ran is read from the plugin's own notes. The approver leaves a note of its own just before it approves, so the
plugin can also tell if it has been called too early.
"""

import asyncio
import contextlib
import json
import random
import secrets
import subprocess
import tempfile
import time
from collections import Counter, defaultdict

import aiohttp

from benchmarks.servers import Deployment, free_port
from benchmarks.stress.harness import MEMORY_CAP, verdict
from mcphost.access.credentials import create_credential
from mcphost.audit import Actor, open_trail
from mcphost.config import load_config
from mcphost.operations.approvals import COMMAND_LINE, DecideApproval, ListApprovals, UnknownApproval
from mcphost.serving.approvals.ledger import Ledger
from mcphost.serving.approvals.records import CallerStandings
from mcphost.serving.tasks.records import StoredTask
from mcphost.store import open_store

COUNT, CALLERS = 1000, 8
AT_ONCE = 16  # calls of each caller
HANG_SECONDS, FEWEST_KILLS = 300, 3
DENIED_SHARE = 0.25
REVISION = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
}
PLUGIN = """
import asyncio, random
from mcphost import Context, Plugin

plugin = Plugin()

async def run(ctx, line):
    with open(ctx.data_dir / "ran", "a") as notes:
        notes.write(line + "\\n")
    await asyncio.sleep(random.random() * 0.4)
    return "ran " + line

@plugin.tool(task=True)
async def job(ctx: Context, name: str) -> str:
    return await run(ctx, name)

@plugin.tool
async def guarded(ctx: Context, name: str) -> str:
    return await run(ctx, name if (ctx.data_dir / name).exists() else "unapproved")
"""


@contextlib.contextmanager
def _redis():
    port, password = free_port(), secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="mcphost-redis-") as folder:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", folder, "--save", ""]
        command += ["--requirepass", password]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                next(line for line in server.stdout if "ready to accept" in line.lower())
                yield f"redis://:{password}@127.0.0.1:{port}/0"
            finally:
                server.kill()


class Host(contextlib.AbstractContextManager):
    def __init__(self, deployment):
        self.deployment, self.data = deployment, deployment.folder / "state/data/work"
        self._serving = contextlib.ExitStack()

    def start(self):
        running = self._serving.enter_context(self.deployment.serve(MEMORY_CAP, token="unused"))
        self.url, self.process = running.url, running.process

    def kill_and_start(self):
        self.url = None
        self.process.kill()
        self._serving.close()
        self.start()

    def notes(self):
        return (self.data / "ran").read_text().split() if (self.data / "ran").exists() else []

    def __exit__(self, *exception):
        self._serving.close()


class Scene:
    def __init__(self, hosts, tokens, http):
        """`tokens` has each caller's, by its id."""
        self.hosts, self.tokens, self.http = hosts, tokens, http
        self.kills = 0
        self.ends = defaultdict(set)  # by task: every ending that a client was told
        self.told = {}  # by the call's name: the last that its caller heard
        self.seen, self.approved = set(), set()  # the names of calls
        self.states = defaultdict(set)  # by request: the ends that it was seen at

    async def send(self, token, method, params, *, as_task=True):
        """The result from either host. None if the request may or may not have been acted on."""
        name = params.get("name") or params["taskId"]
        headers = {"Authorization": f"Bearer {token}"}
        if as_task:
            params = params | {"_meta": META}
            headers |= {"MCP-Protocol-Version": REVISION, "Mcp-Method": method, "Mcp-Name": name}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        url = random.choice([host.url for host in self.hosts if host.url])
        try:
            async with self.http.post(url, json=body, headers=headers) as response:
                return (await response.json())["result"] if response.status != 503 else None
        except aiohttp.ClientError:
            return None

    async def ending_of(self, token, task_id):
        while not (task := await self.send(token, "tasks/get", {"taskId": task_id})) or task["status"] == "working":
            await asyncio.sleep(0.25)
        ending = task["result"]["content"][0]["text"] if task["status"] == "completed" else task["status"]
        self.ends[task_id].add(ending)
        return ending

    async def job(self, number, token):
        """A call whose acknowledgement is lost may have become a task, so the next attempt has another name."""
        for attempt in range(100):
            call = {"name": "job", "arguments": {"name": (name := f"job{number}.{attempt}")}}
            if (task := await self.send(token, "tools/call", call)) and "taskId" in task:
                self.told[name] = await self.ending_of(token, task["taskId"])
                return
            await asyncio.sleep(0.1)

    async def held_call(self, number, token):
        """It is repeated until its caller learns the decision, by halves as a task and by two plain clients at once."""
        call = {"name": "guarded", "arguments": {"name": (name := f"held{number}")}}
        while name not in self.told:
            if number % 2:
                results = await asyncio.gather(*(self.send(token, "tools/call", call, as_task=False) for _ in "ab"))
                texts = [result["content"][0]["text"] for result in results if result]
            else:
                task = await self.send(token, "tools/call", call) or {}
                texts = [await self.ending_of(token, task["taskId"])] if "taskId" in task else []
            for text in sorted(texts):
                if text.startswith("ran ") or "denied" in text:
                    self.told[name] = text

    async def approve(self, config, ledger):
        """Only a call's first request may be approved. A later one comes from a repeat, and must not run it again."""

        async def decide(call):
            name = json.loads(call.arguments)["name"]
            agrees = name not in self.seen and random.random() > DENIED_SHARE
            self.seen.add(name)
            for host in self.hosts if agrees else ():
                (host.data / name).touch()
            with contextlib.suppress(UnknownApproval):
                operation = DecideApproval(COMMAND_LINE, call.id, "approve" if agrees else "deny")
                await operation.run_on(config, ledger, Actor("approver", "approver"))
                self.approved |= {name} if agrees else set()

        while True:
            await asyncio.gather(*map(decide, (await ListApprovals(COMMAND_LINE).run_on(config, ledger)).calls))
            await self.note_states(ledger)
            await asyncio.sleep(0.3)

    async def note_states(self, ledger):
        """Returns how many requests have not ended."""
        standings = [each for record in await ledger.store.records(CallerStandings).list() for each in record.standings]
        for each in standings:
            self.states[each.id] |= set() if each.is_open else {each.state}
        return sum(each.is_open for each in standings)

    async def kill(self, is_over):
        while not is_over.is_set():
            await asyncio.sleep(random.uniform(0.5, 3))
            await asyncio.to_thread(random.choice(self.hosts).kill_and_start)
            self.kills += 1

    async def work(self):
        calls = [(make, number) for make in (self.job, self.held_call) for number in range(COUNT)]
        random.shuffle(calls)

        async def caller(token):
            while calls:
                make, number = calls.pop()
                await make(number, token)

        await asyncio.gather(*(caller(token) for token in self.tokens.values() for _ in range(AT_ONCE)))

    async def play(self, config):
        """Returns how many tasks and requests have not ended."""
        async with await open_store(config, serving=False) as store, open_trail(config) as trail:
            ledger, is_over = Ledger(store, trail), asyncio.Event()
            async with asyncio.TaskGroup() as group:
                killing, approving = (
                    group.create_task(self.kill(is_over)),
                    group.create_task(self.approve(config, ledger)),
                )
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(HANG_SECONDS):
                        await self.work()
                        is_over.set()
                        await killing
                        # Every task is read once more, with those whose acknowledgement was lost.
                        for task in await store.records(StoredTask).list():
                            await self.ending_of(self.tokens[task.owner], task.key)
                        while await self.note_states(ledger):
                            await asyncio.sleep(0.1)
                is_over.set()
                approving.cancel()
            unended = sum(task.ending is None for task in await store.records(StoredTask).list())
            return unended, await self.note_states(ledger)


def kills():
    began = time.monotonic()
    with _redis() as url, contextlib.ExitStack() as stack:
        sections = {
            "store": {"url": url},
            "tasks": {"lease_seconds": 2},
            "approvals": {"all": {"tools": ["work/guarded"], "wait_seconds": 1}},
        }
        deployments = [stack.enter_context(Deployment({"work": {"source": PLUGIN}}, **sections)) for _ in "ab"]
        hosts = [stack.enter_context(Host(each)) for each in deployments]
        for host in hosts:
            host.start()
        scene, (unended, undecided) = asyncio.run(_play(hosts, load_config(deployments[0].config)))
        ran = Counter(name for host in hosts for name in host.notes())
    yield from _verdicts(scene, ran, unended, undecided)
    yield verdict(scene.kills >= FEWEST_KILLS, f"{scene.kills} hosts killed in {time.monotonic() - began:.0f} s")


async def _play(hosts, config):
    async with await open_store(config, serving=False) as store:
        made = [await create_credential(store, "token", f"caller{number}", ("*",)) for number in range(CALLERS)]
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        scene = Scene(hosts, {f"token:{credential.id}": secret for credential, secret in made}, http)
        return scene, await scene.play(config)


def _verdicts(scene, ran, unended, undecided):
    jobs = {name: text for name, text in scene.told.items() if name.startswith("job")}
    held = {name: text for name, text in scene.told.items() if name.startswith("held")}
    lost, changed = sum(text == "failed" for text in jobs.values()), sum(len(it) != 1 for it in scene.ends.values())
    yield verdict(
        len(jobs) == COUNT and lost > 0 and not (unended or changed),
        f"{len(jobs):,} tasks ended, {lost} of them as failed; with held calls' tasks {len(scene.ends):,}, "
        f"of which {unended} have no end and {changed} have two",
    )
    # A request is withdrawn if its task's host is too busy to renew so short a lease.
    ends = Counter("+".join(sorted(each)) or "none" for each in scene.states.values())
    yield verdict(
        len(held) == COUNT and not undecided and ends.keys() - {"withdrawn"} == {"used", "denied"},
        f"{len(held):,} held calls ended, in {len(scene.states):,} requests: {dict(ends)}",
    )
    twice = sum(count > 1 for count in ran.values())
    unapproved = sum(count for name, count in ran.items() if not (name.startswith("job") or name in scene.approved))
    false = sum(
        text.startswith("ran ") and not (text == f"ran {name}" and ran[name]) for name, text in scene.told.items()
    )
    held_runs = sum(name.startswith("held") for name in ran)
    yield verdict(
        held_runs > COUNT / 2 and not (twice or unapproved or false),
        f"the plugin ran {ran.total():,} calls, {held_runs} of them held: {twice} twice, {unapproved} unapproved; "
        f"{false} results were of no run",
    )
