"""Roles: who has one, what it gives, and what a change to it does."""

import json
from contextlib import closing

import pytest

from mcphost.access.explanation import explain_access
from mcphost.access.identity import Identity
from mcphost.access.oauth.issuers import Issuers
from mcphost.access.roles import Roles, groups_in, verified_email
from mcphost.config import ConfigError, config_from_mapping
from mcphost.logs import Log
from mcphost.protocol.item_facts import ItemFacts
from mcphost.protocol.principal import Principal
from mcphost.store import open_store
from tests.support.cluster import cluster
from tests.support.credentials import new_key, status_with, until_closed
from tests.support.issuer import Issuer
from tests.support.server import Server, events, merged

DESK = """
import asyncio

plugin.instructions = "Mind the desk."

@plugin.tool(annotations={"readOnlyHint": True})
def look(ctx: Context):
    return f"{ctx.principal.roles} {ctx.principal.scopes}"

@plugin.tool
def write():
    plugin.resource_updated("desk://note")

@plugin.tool(scopes=["safe"])
async def wait(ctx: Context):
    ctx.progress(0)
    await asyncio.Event().wait()

@plugin.tool
def add(name: str):
    plugin.tool(write, name=name)

@plugin.resource("desk://note")
def note():
    return "a note"

@plugin.prompt
def advise():
    return "advice"
"""
PLUGINS = {"desk": DESK}
ROLES = {
    "readers": {"members": ["group:staff"], "scopes": ["desk", "metrics"], "read_only": True},
    "writers": {"members": ["email:*@example.com"], "tools": ["desk/my_wr*", "absent/*"]},
    "clerks": {"scopes": ["desk"]},
    "all": {"tools": ["*"]},
    "hasty": {"tools": ["*"], "tools_per_minute": 2},
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with Issuer() as issuer, Issuer() as picky:
        terms = {"groups_claim": "realm.roles", "scope_prefix": "mcp:", "scopes_supported": ["openid", "mcp:desk"]}
        oauth = {"enabled": True, "issuers": [picky.entry(**terms), issuer.entry(groups_claim="groups")]}
        config = {"roles": ROLES, "oauth": oauth, "plugins": {"desk": {"prefix": "my_"}}}
        config["toolsets"] = {"safe": {"tools": ["desk/my_wait"]}}
        with Server(tmp_path_factory.mktemp("server"), PLUGINS, config) as server:
            yield server, config, issuer, picky


@pytest.fixture
def server(world):
    return world[0]


def tools_of(server, token):
    return sorted(name.removeprefix("my_") for name in server.client(token=token).tool_names())


def holder(server, *roles, scopes=()):
    return new_key(server, "token", *scopes, roles=roles).secret


def test_a_credential_has_its_roles_and_its_own_scopes_and_nothing_else(server):
    made = server.cli_json("tokens", "create", "reader", "--role", "readers")
    assert (made["scopes"], made["roles"], tools_of(server, made["token"])) == ([], ["readers"], ["look"])
    assert tools_of(server, holder(server, "readers", "writers", scopes=["safe"])) == ["look", "wait", "write"]
    assert tools_of(server, holder(server, "since-removed")) == []
    refused = server.cli("clients", "create", "typo", "--role", "reader", check=False)
    assert refused.returncode == 1 and "no role called reader; it has" in refused.stderr


def test_read_only_keeps_resources_and_prompts_and_lends_handlers_no_scope(server):
    reader, clerk = (server.client(token=holder(server, role)) for role in ("readers", "clerks"))
    assert reader.result("resources/read", {"uri": "desk://note"})["contents"][0]["text"] == "a note"
    assert reader.result("prompts/get", {"name": "my_advise"})["messages"]
    refused = reader.call("my_write")
    assert refused.status_code == 403 and "the role readers is read-only" in refused.text
    assert (reader.text("my_look"), clerk.text("my_look")) == ("('readers',) ()", "('clerks',) ('desk',)")


def test_instructions_and_metrics_follow_roles(server):
    for role, status in {"readers": 200, "all": 403, "none": 403}.items():
        client = server.client(token=holder(server, role))
        assert ("instructions" in client.result("initialize")) == (role != "none")
        assert server.http.get(server.origin + "/metrics", headers=client.headers).status_code == status


def test_a_role_has_a_rate_limit(server):
    client = server.client(token=holder(server, "hasty"))
    assert [client.call("my_look").status_code for _ in range(3)] == [200, 200, 429]


def test_an_access_token_gets_no_more_from_a_role_than_was_asked_for(server):
    key = new_key(server, "client", roles=["all"])
    assert tools_of(server, key.access_token()) == ["add", "look", "wait", "write"]
    assert tools_of(server, key.access_token(scope="safe")) == ["wait"]
    assert tools_of(server, new_key(server, "client", roles=["readers"]).access_token(scope="* safe")) == ["look"]


def test_a_token_that_asked_for_all_of_its_clients_scopes_gains_nothing_from_a_later_role(world):
    server, config, *_ = world
    key = new_key(server, "client", "safe")
    asked, unasked = key.access_token(scope="safe"), key.access_token()
    server.configure(PLUGINS, merged(config, {"roles": {"clerks": {"members": [f"client:{key.id}"]}}}))
    server.reload()
    assert (tools_of(server, asked), tools_of(server, unasked)) == (["wait"], ["add", "look", "wait", "write"])


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("others", "terms", "claims", "has_roles"),
    [
        (None, {}, {}, True),
        ("issuer", {}, {}, False),
        ("issuer", {"groups_claim": "groups"}, {}, True),
        ("sign-in elsewhere", {}, {}, False),
        ("sign-in there", {}, {}, True),
        (None, {}, {"at_hash": "of an access token"}, False),
    ],
)
async def test_groups_and_addresses_count_only_from_an_issuer_that_is_trusted_with_them(
    world, others, terms, claims, has_roles
):
    *_, issuer, picky = world
    oauth = {"enabled": True, "issuers": [issuer.entry(**terms), *([picky.entry()] if others == "issuer" else [])]}
    if url := {"sign-in elsewhere": picky.url, "sign-in there": issuer.url + "/"}.get(others):
        oauth["sign_in"] = {"issuer": url, "client_id": "host", "client_secret": {"env": "UNREAD"}}
    config = config_from_mapping({"oauth": oauth, "roles": ROLES})
    token = issuer.token(groups=["staff"], email="a@example.com", email_verified=True, **claims)
    with closing(Log(lambda lines: None)) as log:
        (issuers := Issuers(log, lambda: None)).configure(config.oauth)
        await issuers.find_key_for(token)
        principal = Roles(config).apply(issuers.verify(token)).principal
    assert principal.roles == (("readers", "writers") if has_roles else ())
    assert principal.scopes == ("demo",)


