"""Plugins that misbehave on request, steady load, and ways to watch processes."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil

HEALTHY = """
@plugin.tool
def echo(text: str) -> str:
    return text
"""

# `hold(name)` answers once the test has called `release(server, plugin, name)`.
HOLDING = """
import asyncio, os

@plugin.tool
async def pid() -> int:
    return os.getpid()

@plugin.tool
async def hold(name: str, ctx: Context) -> int:
    print("holding", name)
    while not (ctx.data_dir / name).exists():
        await asyncio.sleep(0.01)
    return os.getpid()
"""

FAULTY = (
    HOLDING
    + """
import contextlib, ctypes, resource, stat, time

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
kept = []

def is_socket(fd):
    with contextlib.suppress(OSError):
        return stat.S_ISSOCK(os.fstat(fd).st_mode)

CHANNEL = next(fd for fd in range(3, 64) if is_socket(fd))

def write_to_channel(data):
    os.set_blocking(CHANNEL, True)
    os.write(CHANNEL, data)

@plugin.tool
def exit(ctx: Context):
    with open(ctx.data_dir / "exits", "a") as count:
        count.write(".")
    os._exit(3)

@plugin.tool
def segfault():
    ctypes.string_at(0)

@plugin.tool(timeout=0.5)
async def block_loop():
    time.sleep(600)

@plugin.tool(timeout=0.5)
def outlive_timeout():
    time.sleep(600)

@plugin.tool
def eat_memory():
    while len(kept) < 60:
        kept.append(b"x" * 10_000_000)
    time.sleep(600)

@plugin.tool
def flood():
    while True:
        print("x" * 5000)

@plugin.tool
async def garbage():
    write_to_channel(b"\\xff not JSON\\n")
    time.sleep(600)

@plugin.tool
async def long_line():
    while True:
        write_to_channel(b"x" * 65536)

@plugin.tool
async def close_channel():
    os.close(CHANNEL)
    time.sleep(600)
"""
)
SLOW_TO_RESTART = """
@plugin.lifespan
async def life(setup):
    while (setup.data_dir / "exits").exists() and not (setup.data_dir / "go").exists():
        await asyncio.sleep(0.01)
    yield
"""
FAULTY_CONFIG = {"plugins": {"faulty": {"memory_mb": 150}}}

# Each tool of FAULTY, and what the log says of the process.
FAULTS = {
    "exit": "exited with status 3",
    "segfault": "Segmentation fault",
    "block_loop": "outlived its timeout",
    "outlive_timeout": "outlived its timeout",
    "eat_memory": "passed memory_mb (150)",
    "flood": "flooded its output",
    "garbage": "wrote garbage",
    "long_line": "more than max_result_bytes",
    "close_channel": "closed its channel",
}


def containing(text):
    return lambda value: text in (value or "")


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def in_background(function, *arguments, **named):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments, **named)
    pool.shutdown(wait=False)
    return future


def hold(server, name):
    """The future response of a call that has reached its handler."""
    since = len(server.log)
    future = in_background(server.client().call, "hold", name=name)
    server.wait_for_log("plugin_output", since=since, line=f"holding {name}")
    return future


def release(server, plugin, name):
    (server.state / "data" / plugin / name).touch()


def text_of(response):
    assert response.status_code == 200, response.text
    return response.json()["result"]["content"][0]["text"]


@contextlib.contextmanager
def steady_load(server, tool, callers=3, **arguments):
    """Yields the list of answers. Leaving raises if any call failed."""
    answers, stopping = [], threading.Event()

    def keep_calling():
        client = server.client()
        while not stopping.wait(0.002):
            answers.append(client.text(tool, **arguments))

    with ThreadPoolExecutor(callers) as pool:
        running = [pool.submit(keep_calling) for _ in range(callers)]
        try:
            yield answers
        finally:
            stopping.set()
            for each in running:
                each.result()


def exclusive(version, before_lock="pass"):
    """A plugin whose start fails, and says so, if another process of it holds the lock."""
    return f"""{FAULTY}
import fcntl

plugin.exclusive = True

@plugin.lifespan
async def life(setup):
    {before_lock}
    with open(setup.data_dir / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("overlap")
            raise
        print("started {version}")
        yield
        await asyncio.sleep(0.05)
    print("stopped {version}")

@plugin.tool
def version() -> int:
    return {version}
"""


def printed(server):
    return [record["line"] for record in server.log if record["event"] == "plugin_output"]
