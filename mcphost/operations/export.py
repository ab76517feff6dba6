"""Exporting the audit trail from a running host. It is no Operation, since an answer is held in memory whole."""

import asyncio
from collections.abc import AsyncIterator

import msgspec

from mcphost.audit import AuditFilter
from mcphost.audit.export import Pages, csv_pieces, json_pieces
from mcphost.operations.base import OperationContext

_SLICE_RECORDS = 100


def export_audit(context: OperationContext, wanted: AuditFilter, *, as_json: bool) -> AsyncIterator[str]:
    """Every record that matches, in at least one piece. Reading them may raise StoreError."""
    trail = context.host.audit
    trail.record("audit.exported", context.actor, details=msgspec.to_builtins(wanted))
    return (json_pieces if as_json else csv_pieces)(_in_slices(trail.pages(wanted)))


async def _in_slices(pages: Pages) -> Pages:
    """Calls get a turn between two, since writing out a whole page would hold them up."""
    async for records in pages:
        for start in range(0, len(records) or 1, _SLICE_RECORDS):
            yield records[start : start + _SLICE_RECORDS]
            await asyncio.sleep(0)
