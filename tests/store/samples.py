"""Records and waits that the store's tests share."""

import asyncio
import sqlite3
from contextlib import closing, suppress

from mcphost.config import config_from_mapping
from mcphost.store import Credential, Record, Secret, Session, StoreError


class Code(Record, frozen=True):
    kind = "code"
    uses: int = 0
    challenge: bytes = b""
    scopes: frozenset[str] = frozenset()


def query(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(sql).fetchall()


def config_for(folder, url=None):
    return config_from_mapping({"server": {"state_dir": str(folder)}, "store": {"url": url} if url else {}})


def token(name, **fields):
    """A credential and its secret, whose digest is also `name`."""
    fields = {"kind": "token", "name": name, "scopes": ("*",), "created": 1.0} | fields
    kind = "token" if fields["kind"] == "token" else "client_secret"
    return Credential(id=name, **fields), secret(name, name, kind)


def secret(digest, owner, kind="token", **fields):
    return Secret(digest=digest, kind=kind, credential_id=owner, **fields)


def session(name, holder="10.0.0.1", **fields):
    return Session(id=name, holder=holder, **{"revision": "2025-11-25", "capabilities": {}} | fields)


async def working(store, *digests):
    return [digest for digest in digests if await store.find_secret(digest)]


async def open_sessions(store, *ids):
    return [each for each in ids if await store.session(each)]


async def notices_of(store):
    queue = asyncio.Queue()
    await store.listen(queue.put_nowait)
    return queue


async def until(ask, wanted=bool):
    """For what gives no event: expiry, and a Redis coming back."""
    async with asyncio.timeout(20):
        while True:
            with suppress(StoreError):
                if wanted(await ask()):
                    return
            await asyncio.sleep(0.02)
