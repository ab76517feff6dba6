"""What the audit trail costs a small call, and how long a page of it takes."""

import asyncio
import statistics
import time
import tomllib

import tomli_w

from benchmarks import servers
from benchmarks.audit_records import MONTH_SECONDS, RARE_CALLER, RARE_TOOL, fill_trail
from benchmarks.load import run_wrk, small_call
from benchmarks.variations import SMALL, redis_server
from mcphost.audit import AuditFilter, open_trail
from mcphost.audit.copying import dump_blocks, load_blocks
from mcphost.config import load_config
from mcphost.hosting.reload_scope import ReloadScope
from mcphost.operations.audit import FlushAudit
from mcphost.operations.plugins import Reload

HEADERS = ["Audit trail", "Figure", "Beside it"]
RECORDS = 5_000_000
PAGE = 100
SEARCHES = {
    "no filter": AuditFilter(),
    "the busiest caller": AuditFilter(caller="user0"),
    "one of 1,000 callers": AuditFilter(caller="user999"),
    "a caller with one call, the oldest": AuditFilter(caller=RARE_CALLER),
    "a tool with one call, the oldest": AuditFilter(subject=RARE_TOOL),
    "an outcome of 1 in 10,000": AuditFilter(outcome="failed"),
    "a caller and a tool that seldom meet": AuditFilter(caller="user100", subject="tool100"),
    "a common plugin and tool that never meet": AuditFilter(plugin="plugin1", subject="tool0"),
    "the busiest caller's failures": AuditFilter(caller="user0", outcome="failed"),
    "an absent caller": AuditFilter(caller="nobody"),
    "an absent plugin": AuditFilter(plugin="nothing"),
    "an absent outcome": AuditFilter(outcome="none"),
    "a plugin, three weeks ago": AuditFilter(plugin="plugin7", until=time.time() - 0.7 * MONTH_SECONDS),
}


def audit(options):
    yield from cost_rows(options)
    yield from page_rows()


def page_rows():
    with redis_server() as (url, _), servers.Deployment({}) as one, servers.Deployment({}, store={"url": url}) as other:
        yield from asyncio.run(_page_rows(load_config(one.config), load_config(other.config)))


def cost_rows(options):
    """One host takes turns with the trail off and on, and each ratio is of neighbours, so drift cancels out."""
    with servers.mcphost(SMALL) as host:
        _turn(host, is_on=True)  # a warm-up
        pairs = [
            {is_on: _turn(host, is_on) for is_on in ((True, False) if number % 2 else (False, True))}
            for number in range(3 * options["rounds"] + 1)
        ]
    for column, (title, form) in enumerate((("Small calls", "{:,.0f}/s"), ("CPU time for each", "{:.0f} µs"))):
        off, on = (form.format(statistics.median(pair[is_on][column] for pair in pairs)) for is_on in (False, True))
        ratio = statistics.median(pair[True][column] / pair[False][column] for pair in pairs)
        yield [title, f"{on} with it, {off} without", f"{ratio - 1:+.1%}"]


def _turn(host, is_on):
    """Calls a second, and microseconds of CPU time for each. That includes writing the last records, after the turn."""
    file, state = host.deployment.config, host.deployment.folder / "state"
    file.write_text(tomli_w.dumps(tomllib.loads(file.read_text()) | {"audit": {"enabled": is_on}}))
    asyncio.run(Reload(ReloadScope(only_changed=True)).ask(state))
    processes = host.tree()
    before = _cpu_seconds(processes)
    figures = run_wrk(host, [small_call()], 32, 2)
    asyncio.run(FlushAudit().ask(state))
    return figures.rate, (_cpu_seconds(processes) - before) / figures.requests * 1e6


def _cpu_seconds(processes):
    return sum(sum(each.cpu_times()[:2]) for each in processes)


async def _page_rows(on_sqlite, on_redis):
    await fill_trail(on_sqlite, RECORDS)
    await load_blocks(on_redis, [data async for data in dump_blocks(on_sqlite)])
    rows = []
    async with open_trail(on_sqlite) as sqlite, open_trail(on_redis) as redis:
        for title, wanted in SEARCHES.items():
            (first, found), (second, _) = await _time_page(sqlite, wanted), await _time_page(redis, wanted)
            figure = f"{first:.0f} ms on SQLite, {second:.0f} ms on Redis"
            rows.append([f"A page of {RECORDS:,}: {title}", figure, f"{found} found"])
        size = await sqlite.table.file_bytes()
    return [*rows, ["Room on SQLite", f"{size / 2**20:,.0f} MiB", f"{size / RECORDS:.0f} bytes for each"]]


async def _time_page(trail, wanted):
    """The milliseconds of the slowest of three searches, and how many records they find."""
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        page = await trail.page(wanted, PAGE)
        seconds.append(time.perf_counter() - began)
    return max(seconds) * 1000, len(page.records)
