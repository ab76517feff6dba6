"""Records as people and other programs read them: plain objects, JSON and CSV."""

import asyncio
import csv
import io
import json
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import structs

from mcphost.audit.records import AuditRecord
from mcphost.audit.records import time_text as time_text
from mcphost.visible_text import visible

Pages = AsyncIterator[Sequence[AuditRecord]]

# A spreadsheet runs a cell that starts with one of these. Set to another language, it also starts a cell after a ";".
_FORMULA_START = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def one_line(text: str) -> str:
    """After a line feed, the rest could pass for another record."""
    return visible(text).replace("\n", "\\n")


def as_object(record: AuditRecord) -> dict[str, Any]:
    """Arguments that were cut short stay text."""
    fields = structs.asdict(record) | {"time": time_text(record.time)}
    if record.arguments:
        with suppress(ValueError, RecursionError):
            fields["arguments"] = json.loads(record.arguments, parse_float=_finite)
    return fields


def _finite(text: str) -> float | str:
    return text if abs(number := float(text)) == float("inf") else number


async def json_pieces(pages: Pages) -> AsyncIterator[str]:
    """One JSON array in ASCII, with a record on each line."""
    before = "[\n"
    async for records in pages:
        if records:
            yield before + await asyncio.to_thread(",\n".join, map(json.dumps, map(as_object, records)))
            before = ",\n"
    yield "[]\n" if before == "[\n" else "\n]\n"


async def csv_pieces(pages: Pages) -> AsyncIterator[str]:
    """The heading comes with the first page, so a search that fails at once gives nothing."""
    heading = _csv([AuditRecord.__struct_fields__])
    async for records in pages:
        yield heading + await asyncio.to_thread(_csv, map(_cells, records))
        heading = ""


def _csv(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_MINIMAL).writerows(rows)
    return text.getvalue()


def _cells(record: AuditRecord) -> list[object]:
    details = record.details and json.dumps(record.details, ensure_ascii=False)
    fields = structs.asdict(record) | {"time": time_text(record.time), "details": details}
    return [_inert(each) if isinstance(each, str) else each for each in fields.values()]


def _inert(text: str) -> str:
    """The search is slow, and finds nothing in the usual cell, which is one that starts with a letter or a digit."""
    line = one_line(text)
    return line if line[:1].isalnum() and ";" not in line else _FORMULA_START.sub("'", line)
