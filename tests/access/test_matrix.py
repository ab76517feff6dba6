"""Every method, against every kind of caller, in every dialect. Only the owner reaches what is the owner's."""

import asyncio
import itertools
import json
import time

import msgspec
import pytest

from mcphost.access.oauth.sign_in.people import find_people, revoke_person
from mcphost.audit import Actor, AuditPage
from mcphost.config import config_from_mapping
from mcphost.host import Host
from mcphost.operations.audit import ListOwnCalls
from mcphost.operations.control import ask_service
from mcphost.protocol.tasks import TASK_METHODS
from tests.support.approvals import decide, is_held, request_for
from tests.support.console import HttpViewer, new_link
from tests.support.credentials import eventually, in_store, new_key, status_with
from tests.support.issuer import Issuer
from tests.support.ports import free_port
from tests.support.server import DIALECTS, Client, Server, events, merged, reply_of
from tests.support.sign_in import Application, Provider
from tests.support.tasks import WITH_TASKS, start, text_of, until_ended, until_task

VAULT = """
from typing import Annotated
from mcphost import InputRequired

def data(ctx):
    return f"data of {ctx.principal.id}."

def suggest(value: str, ctx: Context):
    return [data(ctx)]

@plugin.tool
def vault_tool(ctx: Context):
    return data(ctx)

@plugin.tool
def vault_ask(word: Annotated[str, Elicit("Which word?")], ctx: Context):
    return f"{word}, {data(ctx)}"

@plugin.tool(task=True)
def vault_task(ctx: Context):
    if not ctx.answers:
        return InputRequired({"word": Elicit("Which word?")})
    return f"{ctx.answers['word']['content']['value']}, {data(ctx)}"

@plugin.tool
def vault_held(table: str, ctx: Context):
    return data(ctx)

@plugin.tool
def vault_touch(name: str, ctx: Context):
    plugin.resource_updated(f"vault://items/{name}", principal_id=ctx.principal.id)

@plugin.resource("vault://own")
def own(ctx: Context):
    return data(ctx)

@plugin.resource("vault://items/{name}", complete={"name": suggest})
def item(name: str, ctx: Context):
    return data(ctx)

@plugin.prompt(complete={"name": suggest})
def vault_prompt(ctx: Context, name: str = ""):
    return data(ctx)
"""
ARGUMENT = {"argument": {"name": "name", "value": ""}}
WATCHED = ["vault://items/a", "vault://items/b"]
# Method, parameters, and what it does: gives the caller's data, lists items, needs the scope, is about a task
# that does not exist, or none of those.
REQUESTS = [
    ("tools/call", {"name": "vault_tool"}, "data"),
    ("resources/read", {"uri": "vault://own"}, "data"),
    ("resources/read", {"uri": "vault://items/a"}, "data"),
    ("prompts/get", {"name": "vault_prompt"}, "data"),
    ("completion/complete", {"ref": {"type": "ref/prompt", "name": "vault_prompt"}, **ARGUMENT}, "data"),
    ("completion/complete", {"ref": {"type": "ref/resource", "uri": "vault://items/{name}"}, **ARGUMENT}, "data"),
    *((f"{group}/list", {}, "list") for group in ("tools", "resources", "resources/templates", "prompts")),
    ("resources/subscribe", {"uri": WATCHED[0]}, "scoped"),
    ("subscriptions/listen", {"notifications": {"resourceSubscriptions": WATCHED}}, "scoped"),
    ("resources/unsubscribe", {"uri": WATCHED[0]}, "open"),
    ("logging/setLevel", {"level": "info"}, "open"),
    *((method, {}, "open") for method in ("initialize", "ping", "server/discover")),
    *((method, {"taskId": "0" * 32, "inputResponses": {}}, "task") for method in TASK_METHODS),
    ("notifications/initialized", {}, "notice"),
    ("notifications/cancelled", {"requestId": 1}, "notice"),
]
STATELESS_ONLY = {"subscriptions/listen", "server/discover", *TASK_METHODS}
OLDER_ONLY = {"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"}
PUBLIC = ["initialize", "ping", "tools/list", "resources/list", "resources/templates/list", "prompts/list"]
SOURCES = ["token", "client", "jwt", "token by role", "client by role", "jwt by role", "person"]
ROLES = {
    "keepers": {"members": ["group:keepers"], "tools": ["vault/*"]},
    "outsiders": {"members": ["group:outsiders"], "scopes": ["vault:part"], "tools": ["vaul/*", "other/vault*"]},
}
TOOL_SETS = {"all": {"tools": ["*"]}, "none": {"tools": ["other/*"]}, "search": {"tools": ["*"], "search": True}}
ELSEWHERE = {"toolsets": {"elsewhere": {"tools": ["*"]}}}
REFUSED = ["wrong", "expired", "revoked", "another audience"]
ADMITTED = ["under-scoped", "another tenant", "right"]
ELICITATION = {"elicitation": {}}


