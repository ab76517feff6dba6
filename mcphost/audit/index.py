"""A block's index, which says which of its chunks can hold a record that matches a filter.

It lists the combinations that occur, and not single values: a caller and a tool may each be in every block, and yet
never together. A row is the short hashes of a combination's values, then a bit for each chunk that holds it. One part
has the combinations without callers, and the others share out the callers, so a search reads one part of each block.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

from mcphost.audit.records import AuditFilter, AuditRecord

MAX_CHUNKS = 16
ANY_CALLER = MAX_CHUNKS  # The parts of a block are its chunks, then this one, then the callers'.
_CALLER_PARTS = 16
_MASK_BYTES = MAX_CHUNKS // 8
_CALLER_BYTES = 4
_KIND_BYTES = (4, 3, 3, 2, 2)  # for the subject, the plugin, the outcome, the action's noun and the whole action
_combination = attrgetter("caller", "caller_name", "subject", "plugin", "outcome", "action")


def _hash(text: str | None, size: int) -> bytes:
    return zlib.crc32((text or "").encode(errors="replace")).to_bytes(4)[:size]


@lru_cache(2**12)
def _kind(subject: str | None, plugin: str | None, outcome: str, action: str) -> bytes:
    return b"".join(map(_hash, (subject, plugin, outcome, action.partition(".")[0], action), _KIND_BYTES))


@lru_cache(2**12)
def _caller(text: str) -> tuple[int, bytes]:
    hashed = _hash(text, _CALLER_BYTES)
    return ANY_CALLER + 1 + hashed[0] % _CALLER_PARTS, hashed


def index_parts(chunks: Sequence[Sequence[AuditRecord]]) -> dict[int, bytes]:
    masks: dict[tuple[str, str, str, str, str, str], int] = defaultdict(int)
    for number, chunk in enumerate(chunks):
        for combination in set(map(_combination, chunk)):
            masks[combination] |= 1 << number
    kinds: dict[bytes, int] = defaultdict(int)
    parts: dict[int, list[bytes]] = defaultdict(list)
    for (caller, name, subject, plugin, outcome, action), mask in masks.items():
        kinds[kind := _kind(subject, plugin, outcome, action)] |= mask
        rest = kind + mask.to_bytes(_MASK_BYTES)
        for text in (caller, name):
            if text is not None:
                part, hashed = _caller(text)
                parts[part].append(hashed + rest)
    parts[ANY_CALLER] = [kind + mask.to_bytes(_MASK_BYTES) for kind, mask in kinds.items()]
    return {part: b"".join(rows) for part, rows in parts.items()}


class IndexSearch:
    """What one filter looks for. Hashes can collide, so the records found must still be checked."""

    def __init__(self, wanted: AuditFilter) -> None:
        noun, dot, _ = (wanted.action or "").partition(".")
        values = [wanted.subject, wanted.plugin, wanted.outcome, wanted.action and noun, wanted.action if dot else None]
        fields = list(zip(values, _KIND_BYTES, strict=True))
        self.part = ANY_CALLER
        if (caller := wanted.caller if wanted.caller_id is None else wanted.caller_id) is not None:
            self.part = _caller(caller)[0]
            fields.insert(0, (caller, _CALLER_BYTES))
        self._row_bytes = sum(size for _, size in fields) + _MASK_BYTES
        self._skipped_bytes = 0
        while fields and fields[0][0] is None:  # A pattern that starts with fixed bytes is found much sooner.
            self._skipped_bytes += fields.pop(0)[1]
        pieces = [b"." * size if text is None else re.escape(_hash(text, size)) for text, size in fields]
        self._pattern = re.compile(b"".join(pieces), re.DOTALL) if fields else None

    def chunks_in(self, rows: bytes, count: int) -> list[int]:
        """The numbers of the chunks to read, of a block that has `count`."""
        if self._pattern is None:
            return list(range(count))
        mask, position, every_chunk = 0, 0, 2**count - 1
        while mask != every_chunk and (found := self._pattern.search(rows, position)):
            position = found.start() + 1
            if found.start() % self._row_bytes == self._skipped_bytes:
                mask |= int.from_bytes(rows[found.end() : found.end() + _MASK_BYTES])
        return [number for number in range(count) if mask >> number & 1] if mask else []
