"""Who may decide, the commands, and the webhook."""

import asyncio
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.access.identity import LOCAL_PRINCIPAL, Identity
from mcphost.access.policy import ALL_RIGHTS
from mcphost.config import ConfigError, config_from_mapping, load_config
from mcphost.host import Host
from mcphost.logs import Log
from mcphost.operations.approvals import MAX_REASON, ApprovalError, Approver, UnknownApproval, WaitingCall
from mcphost.operations.trying import BrowserCaller, call_from_browser
from mcphost.transport.local import ask
from tests.support.approvals import GUARDED, decide, is_held, new_table, request_for, runs, said, trail_of, waiting
from tests.support.credentials import new_key
from tests.support.server import WAIT_SECONDS, Server, merged

RULES = {
    "roles": {"dba": {}, "legal": {}},
    "approvals": {
        "data": {"tools": ["db/drop", "db/patient"], "approvers": ["dba"], "wait_seconds": 0},
        "law": {"tools": ["db/patient"], "approvers": ["legal"]},
        "own": {"tools": ["db/brief"], "approvers": ["dba"], "wait_seconds": 0, "self_approval": True},
    },
}
DBA, LAWYER = Approver("person:dba", roles=("dba",)), Approver("person:lawyer", roles=("legal",))
HOSTILE = "\x1b[2J\u202e\u200b<!channel>\x9b"


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.put(body := self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(500 if "unlucky" in body else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def chat():
    with HTTPServer(("127.0.0.1", 0), Chat) as server:
        server.posts = queue.Queue()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def host(tmp_path_factory, chat):
    told = {"approvals": {"told": {"tools": ["db/free"], "wait_seconds": 0, "webhook": {"env": "HOOK"}}}}
    env = {"HOOK": f"http://127.0.0.1:{chat.server_port}/secret-path"}
    with Server(tmp_path_factory.mktemp("approvers"), {"db": GUARDED}, merged(RULES, told), env) as server:
        yield server


def held(host, tool, client=None):
    table = new_table()
    assert is_held(client or host.client(), tool, table=table)
    return table, request_for(host, table)


def test_an_approver_sees_and_decides_only_what_their_rules_hold(host):
    table, request_id = held(host, "drop")
    assert waiting(host, table, LAWYER) == []
    for verdict in ("approve", "deny"):
        with pytest.raises(UnknownApproval):
            decide(host, request_id, verdict, approver=LAWYER)
    assert decide(host, request_id, approver=DBA).state == "approved"


def test_a_call_under_two_rules_needs_an_approver_of_each(host):
    table, request_id = held(host, "patient")
    assert decide(host, request_id, approver=DBA).needs == ["law"]
    with pytest.raises(ApprovalError, match="somebody else's approval, for law"):
        decide(host, request_id, approver=DBA)
    assert is_held(host.client(), "patient", table=table)
    decide(host, request_id, approver=LAWYER)
    assert said(host.client(), "patient", table=table) == f"dropped {table}"


def test_even_an_admin_approves_their_own_call_only_if_the_rule_allows(host):
    key = new_key(host, "token", "*")
    client, same = host.client(token=key.secret), Approver(key.principal, is_admin=True)
    with pytest.raises(ApprovalError, match="your own call"):
        decide(host, held(host, "drop", client)[1], approver=same)
    assert decide(host, held(host, "brief", client)[1], approver=same).state == "approved"


def test_whoever_came_by_a_link_approves_local_calls_but_not_their_own_tries(tmp_path):
    server, operator = Server(tmp_path, {"db": GUARDED}, RULES), Approver(LOCAL_PRINCIPAL.id, is_admin=True)

    async def call_both_ways():
        async with Host(load_config(server.config_file), Log(lambda lines: None), is_private=True) as host:
            await ask(host, "tools/call", {"name": "drop", "arguments": {"table": "called"}})
            caller = BrowserCaller(Identity(LOCAL_PRINCIPAL, rights=ALL_RIGHTS), "127.0.0.1", "", None)
            await call_from_browser(host, caller, {"name": "drop", "arguments": {"table": "tried"}}, None)

    asyncio.run(call_both_ways())
    assert decide(server, request_for(server, "called"), approver=operator).state == "approved"
    with pytest.raises(ApprovalError, match="your own call"):
        decide(server, request_for(server, "tried"), approver=operator)


def test_a_try_does_not_run_once_its_viewer_has_been_signed_out(tmp_path, monkeypatch):
    server, viewer = Server(tmp_path, {"db": GUARDED}, RULES), Identity(LOCAL_PRINCIPAL, rights=ALL_RIGHTS)
    monkeypatch.setenv("MCP_TOKEN", server.env["MCP_TOKEN"])

    async def try_thrice():
        async with Host(load_config(server.config_file), Log(lambda lines: None)) as host:

            async def refusal(viewer_by_then):
                caller = BrowserCaller(viewer, "127.0.0.1", "", lambda: asyncio.sleep(0, viewer_by_then))
                params = {"name": "drop", "arguments": {"table": "tried"}}
                return (await call_from_browser(host, caller, params, None))[0].refusal

            await asyncio.to_thread(decide, server, (await refusal(viewer)).data["approval"])
            assert ((await refusal(None)).render()[0], runs("tried", server)) == (401, 0)
            assert (await refusal(viewer), runs("tried", server)) == (None, 1)

    asyncio.run(try_thrice())


def test_a_token_with_an_approver_s_role_is_still_held(host):
    table, _ = held(host, "drop", host.client(token=new_key(host, "token", "*", roles=["dba"]).secret))
    assert runs(table, host) == 0


@pytest.mark.parametrize("request_id", ["", "0" * 16, "\udc80", "a\0b", "x" * 100_000])
def test_an_unknown_id_is_an_error(host, request_id):
    with pytest.raises(UnknownApproval):
        decide(host, request_id)


def test_a_long_reason_is_refused(host):
    with pytest.raises(ApprovalError, match="at most 1000"):
        decide(host, held(host, "drop")[1], "deny", "x" * (MAX_REASON + 1))


def test_the_commands_print_what_callers_wrote_as_text(host):
    client = host.client(token=new_key(host, "token", "*", name="mallory").secret)
    assert is_held(client, "drop", table=HOSTILE, options={"n": 2**70})
    [listed] = [each for each in host.cli_json("approvals", "list") if each["caller_name"] == "mallory"]
    assert listed["arguments"] == {"table": HOSTILE, "options": {"n": 2**70}}
    text = host.cli("approvals", "list").stdout
    assert text.isascii()
    assert r'"table": "\u001b[2J\u202e\u200b<!channel>\x9b"' in text
    assert host.cli("approvals", "show", listed["id"]).stdout.strip() in text

    [decided] = host.cli_json("approvals", "deny", listed["id"], "--reason", "odd name")
    assert (decided["id"], decided["state"]) == (listed["id"], "denied")
    again = host.cli("approvals", "approve", listed["id"], check=False)
    assert (again.returncode, "no request with that id is waiting" in again.stderr) == (1, True)
    [denial] = [each for each in trail_of(host, listed["id"]) if each.action == "approval.denied"]
    assert denial.details["reason"] == "odd name"


def test_mcphost_call_is_held_with_or_without_a_service(host, tmp_path):
    for server in (host, Server(tmp_path, {"db": GUARDED}, RULES)):
        call = ("call", "drop", json.dumps({"table": (table := new_table())}))
        assert "Repeat the call later" in server.cli(*call, check=False).stderr
        assert server.cli("approvals", "approve", request_for(server, table)).stdout.startswith("Approved")
        assert server.cli(*call).stdout == f"dropped {table}\n"
        assert runs(table, server) == 1


def test_the_webhook_hears_of_each_request_once_without_its_arguments(host, chat):
    client = host.client(token=new_key(host, "token", "*", name="<!channel> `x`").secret)
    table, request_id = held(host, "free", client)
    assert is_held(client, "free", table=table)
    post = chat.posts.get(timeout=WAIT_SECONDS)
    assert table not in post
    assert json.loads(post)["text"].startswith("`&lt;!channel&gt; 'x'` asks to call `db/free`")
    assert json.loads(post)["approval"]["url"] == f"{host.origin}/console/approvals/{request_id}"

    _, request_id = held(host, "free", host.client(token=new_key(host, "token", "*", name="unlucky").secret))
    assert request_id in chat.posts.get(timeout=WAIT_SECONDS)
    assert "secret-path" not in str(host.wait_for_log("approval_webhook_failed", rule="told", status=500))


@pytest.mark.parametrize(
    ("table", "fault"),
    [
        ({"approvers": ["nobody"]}, "there is no role nobody"),
        ({"wait_seconds": 46}, "wait_seconds"),
        ({"webhook": "file:///x"}, "must be an http or https URL"),
        ({"tools": []}, "tools"),
    ],
)
def test_a_bad_rule_is_refused(table, fault):
    with pytest.raises(ConfigError, match=fault):
        config_from_mapping({"approvals": {"rule": {"tools": ["db/*"]} | table}})


def indented(arguments):
    return WaitingCall(*[""] * 8, arguments, [], [], [], False, 0, 0).indented_arguments


@given(st.recursive(st.text() | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)))
def test_indenting_changes_no_value(value):
    assert json.loads(indented(json.dumps(value))) == value


def test_deep_nesting_is_not_blown_up_by_indenting():
    deep = "[" * 100 + "1," * 100_000 + "1" + "]" * 100
    assert indented(deep) == deep


def test_a_misspelt_rule_is_reported(serve):
    rules = {"plugins": {"db": {"prefix": "my_"}}, "approvals": {"x": {"tools": ["db/drop", "db/my_drop", "db/drp"]}}}
    [warning] = serve({"db": GUARDED}, rules).cli_json("reload")["rule_warnings"]
    assert warning == {"table": "approvals.x", "message": "tools: nothing matches db/drp (did you mean db/drop?)"}
