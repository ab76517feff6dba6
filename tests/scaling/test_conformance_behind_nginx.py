import pytest

from tests.support.cluster import balancer, cluster
from tests.support.conformance import FIXTURE, REQUIRED_COUNTS, assert_conforms
from tests.support.server import TOKEN

# A tool added while running exists in that process alone. Like any plugin for several hosts that changes its list,
# this one keeps the list where all its processes can follow it.
SHARED_LIST = """
import os, pathlib
added = pathlib.Path({folder!r})
plugin.remove_tool("test_trigger_tool_change")

@plugin.tool
async def test_trigger_tool_change() -> str:
    (tool := added / f"added_tool_{{len(os.listdir(added))}}").mkdir()
    while len(os.listdir(tool)) < 2:
        await asyncio.sleep(0.01)
    return "Added a tool on both hosts."

async def follow():
    while True:
        for tool in sorted(added.iterdir()):
            if not (done := tool / str(os.getpid())).exists():
                plugin.tool(test_simple_text, name=tool.name)
                done.touch()
        await asyncio.sleep(0.01)

@plugin.lifespan
async def following(setup):
    task = asyncio.create_task(follow())
    yield
    task.cancel()
"""


@pytest.fixture(scope="module")
def balanced(tmp_path_factory):
    folder, added = tmp_path_factory.mktemp("balanced"), str(tmp_path_factory.mktemp("added"))
    plugins = {"conformance": FIXTURE.read_text() + SHARED_LIST.format(folder=added)}
    config = {"plugins": {"conformance": {"write": [added]}}}
    with cluster(folder, plugins, config) as (_, *hosts), balancer(folder, hosts, TOKEN) as url:
        yield url, hosts


@pytest.mark.parametrize("revision", REQUIRED_COUNTS)
def test_every_required_scenario_passes_over_two_hosts(balanced, revision):
    url, hosts = balanced
    before = [len(host.log) for host in hosts]
    assert_conforms(url, revision)
    served = [len(host.log) - count for host, count in zip(hosts, before, strict=True)]
    assert min(served) > sum(served) / 3
