"""Stored tokens and OAuth clients for a test's server, made without the wait for a command to start."""

import asyncio
import contextlib
import time
import tomllib
from dataclasses import dataclass

import httpx

from mcphost.access.credentials import create_credential, revoke_credential
from mcphost.config import load_config
from mcphost.store import open_store
from tests.support.programs import ROOT
from tests.support.server import WAIT_SECONDS, events, merged

OAUTH = {"oauth": {"enabled": True}}
WHOAMI = """
@plugin.tool
def whoami(ctx: Context) -> str:
    return ctx.principal.id

@plugin.tool
def address(ctx: Context) -> str:
    return ctx.address
"""


def example_config(name):
    """A file of etc/, for Server: on a free port, and with none of the tests' own token."""
    example = tomllib.loads((ROOT / "etc" / name).read_text())
    return merged(merged({"auth": {"token_env": []}}, example), {"server": {"port": 0}})


def in_store(server, action, *arguments, **named):
    async def run():
        async with await open_store(load_config(server.config_file), serving=False) as store:
            return await action(store, *arguments, **named)

    return asyncio.run(run())


@dataclass
class Key:
    server: object
    kind: str
    id: str
    secret: str

    @property
    def principal(self):
        return f"{self.kind}:{self.id}"

    def revoke(self):
        in_store(self.server, revoke_credential, self.kind, self.id)

    def post(self, path="/oauth/token", headers=None, **form):
        form = {"grant_type": "client_credentials", **form} if path == "/oauth/token" else form
        return self.server.http.post(self.server.origin + path, auth=(self.id, self.secret), data=form, headers=headers)

    def access_token(self, **form):
        return self.post(**form).raise_for_status().json()["access_token"]


def new_key(server, kind, *scopes, name="alice", **terms):
    credential, secret = in_store(server, create_credential, kind, name, scopes, **terms)
    return Key(server, kind, credential.id, secret)


def status_with(server, token, headers=None):
    return server.client(token=token).post("ping", headers=headers).status_code


def eventually(condition):
    """For a change that the server announces only by how it answers."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)


def until_closed(stream):
    """The events of a stream that the server cuts off."""
    with contextlib.suppress(httpx.RemoteProtocolError):
        yield from events(stream)
