"""Tool sets at their own URLs, and the two tools of one with `search = true`."""

import asyncio
import json
from types import SimpleNamespace

import mcp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.client.oauth import ClientCredentialsAuth
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application

from mcphost.access.credentials import create_credential
from mcphost.access.policy import ALL_RIGHTS, rights_from_scopes
from mcphost.protocol.item_facts import ItemFacts
from mcphost.serving.tool_index import ToolIndex
from mcphost.transport.http.mount import mount
from tests.access.test_embedded import host_in
from tests.support.cluster import balancer
from tests.support.credentials import OAUTH, new_key
from tests.support.issuer import Issuer
from tests.support.server import DIALECTS, TOKEN, Client, Server, events, merged, reply_of

SHOP = '''
from typing import Annotated
from pydantic import Field

plugin.instructions = "Be kind to customers."

@plugin.tool(annotations={"readOnlyHint": True})
def list_invoices(customer: Annotated[str, Field(description="A surname")] = "") -> list[str]:
    """Show the bills that are still open."""
    return [customer]

@plugin.tool(scopes=["money"])
def refund_invoice(amount: int) -> int:
    """Pay a customer back."""
    return amount

@plugin.tool
def measure(text: str, region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = "") -> int:
    return len(text)

@plugin.tool
def crash():
    raise RuntimeError("the hidden cause")

@plugin.tool(calls_per_minute=2)
def rationed():
    return "served"

@plugin.tool
def greet(name: Annotated[str, Elicit("Who?")], ctx: Context):
    ctx.progress(1, 2)
    return f"Hello, {name}"

@plugin.tool(name="call_tool")
def namesake():
    return "the plugin's own"

@plugin.tool
def add_tool(name: str):
    plugin.tool(namesake, name=name)

@plugin.resource("shop://prices")
def prices():
    return "prices"
'''
OTHER = '''
plugin.instructions = "Outside the sets."

@plugin.tool
def outside():
    """Not an invoice at all."""
    return "outside"

@plugin.resource("other://note")
def note():
    return "note"
'''
PLUGINS = {"shop": SHOP, "other": OTHER}
SETS = {
    "shop": {"tools": ["shop/*"]},
    "reading": {"tools": ["shop/*"], "read_only": True},
    "found": {"tools": ["shop/*"], "search": True},
}
CONFIG = {"toolsets": SETS, "oauth": {"enabled": True}, "server": {"ignore_arguments": ["sessionId"]}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), PLUGINS, CONFIG) as server:
        yield server


def at(server, tool_set, dialect="stateless", token=TOKEN, **options):
    return Client(server.http, f"{server.url}/{tool_set}", dialect, token, **options)


def found(client, query, **more):
    result = client.result("tools/call", {"name": "search_tools", "arguments": {"query": query, **more}})
    assert json.loads(result["content"][0]["text"]) == result["structuredContent"]
    return [tool["name"] for tool in result["structuredContent"]["tools"]]


def indirectly(tool, /, **arguments):
    return {"name": "call_tool", "arguments": {"name": tool, "arguments": arguments}}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_set_offers_only_its_own_items(server, dialect):
    client = at(server, "reading", dialect)
    assert client.tool_names() == ["list_invoices"]
    assert [each["uri"] for each in client.result("resources/list")["resources"]] == ["shop://prices"]
    for tool in ("outside", "measure"):
        assert reply_of(client.call(tool))["error"]["message"] == f"Unknown tool: {tool}"
    assert "not found" in reply_of(client.post("resources/read", {"uri": "other://note"}))["error"]["message"]
    greeting = client.result("server/discover" if dialect == "stateless" else "initialize")
    assert greeting["instructions"] == "Be kind to customers."


def test_only_a_configured_set_has_a_url(server):
    statuses = [at(server, path).post("tools/list").status_code for path in ("shop/", "absent", "shop/more", "SHOP")]
    assert statuses == [200, 404, 404, 404]


def test_a_session_exists_only_at_its_own_url(server):
    narrow, whole = at(server, "reading", "session"), server.client("session")
    narrow_id, whole_id = (each.headers["Mcp-Session-Id"] for each in (narrow, whole))
    for session in (narrow_id, narrow_id[:32]):
        assert whole.post("tools/list", headers={"Mcp-Session-Id": session}).status_code == 404
    for session in (whole_id, f"{whole_id}.reading", at(server, "shop", "session").headers["Mcp-Session-Id"]):
        assert narrow.post("tools/list", headers={"Mcp-Session-Id": session}).status_code == 404
    assert narrow.tool_names() == ["list_invoices"]


def test_a_token_for_a_set_is_good_there_alone(server):
    key, url = new_key(server, "client"), f"{server.url}/shop"
    challenge = server.http.post(url).headers["www-authenticate"]
    assert server.http.get(challenge.split('resource_metadata="')[1].rstrip('"')).json()["resource"] == url
    bound, whole = key.access_token(resource=url), key.access_token(resource=server.url)
    assert at(server, "shop", token=bound).text("measure", text="x" * 200_000) == "200000"
    assert at(server, "found", token=bound).post("tools/list").status_code == 401
    assert server.client(token=bound).post("tools/list").status_code == 401
    assert server.http.get(server.origin + "/metrics", headers={"X-MCP-Token": bound}).status_code == 401
    assert "outside" not in at(server, "shop", token=whole).tool_names()