def stored_callers(server, kind, by_role=False):
    """Each kind of caller: its token, and its principal if it has one."""

    def caller(key, **form):
        return (key.secret if kind == "token" else key.access_token(**form)), key.principal

    def keeper(**terms):
        return new_key(server, kind, roles=["keepers"], **terms) if by_role else new_key(server, kind, "vault", **terms)

    expiring, revoked = keeper(expires=time.time() + 5), keeper()
    lesser = (
        new_key(server, kind, roles=["outsiders"]) if by_role else new_key(server, kind, "vault:part", "vaul", "other")
    )
    found = {
        "expired": caller(expiring),
        "revoked": caller(revoked),
        "right": caller(keeper()),
        "another tenant": caller(keeper()),
        "under-scoped": caller(lesser),
    }
    found["wrong"] = found["right"][0][:-1] + "!", None
    assert status_with(server, found["revoked"][0]) == 200  # so that it is cached
    revoked.revoke()
    name = f"localhost:{server.port}"
    if kind == "client":
        found["another audience"] = caller(
            new_key(server, kind), headers={"Host": name}, resource=f"http://{name}/_mcp"
        )
    else:  # a stored token has no audience, but a client's secret is meant for the token endpoint
        found["another audience"] = new_key(server, "client").secret, None
    return found


def jwt_callers(server, issuer, by_role=False):
    def caller(name="alice", scope="vault", group="keepers", **changes):
        sub, rights = (name.upper(), {"groups": [group], "scope": None}) if by_role else (name, {"scope": scope})
        return issuer.token(sub=sub, **rights, **changes), f"jwt:{issuer.url}#{sub}"

    issuer.add_key(withdrawn := f"withdrawn {by_role}")
    issuer.add_key("unpublished", publish=False)
    server.reload()  # so that it fetches the keys
    found = {
        "right": caller(),
        "another tenant": caller("bob"),
        "under-scoped": caller("carol", "* vault:part", "outsiders"),
        "wrong": caller(key="unpublished", header={"kid": "first"}),
        "expired": caller(exp=time.time() - 1),
        "revoked": caller(key=withdrawn),
        "another audience": caller(aud="https://elsewhere.example.test"),
    }
    eventually(lambda: status_with(server, found["revoked"][0]) == 200)
    del issuer.published[withdrawn]
    server.reload()
    return found


