import zipfile

import pytest

from tests.support.ecosystem import environments, listed
from tests.support.packages import tool_returning, write_wheel
from tests.support.server import Server


@pytest.fixture
def beside(idle, tmp_path):
    """Puts a package on the host's import path, as pip would."""
    idle.env["PYTHONPATH"] = str(site := tmp_path / "site")

    def unpack(name, plugin, word):
        with zipfile.ZipFile(write_wheel(tmp_path, name, "3.1", claiming(word), plugins=[plugin])) as wheel:
            wheel.extractall(site)

    return unpack


def claiming(word):
    return tool_returning("search", repr(word)) + f"@plugin.resource('notes')\ndef notes(): return {word!r}\n"


def served(server):
    client = server.client()
    read = client.post("resources/read", {"uri": "notes"}).json()
    return {name: client.text(name) for name in client.tool_names()}, read.get("result", {}).get("contents", [{}])[
        0
    ].get("text")


def test_a_package_beside_the_host_is_found_by_its_entry_point_also_on_reload(idle, beside):
    with idle:
        beside("acme-wiki", "wiki", "package")
        idle.reload()
        assert served(idle) == ({"search": "package"}, "package")
    assert listed(idle)["wiki"] == {
        **{"name": "wiki", "distribution": "acme-wiki", "version": "3.1", "status": "ok", "error": None},
        **{"tools": ["search"], "resources": ["notes"], "prompts": [], "warnings": [], "changes": []},
    }
    assert "use pip for it" in idle.cli("plugins", "uninstall", "wiki", check=False).stderr


def test_a_path_takes_the_place_of_a_package(idle, beside):
    beside("acme-wiki", "wiki", "package")
    idle.configure({"wiki": claiming("file")})
    assert idle.cli("call", "search").stdout == "file\n"


def test_an_environment_takes_the_place_of_its_own_package_beside_the_host(idle, beside, tmp_path):
    beside("Acme_Wiki", "wiki", "beside")
    idle.cli("plugins", "install", str(write_wheel(tmp_path, "acme-wiki", "4", claiming("own"), plugins=["wiki"])))
    assert idle.cli("call", "search").stdout == "own\n"
    idle.cli("plugins", "uninstall", "wiki")
    assert idle.cli("call", "search").stdout == "beside\n"
    assert not environments(idle)


def test_a_name_from_two_packages_runs_neither_and_the_others_run(idle, beside):
    beside("acme-wiki", "wiki", "one")
    beside("rival-wiki", "wiki", "two")
    idle.configure({"other": tool_returning("other", "'fine'")})
    with idle:
        assert idle.client().tool_names() == ["other"]
    assert listed(idle)["wiki"]["error"] == "it is provided by acme-wiki and rival-wiki; uninstall one"


def test_list_and_show_give_each_state_with_its_cause(idle):
    good = 'plugin = Plugin(settings={"properties": {"depth": {}}})\n@plugin.tool(scopes=["a:b"])\n'
    good += 'def find(q: str, limit: int = 5):\n    "Find \\x1b[2J things."'
    tables = {"off": {"enabled": False}, "absent": {}, "lost": {"path": "lost.py"}}
    idle.configure({"good": good, "bad": "1 / 0", "off": ""}, {"plugins": tables})
    found = listed(idle)
    states = {name: found[name]["status"] for name in ("good", "bad", *tables)}
    assert states == {"good": "ok", "bad": "failed", "off": "disabled", "absent": "failed", "lost": "failed"}
    table = idle.cli("plugins", "list").stdout
    assert all(cause in table for cause in ("ZeroDivisionError", "no installed package", "lost.py is not a file"))

    [item] = idle.cli_json("plugins", "show", "good")["items"]
    assert (item["kind"], item["scopes"], item["inputSchema"]["required"]) == ("tool", ["a:b"], ["q"])
    text = idle.cli("plugins", "show", "good").stdout
    assert all(part in text for part in ("q, [limit]", "Find \\x1b[2J things.", "Settings: [depth]"))
    bad = idle.cli("plugins", "show", "bad", check=False)
    assert (bad.returncode, "Traceback" in bad.stdout) == (1, True)


def test_a_name_with_no_holder_goes_to_neither_until_prefix_and_exclude_settle_it(serve):
    plugins = {"a": claiming("a") + tool_returning("own", "'a'"), "b": claiming("b")}
    server = serve(plugins)
    assert served(server) == ({"own": "a"}, None)
    server.wait_for_log(
        "item_held_back", plugin="b", message=lambda text: "claimed by a; set prefix or exclude" in text
    )
    shown = server.cli_json("plugins", "show", "b")
    assert (shown["status"], shown["items"], len(shown["warnings"])) == ("ok", [], 2)

    server.configure(plugins, {"plugins": {"a": {"exclude": ["notes"]}, "b": {"prefix": "b_"}}})
    server.reload()
    assert served(server) == ({"own": "a", "search": "a", "b_search": "b"}, "b")
    assert not any(each["warnings"] for each in listed(server).values())


def test_the_holder_keeps_a_name_across_restarts_and_failures_until_it_leaves(tmp_path):
    with Server(tmp_path, {"z": claiming("z")}) as server:
        pass
    server.configure({"a": claiming("a"), "z": claiming("z")})
    with server:
        assert served(server) == ({"search": "z"}, "z")
        assert [listed(server)[name]["tools"] for name in "az"] == [[], ["search"]]
    server.configure({"a": claiming("a"), "z": "1 / 0"})
    with server:
        assert served(server) == ({}, None)
        server.configure({"a": claiming("a")})
        server.reload()
        assert served(server) == ({"search": "a"}, "a")