def test_a_jwt_has_roles_by_its_groups_and_verified_address(world):
    server, _, issuer, picky = world
    assert tools_of(server, issuer.token(groups=["staff"], email="a@example.com")) == ["look"]
    assert tools_of(server, issuer.token(email="A@Example.COM", email_verified=True)) == ["write"]
    assert tools_of(server, picky.token(realm={"roles": ["staff"]})) == ["look"]
    assert tools_of(server, picky.token(groups=["staff"])) == []


def test_an_issuer_has_scopes_of_its_own(world):
    server, _, _, picky = world
    client = server.client(token=picky.token(scope="desk mcp:* mcp:other"))
    assert (client.tool_names(), tools_of(server, picky.token(scope="mcp:safe"))) == ([], ["wait"])
    assert 'scope="mcp:desk"' in client.call("my_look").headers["www-authenticate"]
    assert "www-authenticate" not in client.call("my_wait").headers  # The issuer would reject `mcp:safe`.
    metadata = server.http.get(server.origin + "/.well-known/oauth-protected-resource").json()
    assert metadata["scopes_supported"] == ["openid", "mcp:desk"]
    of_a_set = server.http.get(server.origin + "/.well-known/oauth-protected-resource/_mcp/safe").json()
    assert of_a_set["scopes_supported"] == ["openid"]