def test_the_official_client_searches_and_calls_from_the_sets_url(server):
    key, url = new_key(server, "client"), f"{server.url}/found"

    async def use():
        auth = ClientCredentialsAuth(url, issuer=server.origin, client_id=key.id, client_secret=key.secret, scopes=[])
        async with mcp.Client(url, auth=auth) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["search_tools", "call_tool"]
            best = (await client.call_tool("search_tools", {"query": "pay back"})).structured_content["tools"][0]
            return await client.call_tool("call_tool", {"name": best["name"], "arguments": {"amount": 3}})

    assert asyncio.run(use()).content[0].text == "3"


def test_a_set_is_served_behind_nginx_and_to_commands(server, tmp_path):
    with balancer(tmp_path, [server, server]) as url:
        assert Client(server.http, url + "/reading", "session", TOKEN).tool_names() == ["list_invoices"]
    assert "Unknown tool" in server.cli("call", "outside", "--toolset", "shop", check=False).stderr
    listing = '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\n'
    tools = json.loads(server.cli("stdio", "--toolset", "found", input=listing).stdout)["result"]["tools"]
    assert [tool["name"] for tool in tools] == ["search_tools", "call_tool"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_search_gives_tools_as_the_list_does(server, dialect):
    searching, listing = at(server, "found", dialect), at(server, "shop", dialect)
    result = searching.result("tools/call", {"name": "search_tools", "arguments": {"query": "open bill"}})
    assert result["structuredContent"] == {"tools": [listing.result("tools/list")["tools"][0]]}


def test_search_reads_names_descriptions_and_parameters_of_what_the_caller_may_use(server):
    client, limited = at(server, "found"), at(server, "found", token=new_key(server, "token", "shop", "other").secret)
    assert found(client, "surnames") == found(client, "listInvoices", limit="1") == ["list_invoices"]
    assert found(client, "refunding an invoice", sessionId="ignored") == ["refund_invoice", "list_invoices"]
    assert found(limited, "refund_invoice") == ["list_invoices"]
    assert found(client, "outside") == found(client, "") == []
    assert "There are tools for: shop (" in client.result("tools/list")["tools"][0]["description"]


def test_search_follows_the_catalog(server):
    client = at(server, "found")
    assert found(client, "zebra") == []
    with client.listen(toolsListChanged=True) as stream:
        next(notices := events(stream))
        client.call("add_tool", name="feed_zebras").raise_for_status()
        assert next(notices)["method"] == "notifications/tools/list_changed"
    assert found(client, "zebra") == ["feed_zebras"]


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("search_tools", {}, "query"),
        ("search_tools", {"query": "a" * 4001}, "4000"),
        ("search_tools", {"query": "a", "limit": 51}, "50"),
        ("call_tool", {"name": "measure", "text": "misplaced"}, "text"),
        ("call_tool", {"name": "measure", "arguments": [1]}, "must be an object"),
        ("call_tool", {"name": "measure", "arguments": "{"}, "must be an object"),
        ("call_tool", {"name": "measure", "arguments": ""}, "must be an object"),
    ],
)
def test_a_model_is_told_what_is_wrong_with_its_arguments(server, tool, arguments, cause):
    result = at(server, "found").result("tools/call", {"name": tool, "arguments": arguments})
    assert result["isError"] and cause in result["content"][0]["text"]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("list_invoices", {"customer": "Köln", "sessionId": 1}),
        ("measure", {"text": "x" * 300_000}),
        ("measure", {"text": 3}),
        ("refund_invoice", {"amount": 1}),
        ("outside", {}),
        ("absent", {}),
    ],
)
def test_call_tool_answers_as_a_direct_call_does(server, dialect, tool, arguments):
    token = new_key(server, "token", "shop", "other").secret
    direct = at(server, "shop", dialect, token).call(tool, **arguments)
    indirect = at(server, "found", dialect, token).post("tools/call", indirectly(tool, **arguments))
    assert (indirect.status_code, reply_of(indirect)) == (direct.status_code, reply_of(direct))


def test_call_tool_takes_arguments_as_a_string_and_needs_no_header_for_them(server):
    client = at(server, "found")
    assert client.text("call_tool", name="measure", arguments='{"text":\n"abc", "region": "eu"}') == "3"
    assert client.call("measure", text="abc", region="eu").status_code == 400
    assert client.text("call_tool", name="call_tool") == "the plugin's own"


def test_call_tool_is_masked_and_logged_by_the_real_name(server):
    since, reply = len(server.log), at(server, "found").post("tools/call", indirectly("crash")).text
    assert "incident" in reply and "hidden cause" not in reply
    server.wait_for_log("call", since=since, plugin="shop", item="crash", outcome="failed")


