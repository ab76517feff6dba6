"""Records as they are stored: in blocks of one lane, each a header, some compressed chunks and an index.

A busy caller's records get blocks of their own, so that they can be dropped without touching anybody else's.
"""

import json
import math
import secrets
import zlib
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

import msgspec
from msgspec import Struct, msgpack

from mcphost.audit.index import MAX_CHUNKS, index_parts
from mcphost.audit.lanes import Lane
from mcphost.audit.records import AuditRecord
from mcphost.store import StoreError
from mcphost.store.audit_table import AuditTable, Block

CHUNK_RECORDS = 256  # A page of a rare caller's records costs a chunk for each record.
MAX_RECORDS = MAX_CHUNKS * CHUNK_RECORDS
MAX_BYTES = 2**19
BUSY_SHARE = 1 / 4  # A caller is busy who has this much of what is packed together, and a chunk's worth.
_RECORD_BYTES = 80  # about what one without arguments takes
_BEST_COMPRESSION = 8  # A block counts as no smaller than this makes it, which bounds what reading one takes.


class BlockHeader(Struct, array_like=True, gc=False):
    id: int
    lane: Lane
    count: int
    size: int  # with what a store wastes around it
    edges: list[float]  # the time of each chunk's first record, then that of the block's last
    owner: str | None = None  # the busy caller whose records these are

    @property
    def chunks(self) -> int:
        return len(self.edges) - 1

    @property
    def is_small(self) -> bool:
        """Any two small blocks fit in one."""
        return self.count < MAX_RECORDS // 2 and self.size < MAX_BYTES // 4

    def overlaps(self, other: "BlockHeader") -> bool:
        return self.edges[0] <= other.edges[-1] and other.edges[0] <= self.edges[-1]


_decode_header = msgpack.Decoder(BlockHeader).decode
_decode_chunk = msgpack.Decoder(list[AuditRecord]).decode


def pack(lane: Lane, records: list[AuditRecord]) -> list[Block]:
    """This takes a while, so it belongs in a thread."""
    records.sort(key=attrgetter("time"))
    weights = _weights_of_callers(records)
    least = max(CHUNK_RECORDS, BUSY_SHARE * weights.total())
    blocks = []
    for caller, weight in weights.items():
        if caller and weight >= least:
            own = [each for each in records if each.caller == caller]
            records = [each for each in records if each.caller != caller] if len(own) < len(records) else []
            blocks += _pack(lane, caller.encode(errors="replace").decode(), own)
    return blocks + _pack(lane, None, records) if records else blocks


def _weights_of_callers(records: list[AuditRecord]) -> Counter[str | None]:
    """About how much room each takes, in records without arguments. Of many records, a sample is counted."""
    weights: Counter[str | None] = Counter()
    step = len(records) // CHUNK_RECORDS or 1
    for each in records[::step]:
        weights[each.caller] += step
    for each in [each for each in records if each.arguments]:
        weights[each.caller] += len(each.arguments or "") // _RECORD_BYTES
    return weights


def _pack(lane: Lane, owner: str | None, records: list[AuditRecord]) -> list[Block]:
    if len(records) > MAX_RECORDS:
        return _pack_in_pieces(lane, owner, records, math.ceil(len(records) / MAX_RECORDS))
    chunks = [records[start : start + CHUNK_RECORDS] for start in range(0, len(records), CHUNK_RECORDS)]
    encoded = [_encode(chunk) for chunk in chunks]
    size = sum(map(len, encoded)) // _BEST_COMPRESSION
    if size <= MAX_BYTES or len(records) == 1:
        parts = {number: zlib.compress(data, 1) for number, data in enumerate(encoded)} | index_parts(chunks)
        size = max(size, sum(len(data) * 8 // 7 + 80 for data in parts.values()) + 256)
        if size <= MAX_BYTES or len(records) == 1:
            edges = [*(chunk[0].time for chunk in chunks), records[-1].time]
            header = BlockHeader(secrets.randbits(63), lane, len(records), size, edges, owner)
            return [Block(header.id, msgpack.encode(header), parts)]
    return _pack_in_pieces(lane, owner, records, math.ceil(1.2 * size / MAX_BYTES))


def _pack_in_pieces(lane: Lane, owner: str | None, records: list[AuditRecord], pieces: int) -> list[Block]:
    step = math.ceil(len(records) / pieces)
    return [block for at in range(0, len(records), step) for block in _pack(lane, owner, records[at : at + step])]


def _encode(chunk: list[AuditRecord]) -> bytes:
    try:
        return msgpack.encode(chunk)
    except UnicodeError:  # A lone surrogate, in a name that an issuer gave, must not cost the records.
        text = json.dumps(msgspec.to_builtins(chunk), ensure_ascii=False)
        return msgpack.encode(json.loads(text.encode(errors="replace")))


def unpack(chunks: Iterable[bytes]) -> list[AuditRecord]:
    try:
        return [record for chunk in chunks for record in _decode_chunk(zlib.decompress(chunk))]
    except (zlib.error, msgspec.DecodeError) as error:
        raise StoreError(f"a block of the audit trail is damaged: {error}") from None


def header_of(block: Block) -> BlockHeader:
    return _decode_header(block.header)


async def read_headers(table: AuditTable) -> list[BlockHeader]:
    try:
        return list(map(_decode_header, await table.headers()))
    except msgspec.DecodeError as error:
        raise StoreError(f"the audit trail is damaged, or a newer mcphost wrote it: {error}") from None
