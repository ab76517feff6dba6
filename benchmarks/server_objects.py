"""The rows that set a server object in mcphost, with every guard on, beside the same object on its own server."""

from benchmarks import servers
from benchmarks.load import compare, small_call

HEADERS = ["Server object", "In mcphost", "On its own server", "Ratio"]
PEER_PACKAGES = next((servers.ROOT / ".cache/peers").resolve().glob("lib/*/site-packages"), None)
CONSTRUCTORS = {
    "FastMCP": "from fastmcp import FastMCP\nmcp = FastMCP('bench')",
    "Python SDK": "from mcp.server.mcpserver import MCPServer\nmcp = MCPServer('bench', log_level='ERROR')",
}


def _plugin(library):
    """It imports the very library that its own server runs on."""
    workloads = (servers.ROOT / "benchmarks/workloads.py").read_text()
    find_library = f"import sys\nsys.path.insert(0, {str(PEER_PACKAGES)!r})"
    source = "\n".join([find_library, workloads, CONSTRUCTORS[library], "register(mcp, 'small')"])
    return {"source": source, "read": [str(PEER_PACKAGES)]}


def objects(options):
    for library in CONSTRUCTORS:
        with servers.mcphost({"bench": _plugin(library)}) as hosted:
            for dialect in ("stateless", "session"):
                with servers.peer(library, "small", dialect) as own:
                    for style, tool in (("async", "add"), ("sync", "add_sync")):
                        request = small_call(tool, dialect)
                        contenders = {"ours": (hosted, request), "own": (own, request)}
                        ours, theirs = compare(contenders, 32, **options).values()
                        cells = [f"{each.rate:,.0f}/s, {each.p99_ms:.0f} ms" for each in (ours, theirs)]
                        yield [f"{library}, {dialect}, {style}", *cells, f"{ours.rate / theirs.rate:.2f}x"]