def people(server, provider, config):
    application = Application(server.http, server.origin)

    def caller(group="keepers"):
        token = application.tokens_for(login := provider.hire(groups=[group]))["access_token"]
        assert status_with(server, token) == 200  # so that it is cached
        return token, in_store(server, find_people, f"{login}@example.test")[0].key

    found = {kind: caller() for kind in ("right", "another tenant", "revoked")} | {"under-scoped": caller("outsiders")}
    found["wrong"] = application.tokens_for(provider.hire(groups=["keepers"]))["refresh_token"], None
    in_store(server, revoke_person, found["revoked"][1])
    for kind, changes in {"expired": {"oauth": {"token_seconds": 1}}, "another audience": ELSEWHERE}.items():
        server.configure({"vault": VAULT}, merged(config, changes))
        server.reload()
        terms = {"resource": server.url + "/elsewhere"} if changes is ELSEWHERE else {}
        found[kind] = application.tokens_for(provider.hire(groups=["keepers"]), **terms)["access_token"], None
    return found


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    with Issuer() as issuer, Provider() as provider:
        config = {
            "oauth": {"enabled": True, "issuers": [issuer.entry(groups_claim="groups")]},
            "auth": {"public_methods": PUBLIC},
            "approvals": {"held": {"tools": ["vault/vault_held"], "approvers": ["keepers"], "wait_seconds": 0}},
        }
        config = merged(provider.settings_for(f"http://127.0.0.1:{port}", folder), config)
        config |= {"roles": ROLES, "toolsets": TOOL_SETS, "server": {"port": port}}
        with Server(folder, {"vault": VAULT}, config) as server:
            callers = {kind: stored_callers(server, kind) for kind in ("token", "client")}
            callers |= {f"{kind} by role": stored_callers(server, kind, by_role=True) for kind in ("token", "client")}
            callers |= {"jwt": jwt_callers(server, issuer), "jwt by role": jwt_callers(server, issuer, by_role=True)}
            callers["person"] = people(server, provider, config)
            ending = [each[kind][0] for each in callers.values() for kind in ("expired", "revoked")]
            eventually(lambda: all(status_with(server, token) == 401 for token in ending))
            server.provider = provider
            yield server, callers


def requests_in(dialect):
    return [each for each in REQUESTS if each[0] not in (OLDER_ONLY if dialect == "stateless" else STATELESS_ONLY)]


def send(client, method, params):
    """The status, and the first message as text."""
    with client.stream(method, params) as response:
        is_stream = response.headers.get("content-type") == "text/event-stream"
        return response.status_code, json.dumps(next(events(response))) if is_stream else response.read().decode()


def presenting(client, token):
    client.headers = {**client.headers, "Authorization": f"Bearer {token}"}
    return client


def test_the_matrix_has_every_method_that_is_served(tmp_path):
    async def served():
        async with Host(config_from_mapping({"server": {"state_dir": "state"}}, tmp_path), only=()) as host:
            return {dialect.name.lower(): set(methods) for dialect, methods in host.dispatcher._methods.items()}

    for dialect, methods in asyncio.run(served()).items():
        assert {method for method, _, effect in requests_in(dialect) if effect != "notice"} == methods


@pytest.mark.parametrize("dialect", DIALECTS)
def test_no_token_reaches_nothing_unless_it_is_made_public(serve, world, dialect):
    closed, (opened, callers) = serve({"vault": VAULT}), world
    public = {*PUBLIC, "notifications/initialized", "server/discover"}
    for server, owner, allowed in [(closed, None, ()), (opened, callers["token"]["right"][0], public)]:
        client = server.client(dialect, owner) if owner else server.client(dialect)
        del client.headers["Authorization"]
        for method, params, _ in requests_in(dialect):
            status, text = send(client, method, params)
            assert status in ((200, 202) if method in allowed else (401,)), method
            assert "data of" not in text
        if dialect == "session":
            assert server.http.get(server.url, headers=client.headers).status_code == 401
            assert server.http.delete(server.url, headers=client.headers).status_code == (200 if allowed else 401)


@pytest.mark.parametrize(("source", "kind", "dialect"), list(itertools.product(SOURCES, REFUSED, DIALECTS)))
def test_a_bad_token_reaches_nothing_not_even_what_is_public(world, source, kind, dialect):
    server, callers = world
    client = presenting(server.client(dialect, callers[source]["right"][0]), callers[source][kind][0])
    for method, params, _ in REQUESTS:
        status, text = send(client, method, params)
        assert (status, json.loads(text)["error"]["message"]) == (401, "Unauthorized"), method
    if dialect == "session":
        for verb in ("GET", "DELETE"):
            assert server.http.request(verb, server.url, headers=client.headers).status_code == 401


