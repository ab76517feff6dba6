"""How often search finds the right one of real tools, for the queries in `search_queries`, which a model labelled.

`python -m benchmarks.search_ranking CONFIG` starts that configuration's plugins, and calls none. It should serve the
three descriptions of `make .cache/descriptions/ready` as github, stripe and kubernetes, and MCP's reference servers as
git, time, memory and fs (with `prefix = "fs_"`).
"""

import asyncio
from pathlib import Path

import click

from mcphost.access.policy import ALL_RIGHTS
from mcphost.config import load_config
from mcphost.host import Host
from mcphost.serving.tool_index import ToolIndex

_PLUGINS = {"github", "stripe", "kubernetes", "git", "time", "memory", "fs"}


async def _tools(config):
    async with Host(load_config(config), is_private=True, only=_PLUGINS) as host:
        return dict(host.fleet.catalog.tools)


@click.command()
@click.argument("config", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(config):
    tools = asyncio.run(_tools(config))
    index = ToolIndex(list(tools.values()))
    for file in sorted(Path(__file__).with_name("search_queries").glob("*.txt")):
        cases = [line.split("=") for line in file.read_text().splitlines() if not line.startswith("#")]
        first = among_five = 0
        for query, names in cases:
            if missing := (right := set(names.split(","))) - tools.keys():
                raise click.ClickException(f"no plugin serves {', '.join(sorted(missing))}")
            hits = [tool.key in right for tool in index.search(query, ALL_RIGHTS, 5)]
            first, among_five = first + any(hits[:1]), among_five + any(hits)
        click.echo(f"{file.stem}: of {len(cases)}, {first} first and {among_five} in five, over {len(tools):,} tools")


if __name__ == "__main__":
    main()
