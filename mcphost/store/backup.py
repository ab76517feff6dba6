"""The export file: a store's contents as versioned JSON, checked on the way in."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from mcphost.store.interface import StoreError, check_capabilities
from mcphost.store.records import SEALING_KEY_BYTES, Contents, StrictStruct

FORMAT = "mcphost-store"
VERSION = 1
MOST_BYTES = 2**29
_LAST_TIME = 253402300799  # the end of the year 9999


class _Header(msgspec.Struct):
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
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT:
            raise StoreError("not a file from `mcphost store export`")
        if header.version != VERSION:
            raise StoreError(f"has format version {header.version!r:.20}, and this mcphost reads {VERSION}")
        contents = msgspec.json.decode(text, type=_Backup).contents
    except RecursionError:
        raise StoreError("nested too deeply") from None
    except ValueError as error:
        raise StoreError(f"damaged, or not a file from `mcphost store export`: {error}") from None
    if problem := next(_problems(contents), None):
        raise StoreError(problem)
    for saved in contents.sessions:
        check_capabilities(saved.session)
    return contents


def _problems(contents: Contents) -> Iterator[str]:
    kinds = {each.id: each.kind for each in contents.credentials}
    for key, count in Counter(each.id for each in contents.credentials).items():
        if count > 1:
            yield f"the credential {key!r} is listed twice"
    if len({each.digest for each in contents.secrets}) < len(contents.secrets):
        yield "a secret is listed twice"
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
        if time is not None and not 0 <= time <= _LAST_TIME:
            yield f"{time:g} is not a time in seconds since 1970"
    if contents.sealing_key is not None and len(contents.sealing_key) != SEALING_KEY_BYTES:
        yield f"the sealing key is not {SEALING_KEY_BYTES} bytes long"
