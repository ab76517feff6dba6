"""Credentials and secrets, on both stores."""

import asyncio
import time

import pytest

from mcphost.store import RefusedError, StoreError
from tests.store.samples import secret, token, until, working

pytestmark = pytest.mark.anyio


async def test_a_credential_comes_back_exactly_as_it_went_in(store):
    name = "o'; DROP TABLE secrets; --\r\nFLUSHALL\r\n\0é🙂"
    credential, proof = token(name, scopes=(), created=time.time(), expires=time.time() + 60, tools_per_minute=2**53)
    await store.add_credential(credential, proof)
    assert await store.find_secret(name) == (proof, credential)
    assert await store.credential(name) == credential
    assert await store.find_secret("other") is await store.credential("other") is None


async def test_credentials_are_listed_oldest_first_and_by_kind(store):
    for pair in token("z", created=2.0), token("a", created=2.0, kind="client"), token("m", created=1.0):
        await store.add_credential(*pair)
    await store.revoke_credential("z")
    assert [each.id for each in await store.credentials()] == ["m", "z", "a"]
    assert [each.id for each in await store.credentials("client")] == ["a"]


async def test_expired_and_revoked_credentials_prove_nothing(store):
    await store.add_credential(*token("old", expires=time.time() - 1))
    assert not await store.has_credentials()
    await store.add_credential(*token("app", kind="client"))
    await store.add_access_token(secret("access", "app", "access_token"), keep=5)
    assert await store.has_credentials()
    assert await working(store, "old", "app", "access") == ["app", "access"]
    await store.revoke_credential("app")
    assert await working(store, "old", "app", "access") == []
    assert not await store.has_credentials()


async def test_revoking_again_or_revoking_the_unknown_changes_nothing(store):
    await store.revoke_credential("a")
    await store.remove_secret("a")
    await store.add_credential(*token("a"))
    assert await store.find_secret("a")
    await store.revoke_credential("a")
    first = await store.credential("a")
    await store.revoke_credential("a")
    assert first.revoked
    assert await store.credential("a") == first


async def test_nothing_replaces_or_revives_a_credential(store):
    await store.add_credential(*token("a"))
    with pytest.raises(RefusedError, match="already in use"):
        await store.add_credential(token("b")[0], secret("a", "b"))
    await store.revoke_credential("a")
    with pytest.raises(RefusedError, match="already exists"):
        await store.add_credential(token("a")[0], secret("new", "a"))
    with pytest.raises(RefusedError, match="unknown or revoked"):
        await store.rotate_secret(secret("new", "a"), 0)
    with pytest.raises(RefusedError, match="unknown or revoked"):
        await store.add_access_token(secret("new", "b", "access_token"), 5)
    assert [each.id for each in await store.credentials()] == ["a"]


async def test_rotation_shortens_only_secrets_of_the_same_kind_and_never_lengthens(store):
    await store.add_credential(*token("app", kind="client"))
    await store.add_access_token(secret("access", "app", "access_token"), keep=5)
    soon = time.time() + 60
    await store.rotate_secret(secret("second", "app", "client_secret"), soon)
    await store.rotate_secret(secret("third", "app", "client_secret"), soon + 60)
    found = [await store.find_secret(digest) for digest in ("app", "second", "third", "access")]
    assert [proof.expires for proof, _ in found] == [soon, soon + 60, None, None]
    await store.rotate_secret(secret("fourth", "app", "client_secret"), time.time())
    assert await working(store, "app", "second", "third", "fourth", "access") == ["fourth", "access"]


async def test_a_client_keeps_only_its_newest_access_tokens(store):
    await store.add_credential(*token("app", kind="client"))
    for digest in "dcb":
        await store.add_access_token(secret(digest, "app", "access_token"), keep=2)
    await store.remove_secret("b")
    await store.add_access_token(secret("a", "app", "access_token"), keep=2)
    assert await working(store, "app", *"dcba") == ["app", "c", "a"]


async def test_an_access_token_expires(store):
    await store.add_credential(*token("app", kind="client"))
    access = secret("access", "app", "access_token", expires=time.time() + 0.3, scopes=("a",), audience="https://x")
    await store.add_access_token(access, keep=2)
    await until(lambda: store.find_secret("access"), lambda found: found is None)
    assert time.time() >= access.expires - 0.001


@pytest.mark.parametrize(
    "change",
    [
        lambda store: store.revoke_credential("app"),
        lambda store: store.remove_secret("access"),
        lambda store: store.rotate_secret(secret("new", "app", "client_secret"), time.time() + 60),
        lambda store: store.add_access_token(secret("new", "app", "access_token"), keep=1),
    ],
    ids=["revoke", "remove", "rotate", "displace"],
)
async def test_the_mark_changes_when_a_command_ends_a_secret_and_not_when_it_adds_one(store, opened, url, change):
    command = await opened(url, serving=False)
    before = await store.revocation_mark()
    await command.add_credential(*token("app", kind="client"))
    await command.add_access_token(secret("access", "app", "access_token"), keep=1)
    assert await store.revocation_mark() == before
    await change(command)
    assert await store.revocation_mark() != before


async def test_everyone_gets_one_sealing_key(store, opened, url):
    stores = [store, *[await opened(url, serving=False) for _ in range(3)]]
    (key,) = set(await asyncio.gather(*(each.sealing_key() for each in stores)))
    assert len(key) == 32
    assert key != await (await opened(machine="elsewhere")).sealing_key()


async def test_holders_are_set_changed_and_removed(store):
    await store.record_holders({"a": "one", "b": "one", "c": "one"})
    await store.record_holders({"a": None, "b": "two", "unknown": None})
    await store.record_holders({})
    assert await store.holders() == {"b": "two", "c": "one"}


async def test_text_that_is_not_unicode_is_a_store_error(store):
    with pytest.raises(StoreError):
        await store.add_credential(*token("\udcff"))
    with pytest.raises(StoreError):
        await store.credential("\udcff")
    assert await store.credentials() == []


async def test_a_closed_store_says_so(store):
    await store.close()
    with pytest.raises(StoreError, match="closed"):
        await store.find_secret("a")
