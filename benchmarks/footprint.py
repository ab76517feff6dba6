"""Memory and start-up with fifty large plugins, awake and asleep. Memory is the PSS of all processes."""

import statistics
import subprocess
import time

from benchmarks.load import Request, small_call
from benchmarks.servers import Deployment, plugin_for

HEADERS = ["Fifty plugins, 5,000 tools", "Ready", "Memory", "Processes"]
PLUGINS = 50
SETTLING_SECONDS = 3  # A fork server that is no longer needed has gone by then.
# No two schemas are alike, so no check can be shared.
HUNDRED_TOOLS = f"""{plugin_for("small")}
for index in range(98):
    async def variant(a: int, b: str = f"{{__name__}} {{index}}") -> int:
        return a
    plugin.tool(name=f"tool_{{index}}")(variant)
"""
PYPROJECT = """
[project]
name = "bench-small"
version = "1"
entry-points."mcphost.plugins".small = "bench_small:plugin"

[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
"""


def large_plugins(count):
    return {f"plugin{n}": {"source": HUNDRED_TOOLS, "prefix": f"p{n}_"} for n in range(count)}


def _at_rest(title, running):
    Request("tools/list", {}, '"p0_tool_97"').send(running)
    time.sleep(SETTLING_SECONDS)
    return [title, f"{running.start_seconds:.2f} s", f"{running.megabytes():.0f} MB", str(len(running.tree()))]


def _first_calls(title, running, tools):
    seconds = []
    for tool in tools:
        began = time.perf_counter()
        small_call(tool).send(running)
        seconds.append(time.perf_counter() - began)
    return [title, f"{statistics.median(seconds) * 1e3:.0f} ms", "", ""]


def _install_small_plugin(deployment):
    project = deployment.folder / "project"
    (package := project / "src/bench_small").mkdir(parents=True)
    (package / "__init__.py").write_text(plugin_for("small"))
    (project / "pyproject.toml").write_text(PYPROJECT)
    subprocess.run(deployment.command("plugins", "install", str(project)), check=True, capture_output=True)


def _installed_first_calls():
    mounts = {f"mount{n}": {"plugin": "small", "prefix": f"m{n}_"} for n in range(5)}
    with Deployment(mounts, plugin_defaults={"idle_seconds": 1}) as deployment:
        _install_small_plugin(deployment)
        with deployment.serve():
            time.sleep(SETTLING_SECONDS)  # Their items are stored, so the next host starts with them asleep.
        with deployment.serve() as running:
            time.sleep(SETTLING_SECONDS)
            title = "The first call of an installed plugin with 2 tools, in its own environment"
            return _first_calls(title, running, [f"m{n}_add" for n in range(5)])


def footprint(options):
    with Deployment(large_plugins(PLUGINS)) as deployment:
        for title in ("Always running: the first start", "The same after a restart"):
            with deployment.serve() as running:
                yield _at_rest(title, running)
    small = {f"small{n}": {"source": plugin_for("small"), "prefix": f"s{n}_"} for n in range(5)}
    with Deployment(large_plugins(PLUGINS) | small, plugin_defaults={"idle_seconds": 1}) as deployment:
        with deployment.serve() as running:
            yield _at_rest("With `idle_seconds` and 5 small plugins more: the first start", running)
        with deployment.serve() as running:
            yield _at_rest("The same after a restart", running)
            yield _first_calls("The first call of a plugin with 2 tools", running, [f"s{n}_add" for n in range(5)])
            yield _first_calls("The first call of a plugin with 100 tools", running, [f"p{n}_add" for n in range(5)])
    yield _installed_first_calls()
