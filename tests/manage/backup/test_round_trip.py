"""A backup taken beside a running service, restored where there was nothing."""

import asyncio
import contextlib
import gzip
import json
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from mcphost.access.oauth.accounts.records import StoredAccount, disconnect
from mcphost.audit import HOST, AuditFilter, open_trail
from mcphost.config import load_config
from mcphost.history.incidents import Incidents
from mcphost.hosting.catalog.pins import encode_pins
from mcphost.store import open_store
from tests.support.operating import until
from tests.support.packages import publish, steady_calls, write_wheel
from tests.support.redis import RedisServer
from tests.support.server import MCPHOST, WAIT_SECONDS, Server

NOBODY = 65534
KEY = "k" * 64
ACCOUNT = StoredAccount(key="ada wiki", owner="ada", plugin="wiki", id="1", connected=1, sealed="sealed")

BANK = """
    import contextlib, sqlite3

    def connect(folder):
        return contextlib.closing(sqlite3.connect(folder / "bank.db", timeout=30))

    @plugin.lifespan
    def start(setup: Setup):
        with connect(setup.data_dir) as db:
            db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS entries (amount)")
            yield

    @plugin.tool
    def transfer(ctx: Context) -> str:
        with connect(ctx.data_dir) as db, db:
            db.executemany("INSERT INTO entries VALUES (?)", [(5,), (-5,)])
        return "done"

    @plugin.tool
    def balance(ctx: Context) -> str:
        with connect(ctx.data_dir) as db:
            return str(db.execute("SELECT sum(amount) FROM entries").fetchone()[0])

    @plugin.tool
    def broken() -> str:
        raise ValueError("the cause")
"""


def in_store(server, work):
    async def run():
        async with await open_store(load_config(server.config_file), serving=False) as store:
            return await work(store)

    return asyncio.run(run())


def incidents_of(server):
    return in_store(server, lambda store: Incidents(store).recent(10)).incidents


async def have_incident(store):
    (incidents := Incidents(store)).keep(b'{"incident": "0123456789abcdef"}')
    await incidents.save()


def audited(server, action, *, add=False):
    async def run():
        async with open_trail(load_config(server.config_file)) as trail:
            if add:
                trail.record(action, HOST)
            return (await trail.page(AuditFilter(action=action))).records

    return asyncio.run(run())


