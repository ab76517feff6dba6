"""What tests run in processes of their own: `python -m tests.store.programs NAME FOLDER [ARGUMENT]`."""

import asyncio
import itertools
import resource
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from mcphost.store import StoreError, open_store
from tests.store.samples import Code, config_for, open_sessions, query, session, token, working


def start(*arguments, under=()):
    command = [*under, sys.executable, "-m", "tests.store.programs", *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=Path(__file__).parents[2])


def run_together(commands):
    """Start `*_on_cue` programs, release them at one moment, and return what each says."""
    with ExitStack() as stack:
        processes = [stack.enter_context(start(*command)) for command in commands]
        assert {process.stdout.readline() for process in processes} == {"ready\n"}
        for process in processes:
            process.stdin.close()
        said = [process.stdout.read() for process in processes]
    assert {process.returncode for process in processes} == {0}
    return said


def on_a_small_disk(tmp_path):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=6m small "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("this kernel lets no user mount a small file system")
    return mount


def say(*words):
    sys.stdout.write(" ".join(words) + "\n")
    sys.stdout.flush()


async def add_on_cue(folder, name, url=None):
    say("ready")
    sys.stdin.read()
    store = await open_store(config_for(folder, url), serving=False)
    await store.add_credential(*token(name))
    await store.close()


async def write_forever(folder, prefix):
    say("opening", prefix)
    store = await open_store(config_for(folder), serving=True)
    for number in itertools.count():
        name = f"{prefix}-{number}"
        await store.add_credential(*token(name))
        if number % 2:
            await store.revoke_credential(name)
        say("revoked" if number % 2 else "added", name)
        await store.add_session(session(name), 600, 100_000)


async def take_on_cue(folder, url):
    async with await open_store(config_for(folder, url), serving=False) as store:
        say("ready")
        sys.stdin.read()
        say(*[key for key in map(str, range(100)) if await store.records(Code).take(key)])


def fill_disk(folder):
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


async def migrate_on_a_full_disk(folder, original):
    state = shutil.copytree(original, folder / "state")
    (folder / "room").write_bytes(bytes(2**16))  # enough to open the file, and too little to migrate it
    fill_disk(folder)
    (folder / "room").unlink()
    with pytest.raises(StoreError, match="cannot upgrade from format 1 to 2: database or disk is full"):
        await open_store(config_for(state), serving=False)
    (folder / "filler").unlink()
    assert query(state / "state.db", "PRAGMA user_version") == [(1,)]
    async with await open_store(config_for(state), serving=False) as store:
        say(str(len(await store.holders())))


async def outlive_a_full_disk(folder):
    config, added = config_for(folder / "state"), []
    store = await open_store(config, serving=True)
    await store.add_credential(*token("revoked"))
    await store.revoke_credential("revoked")
    try:
        for name in map(str, itertools.count()):
            await store.add_credential(*token(name))
            added.append(name)
            if len(added) == 5:
                fill_disk(folder)
    except StoreError as error:
        assert "full" in str(error), error
    for _ in range(2):
        await store.close()
        fill_disk(folder)
        store = await open_store(config, serving=True)
        assert await working(store, "revoked", *added, name) == added
    fill_disk(folder)
    sessions = [f"s{number}" for number in range(50)]
    for each in sessions:
        await store.add_session(session(each), 600, 100)
    assert await open_sessions(store, *sessions) == sessions

    (folder / "filler").unlink()
    await store.add_credential(*token("later"))
    await store.close()
    store = await open_store(config, serving=True)
    assert await working(store, *added, "later") == [*added, "later"]
    assert await open_sessions(store, *sessions) == sessions
    await store.close()
    say("survived")


async def write_past_a_size_limit(folder):
    store = await open_store(config_for(folder), serving=True)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
    with suppress(StoreError):
        for name in map(str, itertools.count()):
            await store.add_credential(*token(name))
            say("added", name)
    for name in map(str, range(100)):
        await store.add_session(session(name), 600, 100)
        assert await store.session(name)


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:]))
