"""Half a million mixed calls."""

from benchmarks.load import Request, run_wrk, small_call, tool_call
from benchmarks.servers import LOAD_CORE, plugin_for
from benchmarks.stress.harness import capped_host, descriptors, verdict

CALLS, WARM_UP_CALLS = 500_000, 100_000
PLUGIN = f"""{plugin_for("small")}
from mcphost import Context, ToolError

@plugin.tool
async def refuse() -> str:
    raise ToolError("refused")

@plugin.tool
async def crash() -> str:
    raise ValueError("on purpose")

@plugin.tool
def report(ctx: Context) -> str:
    ctx.progress(1, 2)
    return "reported"

@plugin.resource("bench://{{name}}")
async def greeting(name: str) -> str:
    return f"hello {{name}}"
"""
MIX = [
    *(small_call(tool, dialect) for tool in ("add", "add_sync") for dialect in ("stateless", "session", "plain")),
    *(small_call(dialect=dialect) for dialect in ("stateless", "session", "plain") for _ in range(2)),
    Request("tools/list", {}, '"add_sync"'),
    Request("resources/read", {"uri": "bench://you"}, "hello you", "session"),
    tool_call("add", {"a": "x"}, "Invalid arguments"),
    tool_call("missing", {}, "Unknown tool"),
    tool_call("refuse", {}, '"refused"'),
    tool_call("crash", {}, "Internal error"),
    tool_call("report", {}, '"reported"', "session", _meta={"progressToken": 1}),
]


def endurance(program):
    with capped_host({"bench": {"source": PLUGIN}}, program=program) as host:
        for member in host.tree()[1:]:  # Speed is not judged here, so the plugin may use the other core.
            member.cpu_affinity([LOAD_CORE])
        marks, calls = [], 0
        for target in (WARM_UP_CALLS, CALLS):
            while calls < target:
                calls += run_wrk(host, MIX, 32, 2).requests
                host.deployment.log.write_bytes(b"")
            small_call().send(host)
            marks.append((calls, host.megabytes(), descriptors(host)))
    (early, memory, files), (late, memory_after, files_after) = marks
    yield verdict(
        memory_after - memory < 4 and files_after <= files + 2,
        f"from {early:,} to {late:,} mixed calls: {memory:.0f} to {memory_after:.0f} MB, "
        f"{files} to {files_after} descriptors",
    )