def write(path, text="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("on_redis", ["old", "new"])
def test_a_new_machine_serves_as_the_old_one_did_whichever_store_each_has(tmp_path, on_redis):
    with RedisServer(tmp_path / "redis") as redis:
        old, new = (
            Server(tmp_path / name, {"bank": BANK}, {"store": {"url": redis.url}} if name == on_redis else {})
            for name in ("old", "new")
        )
        with old:
            token = old.cli_json("tokens", "create", "agent")["token"]
            old.cli("plugins", "pin")
            old.client().call("broken")
            incidents = until(lambda: incidents_of(old))
            write(old.state / "accounts.key", KEY)
            in_store(old, lambda store: store.records(StoredAccount).put(ACCOUNT))
            events = audited(old, "test.happened", add=True)
            with steady_calls(old, "transfer"):
                old.cli("backup", file := tmp_path / "backup.tar.gz")
            refused = old.cli("restore", file, "--force", check=False)
            assert refused.returncode == 1 and "a service is running" in refused.stderr
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        in_store(new, have_incident)
        new.cli("restore", file)
        assert (new.state / "accounts.key").read_text() == KEY
        assert (new.folder / "mcphost.pins.json").read_text() == (old.folder / "mcphost.pins.json").read_text()
        assert incidents_of(new)[1:] == incidents
        assert in_store(new, lambda store: store.records(StoredAccount).list()) == [ACCOUNT]
        assert audited(new, "test.happened") == events and len(audited(new, "backup.restored")) == 1
        with new:
            assert new.client(token=token).text("balance") == "0"


def test_a_plugin_is_rebuilt_without_its_local_sources_and_with_its_libraries_versions(tmp_path):
    index, sources = tmp_path / "index", tmp_path / "sources"
    old, new = (Server(tmp_path / name, env={"UV_INDEX": index.as_uri()}) for name in ("old", "new"))
    publish(index, write_wheel(sources, "acme-lib", "1", "WORD = 'one'"))
    extras = {"acme_local-1.data/scripts/greet": "#!python\nprint('hi')", "acme_local-1.data/data/share/note": "note"}
    local = write_wheel(sources, "acme-local", "1", "WORD = 'local'", files=extras)
    source = """
        import acme_lib, acme_local, subprocess, sys

        @plugin.tool
        def words() -> str:
            greeting = subprocess.check_output([f"{sys.prefix}/bin/greet"], text=True).strip()
            return " ".join([acme_lib.WORD, acme_local.WORD, greeting, open(f"{sys.prefix}/share/note").read()])
    """
    needs = ["acme-lib", f"acme-local @ {local.as_uri()}"]
    wheel = write_wheel(sources, "acme-demo", "1", source, plugins=["demo"], requires=needs)
    old.cli("plugins", "install", wheel)
    write(old.state / "data" / "demo" / "notes")
    old.cli("backup", file := tmp_path / "backup")
    with tarfile.open(file) as archive:
        assert len([name for name in archive.getnames() if name.endswith(".whl")]) == 2
    publish(index, write_wheel(sources, "acme-lib", "2", "WORD = 'two'"))
    for folder in (sources, old.state):
        shutil.rmtree(folder)
    new.cli("restore", file)
    with new:
        assert new.client().text("words") == "one local hi note"
    assert json.loads((new.state / "environments" / "installed.json").read_text())[0]["source"] == str(wheel)

    other = Server(tmp_path / "other", env={"UV_DEFAULT_INDEX": (tmp_path / "empty").as_uri()})
    refused = other.cli("restore", file, check=False)
    assert refused.returncode == 1 and "nothing has changed, and --without acme-demo" in refused.stderr
    assert not (other.state / "data").exists() and not list((other.state / "environments").iterdir())
    other.cli("restore", file, "--without", "demo")
    assert (other.state / "data" / "demo" / "notes").exists()


def test_existing_state_is_replaced_only_by_force_and_then_kept_aside(idle, tmp_path):
    notes, outside = idle.state / "data" / "a" / "notes", write(tmp_path / "outside" / "today", "untouched")
    write(notes / "today", "saved")
    token = idle.cli_json("tokens", "create", "agent")
    in_store(idle, lambda store: asyncio.gather(store.sealing_key(), store.records(StoredAccount).put(ACCOUNT)))
    idle.cli("backup", file := tmp_path / "backup")
    in_store(idle, lambda store: asyncio.gather(store.revoke_credential(token["id"]), disconnect(store, "ada")))
    shutil.rmtree(notes)
    notes.symlink_to(outside.parent)
    refused = idle.cli("restore", file, check=False)
    assert refused.returncode == 1 and "(tokens or clients, plugins' data); --force" in refused.stderr
    idle.cli("restore", file, "--force")
    assert ((notes / "today").read_text(), outside.read_text()) == ("saved", "untouched")
    assert [each.is_symlink() for each in idle.state.glob("replaced/*/data/a/notes")] == [True]
    assert in_store(idle, lambda store: store.credentials())[0].revoked
    assert not in_store(idle, lambda store: store.records(StoredAccount).list())


def test_a_later_backup_brings_the_accounts_up_to_date_on_a_machine_where_an_earlier_one_was_tried(idle, tmp_path):
    def connect(*accounts):
        in_store(idle, lambda store: store.records(StoredAccount).write({each.key: each for each in accounts}))

    ada, bob, eve = (replace(ACCOUNT, key=f"{name} wiki", owner=name, expires=2**32) for name in ("ada", "bob", "eve"))
    new, file = Server(tmp_path / "new"), tmp_path / "backup"
    idle.cli("tokens", "create", "agent")
    in_store(idle, lambda store: store.sealing_key())
    write(idle.state / "accounts.key", KEY)
    write(new.state / "accounts.key", "made by a host that ran here")
    connect(ada, eve)
    idle.cli("backup", file)
    new.cli("restore", file)
    connect(refreshed := replace(ada, sealed="refreshed", expires=2**33), bob)
    in_store(idle, lambda store: disconnect(store, "eve"))
    idle.cli("backup", file)
    new.cli("restore", file, "--force")
    assert in_store(new, lambda store: store.records(StoredAccount).list()) == [refreshed, bob]
    assert (new.state / "accounts.key").read_text() == KEY
    assert [each.read_text() for each in new.state.glob("replaced/*/accounts.key")] == ["made by a host that ran here"]


def test_a_key_that_the_operator_has_given_stays_out_of_the_backup(tmp_path):
    old = Server(tmp_path / "old", {}, {"server": {"accounts_key": {"file": "key"}}})
    for file in (old.folder / "key", old.state / "accounts.key"):
        write(file, KEY)
    in_store(old, lambda store: store.records(StoredAccount).put(ACCOUNT))
    old.cli("backup", file := tmp_path / "backup")
    assert KEY.encode() not in gzip.decompress(file.read_bytes())
    assert "only if server.accounts_key is what it was" in Server(tmp_path / "new").cli("restore", file).stderr


def test_a_backup_that_is_older_than_a_kind_of_record_is_restored(idle, tmp_path):
    idle.cli("tokens", "create", "agent")
    idle.cli("backup", file := tmp_path / "backup")
    with tarfile.open(file) as whole, tarfile.open(older := tmp_path / "older", "w:gz") as without_records:
        for member in whole.getmembers():
            if not member.name.startswith("records/"):
                without_records.addfile(member, whole.extractfile(member))
    assert "credentials: 1," in Server(tmp_path / "new").cli("restore", older).stdout


KILLED_AT = """
import os, signal, sys
from mcphost.cli import main
from mcphost.manage.backup.restoring import Restorer
setattr(Restorer, sys.argv.pop(1), lambda *_: os.kill(os.getpid(), signal.SIGKILL))
main()
"""


@pytest.mark.parametrize(("step", "has_begun"), [("_put_in_place", False), ("_replace_data", True)])
def test_a_killed_restore_is_never_served_and_is_completed_by_repeating_it(idle, tmp_path, step, has_begun):
    write(idle.state / "data" / "a" / "notes", "saved")
    idle.cli("tokens", "create", "agent")
    idle.cli("backup", file := tmp_path / "backup")
    new = Server(tmp_path / "new")
    assert subprocess.run([sys.executable, "-c", KILLED_AT, step, "restore", file], env=new.env).returncode == -9
    assert bool(in_store(new, lambda store: store.credentials())) == has_begun
    for command in (["serve"], ["backup", file]) if has_begun else ():
        assert "has not finished" in new.cli(*command, check=False, timeout=WAIT_SECONDS).stderr
    new.cli("restore", file)
    assert (new.state / "data" / "a" / "notes").read_text() == "saved"
    assert not list((new.state / "tmp").iterdir()) and not (new.state / "unfinished-restore").exists()


def test_a_killed_or_failed_backup_leaves_the_earlier_one(idle, tmp_path):
    file = write(tmp_path / "backups" / "daily", "earlier")
    assert "there is no state folder" in idle.cli("backup", file, check=False).stderr
    (data := idle.state / "data" / "a").mkdir(parents=True)
    with contextlib.ExitStack() as locked:
        for name in "abcdefgh":  # Each keeps the backup waiting.
            holder = locked.enter_context(contextlib.closing(sqlite3.connect(data / name)))
            holder.executescript("CREATE TABLE t (a); BEGIN EXCLUSIVE")
        with subprocess.Popen([*MCPHOST, "backup", file], env=idle.env, start_new_session=True) as backup:
            until(lambda: list(idle.state.glob("tmp/backup-*")))
            os.killpg(backup.pid, 9)
    assert [each.read_text() for each in file.parent.iterdir()] == ["earlier"]


def test_an_omission_is_told_by_the_backup_and_again_by_the_restore(idle, tmp_path):
    os.truncate(write(idle.state / "data" / "a" / "holes\x1b"), 2**40)
    done = idle.cli("backup", file := tmp_path / "backup", check=False)
    assert done.returncode == 3 and "it is a sparse file" in done.stderr
    with file.open("rb") as piped:
        told = Server(tmp_path / "new").cli("restore", "-", stdin=piped).stderr
    assert "it is a sparse file" in told and "\x1b" not in told + done.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_keeps_the_file_and_the_pins_and_the_state_keeps_its_owner(idle, tmp_path):
    tmp_path.chmod(0o700)
    write(idle.state / "data" / "a" / "notes")
    (idle.folder / "mcphost.pins.json").write_bytes(encode_pins({}))
    idle.cli("backup", file := tmp_path / "backup")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        new = Server(folder)
        new.state.mkdir()
        os.chown(new.state, NOBODY, NOBODY)
        new.cli("restore", file)
        new.cli("backup", file)
        assert {each.stat().st_uid for each in (file, new.folder / "mcphost.pins.json")} == {0}
        assert {each.stat().st_uid for each in new.state.rglob("*")} == {NOBODY}
        assert (new.state / "data" / "a" / "notes").exists()