@pytest.mark.parametrize("path", ["", "/all"])
@pytest.mark.parametrize(("source", "kind", "dialect"), list(itertools.product(SOURCES, ADMITTED, DIALECTS)))
def test_a_good_token_reaches_its_own_data_within_its_scopes(world, source, kind, dialect, path):
    server, callers = world
    (token, principal), has_scope = callers[source][kind], kind != "under-scoped"
    client = Client(server.http, server.url + path, dialect, token, WITH_TASKS)
    forged = {"id": callers[source]["right"][1], "name": "alice", "scopes": ["*"], "roles": ["keepers"]}
    meta = {"mcphost/principal": forged, "mcphost/call": {"principal": forged}}
    for method, params, effect in requests_in(dialect):
        status, text = send(client, method, params | {"_meta": meta})
        if effect in ("data", "scoped") and not has_scope:
            assert (status, "insufficient_scope" in text, "data of" in text) == (403, True, False), method
        elif effect == "task":
            assert "Unknown task" in text, (method, text)
        elif dialect == "plain" and method.endswith("subscribe"):
            assert (status, "missing session" in text) == (400, True)
        else:
            assert (status, '"error"' in text) == (202 if effect == "notice" else 200, False), (method, text)
            assert text.count("data of") == text.count(f"data of {principal}.") == (effect == "data"), (method, text)
            if effect == "list":
                assert ("vault" in text) == has_scope, method


@pytest.mark.parametrize(("source", "dialect"), list(itertools.product(SOURCES, DIALECTS)))
def test_a_tool_set_hides_what_is_outside_it(world, source, dialect):
    server, callers = world
    client = Client(server.http, server.url + "/none", dialect, callers[source]["right"][0])
    for method, params, effect in requests_in(dialect):
        _, text = send(client, method, params)
        assert "data of" not in text, method
        if effect == "list" or method == "subscriptions/listen":
            assert "vault" not in text, method
        elif effect in ("data", "scoped"):
            assert "Unknown" in text or "not found" in text, (method, text)


@pytest.mark.parametrize(("source", "dialect"), list(itertools.product(SOURCES, DIALECTS)))
def test_search_and_call_tool_reach_what_a_direct_call_does(world, source, dialect):
    server, callers = world
    client = Client(server.http, server.url + "/search", "plain", None)
    for kind in REFUSED:
        assert presenting(client, callers[source][kind][0]).call("call_tool", name="vault_tool").status_code == 401
    for kind in ADMITTED:
        (token, principal), has_scope = callers[source][kind], kind != "under-scoped"
        client = Client(server.http, client.url, dialect, token)
        called = client.call("call_tool", name="vault_tool")
        assert (called.status_code, f"data of {principal}." in called.text) == (200 if has_scope else 403, has_scope)
        assert ("vault" in client.text("search_tools", query="vault_tool")) == has_scope
        assert ("vault" in client.post("tools/list").text) == has_scope


@pytest.mark.parametrize(("source", "other"), list(itertools.product(SOURCES, SOURCES)))
def test_another_tenants_session_does_not_exist(world, source, other):
    server, callers = world
    owner = server.client("session", None)
    assert presenting(owner, callers[source]["right"][0]).text("vault_tool")  # the first credential binds it
    intruder = server.client("plain", callers[other]["another tenant"][0])
    intruder.headers = owner.headers | intruder.headers
    for method, params, _ in requests_in("session"):
        if method != "initialize":
            assert send(intruder, method, params)[0] == 404, method
    for verb in ("GET", "DELETE"):
        assert server.http.request(verb, server.url, headers=intruder.headers).status_code == 404
    assert owner.text("vault_tool") == f"data of {callers[source]['right'][1]}."


