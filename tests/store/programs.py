"""What test_crashes.py runs in processes of their own: `python -m tests.store.programs NAME FOLDER [ARGUMENT]`."""

import asyncio
import itertools
import resource
import sys
from contextlib import suppress
from pathlib import Path

from mcphost.store import StoreError, open_store
from tests.store.samples import config_for, open_sessions, session, token, working


def say(*words):
    sys.stdout.write(" ".join(words) + "\n")
    sys.stdout.flush()


async def add_on_cue(folder, name):
    say("ready")
    sys.stdin.read()
    store = await open_store(config_for(folder), serving=False)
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


async def outlive_a_full_disk(folder):
    def fill_disk():
        with suppress(OSError), (folder / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))

    config, added = config_for(folder / "state"), []
    store = await open_store(config, serving=True)
    await store.add_credential(*token("revoked"))
    await store.revoke_credential("revoked")
    try:
        for name in map(str, itertools.count()):
            await store.add_credential(*token(name))
            added.append(name)
            if len(added) == 5:
                fill_disk()
    except StoreError as error:
        assert "full" in str(error), error
    for _ in range(2):
        await store.close()
        fill_disk()
        store = await open_store(config, serving=True)
        assert await working(store, "revoked", *added, name) == added
    fill_disk()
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
