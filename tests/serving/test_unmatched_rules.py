"""A pattern or scope that picks nothing is reported, with the nearest name."""

from tests.support.server import Server

SHOP = """
@plugin.tool
def shop_read_file():
    return "text"
"""
RIGHT = {"tools": ["*", "shop/*", "s*/shop_read_fil?"], "scopes": ["*", "shop", "metrics"]}
WRONG = {
    "roles": {
        "right": RIGHT,
        "staff": {"tools": ["shpo/*", "shop/read_file", "shop/shop_raed_file", "zzz/*", "off/*"], "scopes": ["shp"]},
    },
    "toolsets": {"desk": {"tools": ["Shop/*", "shop/*"], "read_only": True}},
}
WARNINGS = [
    ("roles.staff", "tools: nothing matches shpo/* (did you mean shop/*?)"),
    ("roles.staff", "tools: nothing matches shop/read_file (did you mean shop/shop_read_file?)"),
    ("roles.staff", "tools: nothing matches shop/shop_raed_file (did you mean shop/shop_read_file?)"),
    ("roles.staff", "tools: nothing matches zzz/*"),
    ("roles.staff", "tools: nothing matches off/* (the plugin off serves nothing now)"),
    ("roles.staff", "scopes: nothing has the scope shp (did you mean shop?)"),
    ("toolsets.desk", "tools: nothing matches Shop/* (did you mean shop/*?)"),
    ("toolsets.desk", "tools: nothing that matches shop/* is marked read-only"),
]


def test_they_are_reported_at_start_on_reload_and_in_status_until_corrected(tmp_path):
    plugins, off = {"shop": SHOP, "off": SHOP}, {"plugins": {"off": {"enabled": False}}}
    with Server(tmp_path, plugins, WRONG | off) as server:
        for table, message in WARNINGS:
            server.wait_for_log("rule_warning", table=table, message=message)
        lines = [f"{table}: {message}" for table, message in WARNINGS]
        assert server.cli("reload").stdout.splitlines() == ["Reloaded, with warnings:", *lines]
        assert server.cli("status").stdout.splitlines()[-len(lines) :] == lines

        server.configure(plugins, {"roles": {"right": RIGHT, "new": {"scopes": ["zzz"]}}} | off)
        left = {"table": "roles.new", "message": "scopes: nothing has the scope zzz"}
        assert server.cli_json("reload")["rule_warnings"] == [left]
        server.wait_for_log("rule_warning", **left)
