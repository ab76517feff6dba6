"""How well and how quickly `search_tools` finds tools.

For how well, give the folder `dataset` of https://github.com/HowieHwong/MetaTool, which holds ToolE:
`python -m benchmarks.tool_search FOLDER`.
"""

import csv
import http.client
import json
import math
import random
import statistics
import time
from pathlib import Path

import click

from benchmarks import servers

_TUNED_ON_EVERY = 10  # The stop words and weights were chosen on every tenth query.
_PLUGIN = """
from mcphost import Plugin

plugin = Plugin()

def run(text: str = "") -> str:
    return text

def run_without_parameters() -> str:
    return ""

for name, description in {tools!r}.items():
    plugin.tool({handler}, name=name, description=description)
"""


def _serving(tools, handler):
    plugin = {"source": _PLUGIN.format(tools=tools, handler=handler), "start_seconds": 120}
    return servers.mcphost({"bench": plugin}, toolsets={"all": {"tools": ["*"], "search": True}})


def _search(host, queries):
    """For each query, the names found and the seconds from request to reply."""
    connection = http.client.HTTPConnection("127.0.0.1", host.port)
    for query in queries:
        params = {"name": "search_tools", "arguments": {"query": query, "limit": 5}}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
        began = time.perf_counter()
        connection.request("POST", "/mcp/all", body, host.headers | {"Content-Type": "application/json"})
        reply = connection.getresponse().read()
        seconds = time.perf_counter() - began
        yield [tool["name"] for tool in json.loads(reply)["result"]["structuredContent"]["tools"]], seconds
    connection.close()


def search_speed(options):
    """5,000 tools of 20 words. As in real text, a word's frequency falls with its rank, in queries too."""
    chance = random.Random(0)
    words = ["".join(chance.choices("bcdfgklmnprtvz", k=6)) for _ in range(5000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]

    def text(count, joint=" "):
        return joint.join(chance.choices(words, weights, k=count))

    with _serving({f"{text(2, '_')}_{n}": text(20) for n in range(5000)}, "run") as host:
        [(_, seconds)] = _search(host, [words[0]])
        yield ["The first search of 5,000 tools, which indexes them", "", f"{seconds * 1e3:.0f} ms", ""]
        groups = {f"{count} words": [text(count) for _ in range(200)] for count in (4, 12)}
        groups |= {"a word that most tools have": words[:1] * 50, "the 40 commonest words": [" ".join(words[:40])] * 20}
        for name, queries in groups.items():
            found, times = zip(*_search(host, queries), strict=True)
            if not all(found):
                raise RuntimeError("a search found nothing")
            median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
            yield [f"A search for {name}", f"{1 / median:,.0f}/s", f"{median * 1e3:.1f} ms (p95 {slow * 1e3:.1f})", ""]


@click.command()
@click.argument("dataset", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(dataset):
    """Print nDCG@5 on ToolE's single-tool queries."""
    described = json.loads((dataset / "plugin_des.json").read_text())
    with (dataset / "data" / "all_clean_data.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    served = {name: name.replace("&", "_") for name in described}  # MCP allows no & in a name
    with _serving({served[name]: text for name, text in described.items()}, "run_without_parameters") as host:
        answers = zip(rows, _search(host, (row["Query"] for row in rows)), strict=True)
        ranked = [(served[row["Tool"]], found) for row, (found, _) in answers]
    gains = [1 / math.log2(found.index(right) + 2) if right in found else 0 for right, found in ranked]
    held_out = [gain for position, gain in enumerate(gains) if position % _TUNED_ON_EVERY]
    for name, part in {"Tuned on": gains[::_TUNED_ON_EVERY], "Held out": held_out, "All": gains}.items():
        click.echo(f"{name}: nDCG@5 {statistics.mean(part):.3f} over {len(part):,} queries")


if __name__ == "__main__":
    main()