def test_a_session_goes_on_under_a_new_token_with_that_tokens_scopes(world):
    key = new_key(world[0], "client", "vault", "other")
    client = world[0].client("session", key.access_token())
    assert presenting(client, key.access_token()).text("vault_tool") == f"data of {key.principal}."
    refused = presenting(client, key.access_token(scope="other")).call("vault_tool")
    assert 'error="insufficient_scope", scope="vault"' in refused.headers["www-authenticate"]


@pytest.mark.parametrize(("source", "dialect"), list(itertools.product(SOURCES, ["session", "stateless"])))
def test_a_stream_hears_nothing_of_another_tenant(world, source, dialect):
    server, callers = world
    owner, other = (server.client(dialect, callers[source][kind][0]) for kind in ("right", "another tenant"))
    for uri in WATCHED if dialect == "session" else ():
        other.result("resources/subscribe", {"uri": uri})
    with other.listen(resourceSubscriptions=WATCHED) as stream:
        owner.call("vault_touch", name="a").raise_for_status()
        other.call("vault_touch", name="b").raise_for_status()
        updates = (event for event in events(stream) if event["method"] == "notifications/resources/updated")
        assert next(updates)["params"]["uri"] == WATCHED[1]


def test_a_person_is_explained_and_is_not_sent_to_sign_in_again_for_a_scope(world):
    server, callers = world
    token, person = callers["person"]["under-scoped"]
    refused = server.client(token=token).call("vault_tool")
    assert refused.status_code == 403 and "www-authenticate" not in refused.headers
    found = server.cli_json("access", "explain", person, "vault_tool")
    assert (found["roles"], found["items"][0]["allowed"]) == ({"outsiders": "group:outsiders"}, False)


@pytest.mark.parametrize("source", SOURCES)
def test_another_tenants_audit_records_are_invisible(world, source):
    server, callers = world
    tenants = [callers[source][kind] for kind in ADMITTED]  # Stored ones all have the same name.
    for token, _ in tenants:
        server.client(token=token).call("vault_tool")
    for _, principal in tenants:
        [page] = asyncio.run(ask_service(server.state, **ListOwnCalls(limit=1000).as_request(Actor(principal))))
        assert {each.caller for each in msgspec.convert(page, AuditPage).records} == {principal}


def test_no_token_reads_the_audit_trail_and_a_person_reads_only_their_own_calls(world):
    server, callers = world
    tokens = [each["right"][0] for each in callers.values()]
    for token in tokens:
        server.client(token=token).call("vault_tool")
    with HttpViewer(server.origin).enter(new_link(server)) as operator:
        assert "vault_tool" in operator.open("/activity").text
    for token, path in itertools.product(tokens, ("/activity", "/me/calls")):
        page = server.http.get(f"{server.origin}/console{path}", headers={"Authorization": f"Bearer {token}"})
        assert page.status_code != 200 and "vault_tool" not in page.text
    login, application = server.provider.hire(groups=["keepers"]), Application(server.http, server.origin)
    application.calling(application.tokens_for(login)).result("prompts/get", {"name": "vault_prompt"})
    with HttpViewer(server.origin).sign_in_as(login) as person:
        own = person.open("/me/calls").text
        assert "vault_prompt" in own and "vault_tool" not in own
        assert person.open("/activity").status_code == 403


@pytest.mark.parametrize("source", SOURCES)
def test_another_caller_can_neither_see_nor_decide_nor_use_an_approval(world, source):
    server, callers = world
    token, principal = callers[source]["right"]
    owner = server.client(token=token)
    assert is_held(owner, "vault_held", table=source)
    page = f"{server.origin}/console/approvals/{(request_id := request_for(server, source))}"
    others = [callers[source]["under-scoped"][0], *(each["another tenant"][0] for each in callers.values())]
    for headers in (server.client(token=each).headers for each in (token, *others)):
        assert server.http.get(page, headers=headers).status_code == 403
        assert server.http.post(page, headers=headers, data={"verdict": "approve"}).status_code == 403

    decide(server, request_id)
    for other, dialect in itertools.product(others, DIALECTS):
        text = server.client(dialect, other).call("vault_held", table=source).text
        assert "has not run" in text or "insufficient_scope" in text
        assert request_id not in text
    assert owner.text("vault_held", table=source) == f"data of {principal}."


