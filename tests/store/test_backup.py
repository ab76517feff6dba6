"""Export and import, between either kind of store."""

import io
import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from mcphost.store import StoreError, backup
from mcphost.store.backup import encode_backup, read_backup
from mcphost.store.records import Contents, Revocation, SavedSession, StoredRecord
from tests.store.samples import open_sessions, secret, session, token, working

SAMPLE = Contents(
    credentials=[token("é")[0]],
    secrets=[token("é")[1]],
    revocations=[Revocation(kind="secret", subject="old", at=5.0)],
    sessions=[SavedSession(session("s"), 4e9)],
    records=[StoredRecord("holder", "tool", "plugin", None, Raw(b"{}"))],
    sealing_key=bytes(32),
)


def read(data):
    return read_backup(io.BytesIO(data))


async def exported(store):
    return read(encode_backup(await store.contents()))


@pytest.fixture(params=["to-sqlite", "to-redis"])
async def other(request, opened):
    url = request.getfixturevalue("empty_redis").url.removesuffix("0") + "1" if request.param == "to-redis" else None
    return lambda **options: opened(url, machine="other", **options)


@pytest.mark.anyio
async def test_everything_moves_and_importing_twice_does_no_harm(store, other):
    later = time.time() + 600
    for pair in token("t", expires=later, requests_per_minute=5), token("app", kind="client"), token("revoked"):
        await store.add_credential(*pair)
    await store.revoke_credential("revoked")
    await store.rotate_secret(secret("t2", "t"), later - 9)
    await store.add_access_token(secret("access", "app", "access_token", expires=later, scopes=(), audience="a"), 5)
    await store.add_session(session("s", principal_id="t", subscriptions=frozenset({"a://1"})), 600, 9)
    await store.record_holders({"tool": "plugin"})
    key = await store.sealing_key()
    command = await other(serving=False)
    for _ in range(2):
        await command.merge(await exported(store))
    target, digests = await other(), ["t", "t2", "app", "access"]
    assert await working(target, "revoked", *digests) == digests
    assert [await target.find_secret(each) for each in digests] == [await store.find_secret(each) for each in digests]
    assert await target.credentials() == await store.credentials()
    assert await open_sessions(target, "s") == ["s"]
    assert await target.session("s") == await store.session("s")
    assert (await target.holders(), await target.sealing_key()) == ({"tool": "plugin"}, key)


@pytest.mark.anyio
async def test_a_revocation_wins_whichever_side_has_it(store, other):
    for name in "revoked", "rotated", "kept":
        await store.add_credential(*token(name, kind="client"))
    await store.add_access_token(secret("removed", "kept", "access_token", expires=time.time() + 600), 5)
    old, target = await exported(store), await other()
    await target.merge(old)
    await store.revoke_credential("revoked")
    await store.rotate_secret(secret("new", "rotated", "client_secret"), time.time())
    await store.remove_secret("removed")
    mark = await target.revocation_mark()
    await store.merge(old)
    await target.merge(await exported(store))
    assert await target.revocation_mark() != mark
    for each in store, target:
        assert await working(each, "revoked", "rotated", "removed", "new", "kept") == ["new", "kept"]
        assert (await each.credential("revoked")).revoked


@pytest.mark.anyio
async def test_what_a_store_already_has_stays(store):
    await store.add_credential(*token("é", scopes=("narrow",)))
    await store.record_holders({"tool": "mine"})
    key = await store.sealing_key()
    await store.merge(SAMPLE)
    assert (await store.credential("é")).scopes == ("narrow",)
    assert (await store.holders(), (await store.contents()).sealing_key) == ({"tool": "mine"}, key)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    text = json.dumps(json.loads(encode_backup(SAMPLE)), indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert read(text.encode(encoding)) == SAMPLE


@pytest.mark.parametrize(
    "old, new, message",
    [
        (b'"mcphost-store"', b'"other"', "not a file from"),
        (b'"version":2', b'"version":3', "format 3, and this mcphost reads up to 2; upgrade mcphost"),
        (b'"version":2', b'"version":"2"', "not a format version"),
        (b'"version":2', b'"version":1', "version 1 has `holders`"),
        (b'"kind":"holder"', b'"kind":"~code"', "cannot be imported"),
        (b'"kind":"holder"', b'"kind":"a b"', r"records\[0\].kind"),
        (b'"fields":{}', b'"fields":[]', "Expected `object`"),
        (b'"created":1.0', b'"created":1.0,"revokd":2', r"unknown field `revokd`.*credentials\[0\]"),
        (b'"created":1.0', b'"created":"today"', r"credentials\[0\].created"),
        (b'"created":1.0', b'"created":1e300', "not a time"),
        (b'"created":1.0', b'"created":1.0,"tools_per_minute":0', "rate limit"),
        (b'"credential_id":"', b'"credential_id":"x', "not in the file"),
        (b"AAAA", b"", "sealing key"),
        (b'"capabilities":{}', b'"capabilities":' + b"[" * 100_000, "nested too deeply"),
        (b"}}\n", b"", "truncated"),
        (b"plugin", b"\xff", "damaged"),
    ],
    ids=range(16),
)
def test_a_bad_file_is_refused_with_its_cause(old, new, message):
    with pytest.raises(StoreError, match=message):
        read(encode_backup(SAMPLE).replace(old, new))


@pytest.mark.parametrize("part", ["credentials", "secrets", "records"])
def test_a_repeated_record_is_refused(part):
    document = json.loads(encode_backup(SAMPLE))
    document["contents"][part] *= 2
    with pytest.raises(StoreError, match="listed twice"):
        read(json.dumps(document).encode())


def test_a_version_1_file_reads_whole():
    document = json.loads(encode_backup(SAMPLE)) | {"version": 1}
    del document["contents"]["records"]
    document["contents"]["holders"] = {"tool": "plugin"}
    assert read(json.dumps(document).encode()) == SAMPLE


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(backup, "MOST_BYTES", 2**20)
    with pytest.raises(StoreError, match="larger than 1 MiB"):
        read(b" " * 2**21)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.integers(0, len(encode_backup(SAMPLE))), st.integers(0, 9), st.binary(max_size=4))
def test_any_damage_is_a_store_error_or_a_file_that_reads_back(start, length, filler):
    data = encode_backup(SAMPLE)
    try:
        contents = read(data[:start] + filler + data[start + length :])
    except StoreError:
        return
    assert read(encode_backup(contents)) == contents