def test_a_jwt_that_is_bound_to_a_key_is_refused(world):
    server, _, issuer, _ = world
    assert status_with(server, issuer.token(cnf={"jkt": "thumbprint"})) == 401
    server.wait_for_log("jwt_refused", cause=lambda cause: "cnf" in cause)


def test_explain_gives_the_rule_with_or_without_a_service(world, tmp_path):
    server, config, *_ = world
    key = new_key(server, "token", "safe", name="explained", roles=["writers", "readers", "gone"])
    found = server.cli_json("access", "explain", "explained")
    reasons = {each["item"]: each["reasons"] for each in found["items"] if each["kind"] == "tool"}
    assert reasons == {
        "desk/my_look": ["role readers: scopes cover desk"],
        "desk/my_write": ["role writers: tools has desk/my_wr*"],
        "desk/my_wait": ["its scopes cover safe"],
    }
    assert sorted(name.removeprefix("desk/my_") for name in reasons) == tools_of(server, key.secret)
    assert found["notes"] == ["the configuration has no role gone", "absent/* in roles.writers.tools matches nothing"]
    key.revoke()
    assert server.cli_json("access", "explain", key.id)["items"] == []
    assert "no credential, person or role" in server.cli("access", "explain", "nobody", check=False).stderr
    printed = Server(tmp_path, PLUGINS, config).cli("access", "explain", "group:staff", "my_write").stdout
    assert "roles: readers (group:staff)" in printed and " no " in printed and "readers is read_only" in printed


@pytest.mark.anyio
async def test_explain_knows_that_a_per_user_plugin_serves_only_people(tmp_path):
    sign_in = {"issuer": "https://login.test", "client_id": "host", "client_secret": {"env": "UNREAD"}}
    tables = {"server": {"state_dir": str(tmp_path)}, "oauth": {"enabled": True, "sign_in": sign_in}, "roles": ROLES}
    plugins = {"desk": {"url": "https://desk.test/mcp", "auth": "per-user"}}
    config = config_from_mapping(tables | {"plugins": plugins, "auth": {"token_env": ["BOT"]}})
    items = [("tool", ItemFacts(("desk",), "desk/look"))]
    async with await open_store(config, serving=False) as store:
        (bot,), (clerk,) = [
            (await explain_access(config, store, items, who, "look")).items for who in ("env:BOT", "clerks")
        ]
    assert (bot.allowed, clerk.allowed) == (False, True) and "only people" in bot.reasons[0]


def test_a_changed_role_counts_at_once_for_known_callers_and_open_streams(world):
    server, config, issuer, _ = world
    tokens = [holder(server, "readers"), issuer.token(groups=["staff"])]
    listening, calling = (server.client("stateless", token) for token in (tokens[0], holder(server, "all")))
    assert [tools_of(server, token) for token in tokens] == [["look"]] * 2
    with (
        listening.listen(toolsListChanged=True, resourceSubscriptions=["desk://note"]) as stream,
        calling.stream("tools/call", {"name": "my_wait", "_meta": {"progressToken": 1}}) as call,
    ):
        next(notices := events(stream))
        changes = {"readers": {"scopes": [], "tools": ["desk/my_x*"], "read_only": False}, "all": {"tools": []}}
        server.configure(PLUGINS, merged(config, {"roles": changes}))
        server.cli("reload", "--changed")
        try:
            assert next(notices)["method"] == "notifications/tools/list_changed"
            assert [each["method"] for each in until_closed(call)] == ["notifications/progress"]
            assert [tools_of(server, token) for token in tokens] == [[]] * 2
            server.client().call("my_write")
            server.client().call("my_add", name="x")
            assert next(notices)["method"] == "notifications/tools/list_changed"  # and not the note's update
        finally:
            server.configure(PLUGINS, config)
            server.reload()


