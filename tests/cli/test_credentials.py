"""`mcphost tokens` and `mcphost clients`, beside a running host."""

import json
import re
import time
from datetime import UTC, datetime

import pytest

from mcphost.access.secrets import digest_of
from mcphost.cli.credentials import duration, moment
from tests.support.credentials import OAUTH, WHOAMI, Key, eventually, new_key, status_with
from tests.support.server import Server

SECRET = {"token": "token", "client": "client_secret"}
each_kind = pytest.mark.parametrize("kind", SECRET)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), {"demo": WHOAMI}, OAUTH) as server:
        yield server


def principal_of(key):
    """None if its secret does not work."""
    token = key.secret if key.kind == "token" else key.post().json().get("access_token", "none")
    answer = key.server.client(token=token).call("whoami")
    return answer.json()["result"]["content"][0]["text"] if answer.status_code == 200 else None


@each_kind
def test_create_list_and_revoke(server, kind):
    terms = ["--scope", "demo", "--scope", "a:b", "--expires", "2131-01-31", "--tools-per-minute", "1000000"]
    made = server.cli_json(f"{kind}s", "create", "acme", *terms)
    key = Key(server, kind, made["id" if kind == "token" else "client_id"], made.pop(SECRET[kind]))
    assert principal_of(key) == made["principal"]
    assert (made["scopes"], made["expires"][:10], made["tools_per_minute"]) == (["demo", "a:b"], "2131-01-31", 10**6)
    assert made in server.cli_json(f"{kind}s", "list")

    assert key.id in server.cli(f"{kind}s", "revoke", key.id).stdout
    eventually(lambda: principal_of(key) is None)
    assert re.search(rf"{key.id} +acme +demo a:b +revoked", server.cli(f"{kind}s", "list").stdout)
    assert "is revoked" in server.cli(f"{kind}s", "rotate", key.id, check=False).stderr


def test_no_scope_means_all_and_the_output_says_so(server):
    printed = server.cli("tokens", "create", "admin").stdout
    assert "scopes: all" in printed
    assert status_with(server, re.search(r"token: (mcph_tk_[\w-]{43})\n", printed)[1]) == 200


@each_kind
def test_rotation_overlaps_and_keeps_the_principal(server, kind):
    first = new_key(server, kind)

    def rotate(*options):
        return Key(server, kind, first.id, server.cli_json(f"{kind}s", "rotate", first.id, *options)[SECRET[kind]])

    second = rotate()
    assert principal_of(first) == principal_of(second) == first.principal
    began = time.time()
    third = rotate("--overlap", "2s")
    eventually(lambda: principal_of(first) is None and principal_of(second) is None)
    assert time.time() >= began + 2
    assert principal_of(third) == first.principal


def test_one_kinds_command_leaves_the_other_alone(server):
    key = new_key(server, "client")
    refused = server.cli("tokens", "revoke", key.id, check=False)
    assert refused.returncode == 1
    assert f"use `mcphost clients revoke {key.id}`" in refused.stderr
    unknown = server.cli("tokens", "revoke", "0" * 16, check=False)
    assert (unknown.returncode, unknown.stderr) == (1, "Error: no token has that id; see `mcphost tokens list`\n")
    assert principal_of(key) == key.principal


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([" "], "printable"),
        (["a\x1b[2J"], "printable"),
        (["a", "--scope", "a,b"], "repeat --scope"),
        (["a", "--expires", "30"], "has no unit"),
        (["a", "--expires", "21310131"], "has no unit"),
        (["a", "--scope", "a:*"], "already covers"),
        (["a", "--scope", ""], "not a scope"),
        (["a", "--expires", "2001-01-01"], "future date"),
        (["a", "--requests-per-minute", "0"], "--requests-per-minute"),
    ],
)
def test_bad_terms_are_refused_by_name(server, arguments, cause):
    refused = server.cli("tokens", "create", *arguments, check=False)
    assert (bool(refused.returncode), refused.stdout) == (True, "")
    assert cause in refused.stderr
    assert "Traceback" not in refused.stderr


def test_the_expiry_and_own_limits_are_shown(server):
    made = server.cli("tokens", "create", "shown", "--expires", "2131-01-31", "--tools-per-minute", "7654321").stdout
    assert "expires: 2131-01-31T00:00:00Z" in made
    table = server.cli("tokens", "list").stdout
    assert "tools_per_minute" in table and "7654321" in table


SCOPED = """
@plugin.lifespan
def prepare(setup):
    (setup.data_dir / "started").touch()
    yield

@plugin.tool(scopes=["billing:invoices:read"])
def invoices() -> str:
    return ""
"""


def test_a_scope_that_nothing_has_is_granted_with_a_warning(tmp_path):
    server = Server(tmp_path, {"git": SCOPED}, OAUTH)
    scopes = ["gti", "billing:invoice", "git:read", "git", "metrics", "billing", "billing:invoices:read"]
    expected = [
        "Warning: nothing has the scope gti (did you mean git?)",
        "Warning: nothing has the scope billing:invoice (did you mean billing:invoices?)",
        "Warning: nothing has the scope git:read (did you mean git?)",
    ]

    def warnings(kind):
        done = server.cli(kind, "create", "acme", "--json", *(f"--scope={scope}" for scope in scopes))
        assert json.loads(done.stdout)["scopes"] == scopes
        return done.stderr.splitlines()

    assert warnings("tokens") == expected
    assert not (server.state / "data/git/started").exists()
    with server:
        assert (server.state / "data/git/started").exists()
        server.write_plugin("git", "raise ImportError")  # Only the service knows its scopes now.
        assert warnings("clients") == expected
    assert "unless a plugin that does not load declares it: git" in warnings("tokens")[0]


def test_durations_and_dates():
    with pytest.raises(ValueError, match="not a duration"):
        duration("30")
    assert [duration(text) for text in ("0", "90s", "15M", "2w")] == [0, 90, 900, 14 * 86400]
    assert moment("2131-01-31T02:00+02:00") == moment("2131-01-31") == datetime(2131, 1, 31, tzinfo=UTC).timestamp()


def test_a_client_made_while_oauth_is_off_gets_a_word_of_warning(tmp_path):
    assert "oauth.enabled" in Server(tmp_path).cli("clients", "create", "acme", "--json").stderr


@pytest.mark.parametrize("saved", ["own-token", "\ufeffown-token\r\n"])
def test_hash_reads_a_token_as_it_was_saved(server, saved):
    assert server.cli("tokens", "hash", input=saved).stdout == digest_of("own-token") + "\n"


@pytest.mark.parametrize("saved", ["", "two\ntokens\n"])
def test_hash_refuses_what_no_header_could_carry(server, saved):
    assert "give one token" in server.cli("tokens", "hash", input=saved, check=False).stderr
