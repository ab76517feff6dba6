"""Filling an audit trail with a month of a company's calls."""

import asyncio
import os
import random
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import aclosing
from itertools import accumulate
from multiprocessing import get_context

from benchmarks.servers import LOAD_CORE, SERVER_CORE
from mcphost.audit import AuditRecord
from mcphost.audit.blocks import MAX_RECORDS, pack
from mcphost.audit.lanes import Lane
from mcphost.store.opening import audit_table_of

MONTH_SECONDS = 30 * 86_400
# The first of each is the commonest, and the nth has 1/n of its calls.
CALLERS = [(f"person:{n:024x}", f"user{n}", "claude-code/2.1", f"10.0.{n // 250}.{n % 250}") for n in range(1000)]
TOOLS = [(f"plugin{n % 20}", f"tool{n}") for n in range(500)]
OUTCOMES = {"ok": 9700, "tool_error": 250, "invalid_arguments": 49, "failed": 1}
RARE_CALLER, RARE_TOOL = "visitor", "drop_table"  # They meet once, in the oldest record.
_BLOCKS_IN_A_JOB = 16


async def fill_trail(config, count):
    """Add `count` calls to the store of `config`, in blocks as a host writes them. Both cores make them."""
    began, step, size = time.time() - MONTH_SECONDS, MONTH_SECONDS / count, _BLOCKS_IN_A_JOB * MAX_RECORDS
    with ProcessPoolExecutor(2, get_context("forkserver"), os.sched_setaffinity, (0, {SERVER_CORE, LOAD_CORE})) as pool:
        jobs = [pool.submit(_blocks, range(n, min(n + size, count)), began, step) for n in range(0, count, size)]
        async with aclosing(audit_table_of(config)) as table:
            while jobs:
                await table.replace([], await asyncio.wrap_future(jobs.pop(0)))


def _blocks(numbers, began, step):
    draw, count = random.Random(numbers.start), len(numbers)

    def skewed(values):
        return draw.choices(values, cum_weights=list(accumulate(1 / n for n in range(1, len(values) + 1))), k=count)

    outcomes = draw.choices(list(OUTCOMES), OUTCOMES.values(), k=count)
    records = [
        AuditRecord(
            began + n * step,
            "call",
            outcome,
            "gateway-1:4242",
            *caller,
            *tool,
            "tools/call",
            draw.getrandbits(16) / 1000,
            draw.randbytes(8).hex(),
        )
        for n, caller, tool, outcome in zip(numbers, skewed(CALLERS), skewed(TOOLS), outcomes, strict=True)
    ]
    if numbers.start == 0:
        records[0].caller, records[0].caller_name, records[0].subject = "token:0", RARE_CALLER, RARE_TOOL
    return [block for n in range(0, count, MAX_RECORDS) for block in pack(Lane.CALLS, records[n : n + MAX_RECORDS])]
