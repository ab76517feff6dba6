"""The export file: a store's contents as versioned JSON, checked on the way in."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from mcphost.store.errors import StoreError, check_format
from mcphost.store.expiring import Holder
from mcphost.store.interface import check_capabilities
from mcphost.store.records import LAST_TIME, SEALING_KEY_BYTES, UNEXPORTED, Contents, StoredRecord, StrictStruct

FORMAT = "mcphost-store"
VERSION = 2
MOST_BYTES = 2**29


class _BackupHeader(msgspec.Struct):
    format: Any = None
    version: Any = None


class _Backup(StrictStruct, frozen=True):
    format: str
    version: int
    contents: Contents


def encode_backup(contents: Contents) -> bytes:
    return msgspec.json.encode(_Backup(FORMAT, VERSION, contents)) + b"\n"


def read_backup(file: IO[bytes]) -> Contents:
    data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise StoreError(f"larger than {MOST_BYTES // 2**20} MiB, the most that can be imported")
    try:
        text = data.decode(json.detect_encoding(data))
        header = msgspec.json.decode(text, type=_BackupHeader)
        if header.format != FORMAT:
            raise StoreError("not a file from `mcphost store export`")
        if type(header.version) is not int or header.version < 1:
            raise StoreError(f"{header.version!r:.20} is not a format version")
        check_format("it", header.version, VERSION)
        contents = msgspec.json.decode(_upgraded_from_1(text) if header.version == 1 else text, type=_Backup).contents
        for record in contents.records:
            msgspec.json.decode(record.fields, type=dict)
    except RecursionError:
        raise StoreError("nested too deeply") from None
    except ValueError as error:
        raise StoreError(f"damaged, or not a file from `mcphost store export`: {error}") from None
    if problem := next(_problems(contents), None):
        raise StoreError(problem)
    for saved in contents.sessions:
        check_capabilities(saved.session)
    return contents


def _upgraded_from_1(text: str) -> bytes:
    """Version 1 has `holders` in place of `records`."""
    backup = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    contents = msgspec.json.decode(backup.get("contents", b"{}"), type=dict[str, msgspec.Raw])
    if "holders" not in contents or "records" in contents:
        raise ValueError("version 1 has `holders` and no `records` in its `contents`")
    holders = msgspec.json.decode(contents.pop("holders"), type=dict[str, str])
    records = [StoredRecord(Holder.kind, item, plugin, None, msgspec.Raw(b"{}")) for item, plugin in holders.items()]
    return msgspec.json.encode({**backup, "contents": {**contents, "records": records}})


def _problems(contents: Contents) -> Iterator[str]:
    kinds = {each.id: each.kind for each in contents.credentials}
    for key, count in Counter(each.id for each in contents.credentials).items():
        if count > 1:
            yield f"the credential {key!r} is listed twice"
    if len({each.digest for each in contents.secrets}) < len(contents.secrets):
        yield "a secret is listed twice"
    if len({(each.kind, each.key) for each in contents.records}) < len(contents.records):
        yield "a record is listed twice"
    for record in contents.records:
        if record.kind.startswith(UNEXPORTED):
            yield f"records of the kind {record.kind!r} cannot be imported"
    for secret in contents.secrets:
        owner = "token" if secret.kind == "token" else "client"
        if kinds.get(secret.credential_id) != owner:
            yield f"a secret belongs to the {owner} {secret.credential_id!r}, which is not in the file"
    for each in contents.credentials:
        limits = [each.requests_per_minute, each.tools_per_minute]
        if any(limit is not None and not 1 <= limit <= 2**53 for limit in limits):
            yield f"the credential {each.id!r} has a rate limit out of range"
    times = [
        *(time for each in contents.credentials for time in (each.created, each.expires, each.revoked)),
        *(each.expires for each in contents.secrets),
        *(time for each in contents.revocations for time in (each.at, each.forget)),
    ]
    for time in times:
        if time is not None and not 0 <= time <= LAST_TIME:
            yield f"{time:g} is not a time in seconds since 1970"
    if contents.sealing_key is not None and len(contents.sealing_key) != SEALING_KEY_BYTES:
        yield f"the sealing key is not {SEALING_KEY_BYTES} bytes long"
