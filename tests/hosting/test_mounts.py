"""An installed plugin that is served again under another name."""

import json

import pytest

from mcphost.config import config_from_mapping
from mcphost.hosting.discovery import discover
from mcphost.protocol.mounts import scopes_as_declared
from tests.support.packages import write_wheel
from tests.support.server import Server, reply_of

SOURCE = """
import json, os

plugin = Plugin(exclusive=True, settings={"type": "object"})

@plugin.tool
def about(ctx: Context) -> str:
    facts = {"version": VERSION, "pid": os.getpid(), "data": ctx.data_dir.name, "settings": ctx.settings}
    return json.dumps(facts | {"may_write": ctx.principal.has_scope("ledger:write")})

@plugin.tool(scopes=["ledger:write"])
def write() -> str:
    return "written"

@plugin.tool(scopes=["auditor"])
def audit() -> str:
    return "audited"

@plugin.resource("ledger://book")
def book(ctx: Context) -> str:
    return ctx.settings["book"]
"""
TABLES = {
    "ledger": {"settings": {"book": "main"}},
    "billing": {"plugin": "ledger", "prefix": "billing_", "settings": {"book": "bills"}},
}


def install(server, version, source=SOURCE, **options):
    wheel = write_wheel(server.folder, "acme-ledger", version, f"VERSION = {version}\n{source}", plugins=["ledger"])
    return server.cli("plugins", "install", str(wheel), **options)


def about(client, prefix=""):
    return json.loads(client.text(f"{prefix}about"))


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("host"), config={"plugins": TABLES}) as server:
        install(server, "1")
        yield server


def test_each_mount_has_its_own_settings_data_and_lock(host):
    found = [about(host.client(), prefix) for prefix in ("", "billing_")]
    assert [(each["data"], each["settings"]["book"]) for each in found] == [("ledger", "main"), ("billing", "bills")]
    assert sorted(path.name for path in (host.state / "exclusive").iterdir()) == ["billing", "ledger"]


def test_a_mount_does_not_cost_the_original_its_resources(host):
    assert host.client().result("resources/read", {"uri": "ledger://book"})["contents"][0]["text"] == "main"


def test_no_scope_of_the_original_opens_a_mount(host):
    def client_with(*scopes):
        options = [word for scope in scopes for word in ("--scope", scope)]
        return host.client(token=host.cli_json("tokens", "create", scopes[0], *options)["token"])

    original, mounted = client_with("ledger", "auditor"), client_with("billing")
    assert sorted(original.tool_names()) == ["about", "audit", "write"]
    assert "error" in reply_of(original.call("billing_write"))
    assert sorted(mounted.tool_names()) == ["billing_about", "billing_write"]
    assert about(mounted, "billing_")["may_write"]


def test_a_mount_is_reloaded_alone(host):
    before = [about(host.client(), prefix)["pid"] for prefix in ("", "billing_")]
    host.cli("reload", "billing")
    after = [about(host.client(), prefix)["pid"] for prefix in ("", "billing_")]
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)


def test_an_upgrade_reaches_every_mount_and_each_has_its_own_pin(host):
    host.cli("plugins", "pin", "billing")
    done = install(host, "2", SOURCE + "@plugin.tool\ndef added() -> str:\n    return ''")
    assert [about(host.client(), prefix)["version"] for prefix in ("", "billing_")] == [2, 2]
    assert "billing: tool billing_added is held back" in done.stdout
    assert [name for name in host.client().tool_names() if "added" in name] == ["added"]


def test_a_mount_of_what_is_not_installed_says_so():
    specs = discover(config_from_mapping({"plugins": {"billing": {"plugin": "sqll"}}}))
    [problem] = [spec.problem for spec in specs if spec.name == "billing"]
    assert problem == "no installed package provides the plugin sqll (did you mean sql?)"


def test_a_handler_sees_the_callers_scopes_for_its_own_mount_only():
    held = ("ledger", "ledgers", "billing:read", "auditor")
    assert scopes_as_declared(held, "ledger", "billing") == ("ledgers", "ledger:read", "auditor")
    assert scopes_as_declared(held, "ledger", "ledger") == held
