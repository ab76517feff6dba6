"""`mcphost store export` and `import`."""

import json
import os
import resource
import stat
import tempfile
from pathlib import Path

import pytest

from tests.support.cluster import PLUGIN, host_on, moved
from tests.support.redis import RedisServer
from tests.support.server import Server

OAUTH = {"oauth": {"enabled": True}, "server": {"public_url": "https://mcp.example.com"}}
NOBODY = 65534


@pytest.fixture
def idle(tmp_path):
    return Server(tmp_path / "idle")


def access_token(server, client):
    form = {"grant_type": "client_credentials", "client_id": client["id"], "client_secret": client["client_secret"]}
    return server.http.post(server.origin + "/oauth/token", data=form).json()["access_token"]


def test_every_token_and_session_works_after_moving_to_redis_and_back(tmp_path):
    file = tmp_path / "backup.json"
    with RedisServer(tmp_path / "redis") as redis:
        source, last = (Server(tmp_path / name, {"a": PLUGIN}, OAUTH) for name in ("first", "last"))
        with source:
            token, revoked = (source.cli_json("tokens", "create", name, "--scope", "a") for name in ("kept", "revoked"))
            client = source.cli_json("clients", "create", "app")
            rotated = source.cli_json("tokens", "rotate", token["id"])
            working = [token["token"], rotated["token"], access_token(source, client)]
            source.cli("tokens", "revoke", revoked["id"])
            session = source.client("session", token["token"])
            listed = source.cli_json("tokens", "list")
            counts = source.cli_json("store", "export", file)
        assert (counts["credentials"], counts["secrets"], counts["sessions"]) == (3, 4, 1)
        assert not any(secret in file.read_text() for secret in [*working, client["client_secret"]])

        for target in host_on(redis, tmp_path / "middle", config=OAUTH), last:
            imported = target.cli("store", "import", file, "--json")
            assert json.loads(imported.stdout) == counts
            assert ("appendonly yes" in imported.stderr) == (target is not last)
            with target:
                working.append(access_token(target, client))
                assert {target.client(token=each).call("pid").status_code for each in working} == {200}
                assert target.client(token=revoked["token"]).call("pid").status_code == 401
                assert moved(session, target).result("ping") == {}
                assert target.cli_json("tokens", "list") == listed
                counts = target.cli_json("store", "export", file)


def test_a_pipe_moves_a_token_into_a_running_host(idle, serve):
    token, target = idle.cli_json("tokens", "create", "me")["token"], serve()
    assert target.client(token=token).post("ping").status_code == 401
    done = target.cli("store", "import", "-", input=idle.cli("store", "export", "-").stdout)
    assert "Imported standard input (credentials: 1," in done.stdout
    assert target.client(token=token).post("ping").status_code == 200


def test_the_file_is_private_and_replaced_whole_or_not_at_all(idle, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    (file := folder / "backup.json").write_text("earlier")
    file.chmod(0o644)
    idle.cli("store", "export", file, umask=0)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    large = json.loads(earlier := file.read_text())
    name = "\x01" * 100_000  # six times as long in JSON as in the store
    large["contents"]["records"] = [{"kind": "holder", "key": name, "owner": "a", "expires": None, "fields": {}}]
    idle.cli("store", "import", "-", input=json.dumps(large))
    limit = resource.RLIMIT_FSIZE, (400_000, 400_000)
    failed = idle.cli("store", "export", file, check=False, preexec_fn=lambda: resource.setrlimit(*limit))
    assert (failed.returncode, failed.stderr) == (1, f"Error: cannot export to {file}: File too large\n")
    assert (file.read_text(), list(folder.iterdir())) == (earlier, [file])


@pytest.mark.parametrize(
    "command, name, cause",
    [
        ("export", "missing/backup.json", "No such file or directory"),
        ("export", "pipe", "it is not a regular file"),
        ("import", "missing.json", "No such file or directory"),
        ("import", "idle", "Is a directory"),
        ("import", "idle/mcphost.toml", "not a file from `mcphost store export`"),
    ],
)
def test_an_error_is_one_line_that_names_the_file(idle, tmp_path, command, name, cause):
    os.mkfifo(tmp_path / "pipe")
    failed = idle.cli("store", command, tmp_path / name, check=False)
    (line,) = failed.stderr.splitlines()
    assert failed.returncode == 1 and str(tmp_path / name) in line and cause in line


def test_a_bad_configuration_writes_no_file(idle, tmp_path):
    (bad := tmp_path / "bad.toml").write_text("[stor]")
    failed = idle.cli("--config", bad, "store", "export", tmp_path / "backup.json", check=False)
    assert failed.returncode == 2 and "stor" in failed.stderr
    assert not (tmp_path / "backup.json").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_keeps_the_file_and_the_state_keeps_its_owner(tmp_path):
    tmp_path.chmod(0o700)
    with tempfile.TemporaryDirectory() as state:
        os.chown(state, NOBODY, NOBODY)
        server, file = Server(tmp_path, config={"server": {"state_dir": state}}), tmp_path / "backup.json"
        server.cli("store", "export", file)
        server.cli("store", "import", file)
        assert file.stat().st_uid == 0
        assert {each.stat().st_uid for each in Path(state).iterdir()} == {NOBODY}