def answer(word):
    return {"action": "accept", "content": {"value": word}}


@pytest.mark.parametrize(("source", "dialect"), list(itertools.product(SOURCES, DIALECTS)))
def test_request_state_is_good_for_its_own_caller_and_request_only(world, source, dialect):
    server, callers = world
    (token, principal), others = callers[source]["right"], [each["another tenant"][0] for each in callers.values()]
    owner = server.client("stateless", token, capabilities=ELICITATION)
    state = owner.result("tools/call", {"name": "vault_ask"})["requestState"]
    resumed = {"name": "vault_ask", "requestState": state, "inputResponses": {"word": answer("yes")}}
    attempts = [(server.client(dialect, other, capabilities=ELICITATION), resumed) for other in others]
    for client, params in [*attempts, (owner, resumed | {"name": "vault_tool"})]:
        assert "requestState was not issued" in reply_of(client.post("tools/call", params))["error"]["message"]
    assert owner.result("tools/call", resumed)["content"][0]["text"] == f"yes, data of {principal}."


@pytest.mark.parametrize("source", SOURCES)
def test_another_tenant_can_neither_answer_nor_cancel_a_sessions_question(world, source):
    server, callers = world
    owner, other = (
        server.client("session", callers[source][kind][0], capabilities=ELICITATION)
        for kind in ("right", "another tenant")
    )
    borrowed = {"Mcp-Session-Id": owner.headers["Mcp-Session-Id"]}
    with owner.stream("tools/call", {"name": "vault_ask"}, id="asking") as stream:
        question = next(messages := events(stream))

        def reply(headers, word):
            body = {"jsonrpc": "2.0", "id": question["id"], "result": answer(word)}
            return server.http.post(server.url, json=body, headers=headers).status_code

        assert [reply(other.headers, "no"), reply(other.headers | borrowed, "no"), reply(borrowed, "no")] == [
            202,
            404,
            401,
        ]
        assert other.post("notifications/cancelled", {"requestId": "asking"}).status_code == 202
        assert reply(owner.headers, "yes") == 202
        assert next(messages)["result"]["content"][0]["text"].startswith("yes,")


@pytest.mark.parametrize("source", SOURCES)
def test_another_callers_task_is_as_unknown_as_none(world, source):
    server, callers = world
    token, principal = callers[source]["right"]
    owner = server.client("stateless", token, capabilities=WITH_TASKS)
    task_id = start(owner, "vault_task")
    (key,) = until_task(owner, task_id, status="input_required")["inputRequests"]

    def attempt(client, method, identifier, word="no"):
        response = client.post(method, {"taskId": identifier, "inputResponses": {key: answer(word)}}, id=1)
        return response.status_code, response.text.replace(identifier, "ID")

    tokens = [None, callers[source]["under-scoped"][0], *(each["another tenant"][0] for each in callers.values())]
    others = [server.client("stateless", each, capabilities=WITH_TASKS) for each in tokens]
    others.append(Client(server.http, server.url + "/none", "stateless", token, WITH_TASKS))

    def try_as_others():
        for other, method in itertools.product(others, TASK_METHODS):
            assert (found := attempt(other, method, task_id)) == attempt(other, method, "0" * 32), method
            assert "Unknown task" in found[1] or found[0] == 401

    try_as_others()
    attempt(owner, "tasks/update", task_id, "yes")
    assert text_of(until_ended(owner, task_id)) == f"yes, data of {principal}."
    try_as_others()
