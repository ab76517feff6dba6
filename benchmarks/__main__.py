"""`make bench`. Prints Markdown tables, a row at a time."""

import os
import shutil

import click

from benchmarks import against_peers as peers
from benchmarks import (
    audit_trail,
    console,
    features,
    footprint,
    remote_servers,
    rest_apis,
    server_objects,
    stdio_servers,
    tool_search,
    variations,
)
from benchmarks.profile import profile
from benchmarks.servers import LOAD_CORE, PEERS, RELEASE, RELEASED_MCPHOST

TABLES = [
    (peers.headers(peers.WITH_RELEASE), [peers.small]),
    (peers.headers(peers.WITH_PEERS), [peers.single, peers.large, peers.sessions]),
    (["Footprint", "mcphost", *PEERS], [peers.footprint]),
    (footprint.HEADERS, [footprint.footprint]),
    (["CPU time for each call", "Host", "Plugin"], [profile]),
    (
        ["Variation", "Calls", "Each", "Against the first of its group"],
        [variations.credentials, variations.kinds, variations.redis, variations.stdio],
    ),
    (server_objects.HEADERS, [server_objects.objects]),
    (stdio_servers.HEADERS, [stdio_servers.gateways]),
    (remote_servers.HEADERS, [remote_servers.remote]),
    (rest_apis.CALL_HEADERS, [rest_apis.rest_calls]),
    (rest_apis.LOAD_HEADERS, [rest_apis.rest_loads]),
    (["Tool search", "Searches", "Each", ""], [tool_search.search_speed]),
    (audit_trail.HEADERS, [audit_trail.audit]),
    (console.HEADERS, [console.console]),
    (features.HEADERS, [features.features]),
]
GROUP_NAMES = list(dict.fromkeys(group.__name__ for _, groups in TABLES for group in groups))


@click.command()
@click.argument("groups", nargs=-1, type=click.Choice(GROUP_NAMES))
@click.option("--seconds", default=2, show_default=True, help="The length of each run.")
@click.option("--rounds", default=3, show_default=True, help="How many runs each median is taken over.")
def main(groups, **options):
    """Run GROUPS of rows, or all."""
    if missing := [program for program in ("wrk", "taskset", "node", "redis-server") if not shutil.which(program)]:
        raise click.ClickException(f"install {', '.join(missing)} first")
    if (not groups or "small" in groups) and not shutil.which(RELEASED_MCPHOST):
        raise click.ClickException(f"the group small runs the release {RELEASE}, which needs a clone with its history")
    os.sched_setaffinity(0, {LOAD_CORE})
    for headers, members in TABLES:
        if chosen := [group for group in members if not groups or group.__name__ in groups]:
            click.echo(f"\n| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
        for row in (row for group in chosen for row in group(options)):
            click.echo(f"| {' | '.join(row)} |")


main()