def test_call_tool_counts_once_in_each_limit(server):
    client = at(server, "found", "plain", new_key(server, "token", tools_per_minute=4).secret)
    replies = [client.post("tools/call", indirectly(tool)) for tool in ["rationed"] * 3 + ["list_invoices"] * 2]
    assert [each.status_code for each in replies] == [200, 200, 429, 200, 429]


def test_call_tool_carries_questions_and_progress(server):
    answer, asking = {"action": "accept", "content": {"value": "Ada"}}, {"elicitation": {}}
    stateless, session = (at(server, "found", each, capabilities=asking) for each in ("stateless", "session"))
    resumed = {"requestState": stateless.result("tools/call", indirectly("greet"))["requestState"]}
    resumed["inputResponses"] = {"name": answer}
    assert stateless.result("tools/call", indirectly("greet") | resumed)["content"][0]["text"] == "Hello, Ada"
    assert "was not issued" in stateless.post("tools/call", indirectly("list_invoices") | resumed).text
    with session.stream("tools/call", indirectly("greet") | {"_meta": {"progressToken": 7}}) as stream:
        body = {"jsonrpc": "2.0", "id": next(messages := events(stream))["id"], "result": answer}
        server.http.post(session.url, json=body, headers=session.headers)
        progress, reply = messages
    assert (progress["params"]["progressToken"], reply["result"]["content"][0]["text"]) == (7, "Hello, Ada")


def test_a_reload_changes_adds_and_removes_sets(server):
    changed, removed = at(server, "reading", "session"), at(server, "shop", "session")
    with Issuer() as issuer, changed.listen() as changing, removed.listen() as ending:
        sets = {"reading": {"tools": ["other/*"]}, "added": SETS["reading"]}
        oauth = {"oauth": {"issuers": [issuer.entry(audience=server.url)]}}
        server.configure(PLUGINS, merged(CONFIG, oauth) | {"toolsets": sets})
        server.reload()
        try:
            assert next(events(changing))["method"].endswith("/list_changed")
            assert list(events(ending)) == []
            assert (changed.tool_names(), removed.post("tools/list").status_code) == (["outside"], 404)
            for _ in ("verified", "cached"):
                token = issuer.token(aud=server.url + "/added", scope="shop other")
                assert server.client(token=token).post("tools/list").status_code == 401
                assert at(server, "reading", token=token).post("tools/list").status_code == 401
                assert at(server, "added", token=token).tool_names() == ["list_invoices"]
        finally:
            server.configure(PLUGINS, CONFIG)
            server.reload()


def test_an_embedded_host_serves_its_sets_under_its_prefix(tmp_path):
    async def run():
        async with host_in(tmp_path, {"toolsets": {"some": {"tools": ["demo/who*"]}}, **OAUTH}) as host:
            mount(application := Application(), host, "/agents")
            (listener := HTTPServer(application)).add_sockets(sockets := bind_sockets(0, "127.0.0.1"))
            origin = f"http://127.0.0.1:{sockets[0].getsockname()[1]}"
            key, secret = await create_credential(host.store, "client", "alice")
            url, issuer = origin + "/agents/_mcp/some", origin + "/agents"
            auth = ClientCredentialsAuth(url, issuer=issuer, client_id=key.id, client_secret=secret, scopes=[])
            async with mcp.Client(url, auth=auth) as client:
                listed = await client.list_tools()
            listener.stop()
            await listener.close_all_connections()
            return [tool.name for tool in listed.tools]

    assert asyncio.run(run()) == ["whoami"]


def index_of(descriptions):
    def tool(name, description):
        listing = {"description": description, "inputSchema": {}}
        return SimpleNamespace(key=name, plugin="p", listing=listing, facts=ItemFacts((name,), f"p/{name}"))

    return ToolIndex([tool(*each) for each in descriptions.items()])


def keys_found(index, query, rights=ALL_RIGHTS, limit=5):
    return [tool.key for tool in index.search(query, rights, limit)]


SMALL = index_of({"near": "Find shops near a place.", "GitHubIssues": "Café 天気予報", "delete_file": "Gone."})
SYNTAX = st.sampled_from(['"', "*", "^", "-", "+", "(", ")", ":", "{", "\0", "name:", " NOT ", " AND ", " NEAR(", "'"])


@given(st.lists(SYNTAX | st.text(max_size=3), max_size=6).map("".join))
def test_a_query_is_only_text(noise):
    assert "near" in keys_found(SMALL, f"{noise} shops {noise}")


@pytest.mark.parametrize(
    ("query", "name"),
    [*((each, "GitHubIssues") for each in ("issue", "git hub", "CAFE", "天気")), ("remove", "delete_file")],
)
def test_words_are_found_however_they_are_written(query, name):
    assert keys_found(SMALL, query) == [name]


def test_among_thousands_of_matches_neither_the_best_nor_the_only_usable_is_lost():
    index = index_of({f"t{n}": "record " + "export " * (n % 3 == 0) + "audit" * (n < 3) for n in range(3000)})
    assert sorted(keys_found(index, "export audit record", limit=4)) == ["t0", "t1", "t2", "t3"]
    assert keys_found(index, "export audit record", rights_from_scopes(("t2999",))) == ["t2999"]
