"""Sign-ins, and changes of credentials, plugins and settings."""

from mcphost.audit import actor_at_shell
from tests.support.accounts import Employee, Service, host_with_accounts
from tests.support.audit import recorded
from tests.support.credentials import OAUTH, new_key
from tests.support.issuer import Issuer
from tests.support.operating import PLUGIN
from tests.support.packages import tool_returning, write_wheel
from tests.support.server import merged
from tests.support.sign_in import Application, Provider, Visitor


def test_commands_record_their_changes_with_no_service_running(idle, tmp_path):
    token = idle.cli_json("tokens", "create", "ada")
    idle.cli("store", "export", file := str(tmp_path / "export"))
    idle.cli("tokens", "revoke", token["id"])
    idle.cli("store", "import", file)
    found = idle.cli_json("audit")[::-1]
    assert [each["action"] for each in found] == ["token.created", "store.exported", "token.revoked", "store.imported"]
    assert {(each["caller_name"], each["client"]) for each in found} == {(actor_at_shell().name, "command line")}
    assert found[0]["subject"] == f"token:{token['id']}" and token["token"] not in str(found)


def test_installing_pinning_and_uninstalling_are_recorded(idle, tmp_path):
    wheel = write_wheel(tmp_path, "acme", "1.2", tool_returning("hello", "'hello'"), plugins=["acme"])
    for command in (("install", str(wheel)), ("pin", "acme"), ("uninstall", "acme")):
        idle.cli("plugins", *command)
    found = recorded(idle, plugin="acme")
    assert [each.action for each in found] == ["plugin.installed", "plugin.pinned", "plugin.uninstalled"]
    assert found[0].details == {"distribution": "acme", "version": "1.2"}


def test_changes_are_recorded_at_a_reload_and_after_a_stop_without_secrets(idle):
    roles = {"roles": {"staff": {"members": ["group:staff"], "scopes": ["a"]}}}
    idle.configure({"a": PLUGIN})
    with idle:
        idle.reload()
        idle.configure({"a": PLUGIN}, roles | {"plugins": {"a": {"env": {"PASSWORD": "swordfish"}}}})
        idle.cli("reload")
    idle.configure({"b": PLUGIN}, roles)
    idle.env["MCP_TOKEN"] = "another-token-0123456789"
    with idle:
        pass
    found = recorded(idle)
    assert [each.action for each in found] == [
        *("host.started", "host.reloaded", "host.reloaded", "config.changed", "host.stopped"),
        *("host.started", "config.changed", "plugin.removed", "plugin.added", "host.stopped"),
    ]
    live, stopped = found[3], found[6]
    assert live.caller_name == actor_at_shell().name and found[1].caller == "host"
    assert live.details == {
        "settings": ["plugins.a.env", "roles.staff.members", "roles.staff.scopes"],
        "now": {"roles.staff.members": ["group:staff"], "roles.staff.scopes": ["a"]},
    }
    assert stopped.details == {
        "settings": ["auth.token_env.MCP_TOKEN", "plugins.a.env", "plugins.a.path", "plugins.b.path"]
    }
    kept = repr(found) + (idle.state / "audit-seen.json").read_text()
    assert "swordfish" not in kept and "another-token" not in kept


def test_turning_the_trail_off_is_its_last_record(serve):
    server = serve({"a": PLUGIN})
    for is_enabled in (False, True):
        server.configure({"a": PLUGIN}, {"audit": {"enabled": is_enabled}})
        server.reload()
        server.client().text("hello")
    found = recorded(server)
    assert [each.action for each in found] == [
        "host.started",
        "config.changed",
        "host.reloaded",
        "config.changed",
        "call",
    ]
    assert found[1].details["now"] == {"audit.enabled": False}


def test_a_clients_exchanges_and_an_issuers_client_are_recorded(serve):
    with Issuer() as issuer:
        server = serve({"a": PLUGIN}, merged(OAUTH, {"oauth": {"issuers": [issuer.entry()]}}))
        server.client(token=issuer.token(scope="a", azp="reports")).text("hello")
    key = new_key(server, "client")
    key.post("/oauth/revoke", token=key.access_token())
    key.secret += "x"
    key.post()
    _, call, *exchanges = recorded(server)
    assert call.client == "reports"
    assert [(each.action, each.outcome, each.caller) for each in exchanges] == [
        ("access_token.issued", "ok", key.principal),
        ("access_token.revoked", "ok", key.principal),
        ("sign_in.refused", "invalid_client", None),
    ]


def test_a_persons_sign_ins_accounts_and_client_are_recorded(tmp_path):
    with (
        Provider() as provider,
        Service(provider) as service,
        host_with_accounts(tmp_path, provider, service) as server,
        Employee(server, provider) as ada,
        Visitor() as outsider,
    ):
        page = ada.connect("keyed")
        ada.client().call("native_token")
        ada.submit(page, plugin="keyed")
        application = Application(server.http, server.origin)
        assert outsider.sign_in(application.url(), provider.hire(groups=[])).status_code == 403
        application.post("/oauth/revoke", token=application.tokens_for(ada.login)["refresh_token"])
        person = recorded(server, action="call")[0].caller
        own = recorded(server, caller=person)
        assert [(each.action, each.client) for each in own[:6]] == [
            ("sign_in.client", "Notes"),
            ("access_token.issued", "Notes"),
            ("sign_in.accounts", "browser"),
            ("account.connected", "browser"),
            ("call", "Notes"),
            ("account.disconnected", "browser"),
        ]
        [refused], [ended] = (recorded(server, action=f"sign_in.{verb}") for verb in ("refused", "ended"))
        assert (refused.outcome, refused.caller, ended.subject) == ("no_role", None, person)
        assert ada.key not in repr(own)