def test_roles_hold_across_hosts_and_in_an_export(tmp_path):
    roles = {"roles": {"some": {"tools": ["desk/wanted", "desk/desk://note"]}}}
    with cluster(tmp_path, PLUGINS, roles) as (_, first, second):
        token = first.cli_json("tokens", "create", "me", "--role", "some")["token"]
        client = second.client("stateless", token)
        with client.listen(toolsListChanged=True, resourceSubscriptions=["desk://note"]) as stream:
            next(notices := events(stream))
            first.client().call("add", name="unwanted")
            first.client().call("write")
            assert next(notices)["method"] == "notifications/resources/updated"
            first.client().call("add", name="wanted")
            assert next(notices)["method"] == "notifications/tools/list_changed"
        first.cli("store", "export", file := tmp_path / "export.json")
    (other := Server(tmp_path / "other")).cli("store", "import", file)
    [exported], [imported] = json.loads(file.read_text())["contents"]["credentials"], other.cli_json("tokens", "list")
    assert (exported["scopes"], exported["roles"]) == (imported["scopes"], imported["roles"]) == ([], ["some"])


def roles_from(**tables):
    return Roles(config_from_mapping({"roles": tables}))


@pytest.mark.parametrize(
    "address",
    ["a@work.example.org", "a@notwork.example", "a@sub.work.example", "a@workXexample", "a@wor\u212a.example"],
)
def test_an_address_pattern_admits_no_lookalike(address):
    roles = roles_from(staff={"members": ["email:*@work.example"]})
    assert (roles.names_for("person:1", (), "a@work.example"), roles.names_for("person:1", (), address)) == (
        ("staff",),
        (),
    )


def test_the_highest_limit_counts_and_a_credentials_own_outranks_it():
    roles = roles_from(a={"members": ["token:1"], "tools_per_minute": 300}, b={"tools_per_minute": 5})
    identity = roles.apply(Identity(Principal("token:1", "", ()), given_roles=("b",)))
    assert (identity.tools_per_minute, identity.requests_per_minute) == (300, 300)
    assert roles.apply(Identity(Principal("token:1", "", ()), tools_per_minute=7)).tools_per_minute == 7
    assert roles_from().apply(identity).tools_per_minute is None


@pytest.mark.parametrize(
    ("given", "scopes", "limits"),
    [
        (["slow"], [], (3, 2)),
        (["slow", "plain"], [], (None, None)),
        (["slow"], ["desk"], (None, None)),
        (["slow", "quick"], [], (300, 300)),
        (["plain", "quick"], [], (300, 300)),
    ],
)
def test_one_more_role_never_lowers_a_limit(given, scopes, limits):
    slow = {"requests_per_minute": 3, "tools_per_minute": 2}
    roles = roles_from(slow=slow, plain={}, quick={"tools_per_minute": 300})
    identity = roles.apply(Identity(Principal("token:1", "", tuple(scopes)), given_roles=tuple(given)))
    assert (identity.requests_per_minute, identity.tools_per_minute) == limits


def test_claims_are_read_as_providers_write_them():
    claims = {"https://example.com/app": {"groups": ["a", 1]}, "one": "b", "odd": {"x": 1}}
    paths = ["https://example.com/app.groups", "one", "odd", "one.more", "absent"]
    assert [groups_in(claims, path) for path in paths] == [("a",), ("b",), (), (), ()]
    flags = [{"email_verified": "true"}, {"xms_edov": True}, {"email_verified": "false"}, {"email_verified": 1}, {}]
    assert [verified_email({"email": "a@b", **flag}) for flag in flags] == ["a@b", "a@b", None, None, None]


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"roles": {"a": {"members": ["ada@example.com"]}}}, "must be group:NAME, email:ADDRESS"),
        ({"roles": {"a": {"members": ["email:*@*example.com"]}}}, "must be an address"),
        ({"roles": {"a": {"members": ["group:*"]}}}, "only an email"),
        ({"roles": {"a": {"tools": ["git_log"]}}}, "must be PLUGIN/NAME"),
        ({"roles": {"a": {"scopes": ["git:*"]}}}, "is not a scope"),
        ({"roles": {"a": {"readonly": True}}}, "did you mean read_only"),
        ({"toolsets": {"a": {}}}, "toolsets.a.tools"),
        ({"toolsets": {"metrics": {"tools": ["*"]}}, "server": {"endpoint": "/"}}, "already serves"),
    ],
)
def test_a_mistake_in_a_table_is_named(tables, cause):
    with pytest.raises(ConfigError, match=cause):
        config_from_mapping(tables)
