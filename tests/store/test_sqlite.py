"""What is particular to SQLite: its files, its locks, and what it does not wait for."""

import asyncio
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from mcphost.store import StoreError
from mcphost.store.sqlite import state_file
from mcphost.store.sqlite import store as sqlite_store
from mcphost.store.sqlite.database import Database
from tests.store.samples import query, secret, session, token, until

pytestmark = pytest.mark.anyio


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("BEGIN EXCLUSIVE")
        yield


async def test_the_folder_and_all_its_files_are_private(opened, tmp_path):
    (tmp_path / "state").mkdir(mode=0o755)
    await (await opened()).add_credential(*token("a"))
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o700
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in (tmp_path / "state").rglob("*")}
    assert modes == {(False, 0o600), (True, 0o700)}


async def test_a_second_host_is_pointed_to_redis_and_a_command_is_let_in(opened):
    first = await opened()
    with pytest.raises(StoreError, match=r"another host.*\[store\] url.*docs/scaling.md"):
        await opened()
    await (await opened(serving=False)).add_credential(*token("a"))
    await first.close()
    assert await (await opened()).find_secret("a")


async def test_a_newer_format_is_refused(opened, tmp_path):
    await (await opened()).close()
    query(tmp_path / "state/state.db", "PRAGMA user_version = 99")
    for _ in range(2):  # the first refusal must release the host's lock
        with pytest.raises(StoreError, match=r"format 99.*upgrade mcphost"):
            await opened()


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda path: query(path, "CREATE TABLE theirs (a)"), "another program's database"),
        (lambda path: path.write_text("not a database\n" * 100), "not a database"),
    ],
)
async def test_a_foreign_file_is_refused_and_left_alone(opened, tmp_path, make, message):
    path = tmp_path / "state/state.db"
    path.parent.mkdir()
    make(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        await opened()
    assert path.read_bytes() == before


async def test_a_file_in_place_of_the_folder_is_named(opened, tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(StoreError, match="state: it is not a folder"):
        await opened()


async def test_a_migration_runs_once_and_whole_or_not_at_all(opened, tmp_path):
    async def migrate(script):
        layout = replace(state_file.LAYOUT, migrations=[*state_file.LAYOUT.migrations, script])
        await (await Database.open(tmp_path / "state", layout)).close()

    await (await opened()).add_credential(*token("a"))
    with pytest.raises(StoreError, match="syntax"):
        await migrate("DELETE FROM secrets; nonsense")
    for _ in range(2):
        await migrate("ALTER TABLE secrets ADD COLUMN note DEFAULT 'new'")
    assert query(tmp_path / "state/state.db", "SELECT digest, note FROM secrets") == [("a", "new")]


async def test_reads_and_sessions_go_on_while_a_write_waits_for_a_lock(opened, tmp_path):
    store = await opened()
    await store.add_credential(*token("a"))
    with locked(tmp_path / "state/state.db"), locked(tmp_path / "state/sessions.db"):
        write = asyncio.create_task(store.revoke_credential("a"))
        for name in "123":
            await store.add_session(session(name), 60, 10)
        assert await store.find_secret("a")
        assert await store.revocation_mark()
        assert not write.done()
    await write
    await store.close()
    assert query(tmp_path / "state/sessions.db", "SELECT count(*) FROM sessions") == [(3,)]


async def test_the_calls_of_every_request_never_suspend(opened):
    store = await opened()
    await store.add_session(session("s"), 60, 10)
    for call in store.admit([("a", 1)]), store.session("s"), store.touch_session("s", 9), store.publish({}):
        with pytest.raises(StopIteration):
            call.send(None)


async def test_touches_are_saved_and_the_expired_cleared_with_no_call_to_prompt_it(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_store, "FLUSH_SECONDS", 0.01)
    store = await opened()
    await store.add_credential(*token("app", kind="client"))
    for digest in "expired", "removed":
        await store.add_access_token(secret(digest, "app", "access_token", expires=time.time() + 0.5), 5)
        await store.add_session(session(digest), 1, 10)
    await store.remove_secret("removed")
    await store.add_session(session("touched"), 1, 10)
    await store.touch_session("touched", 60)

    def rows():
        kept = query(tmp_path / "state/state.db", "SELECT digest FROM secrets UNION SELECT subject FROM revocations")
        return kept + query(tmp_path / "state/sessions.db", "SELECT id, expires > strftime('%s') + 9 FROM sessions")

    await until(lambda: asyncio.to_thread(rows), [("app",), ("touched", 1)].__eq__)


@pytest.mark.parametrize(
    "work, arguments",
    [
        (state_file.find_secret, ["t500"]),
        (state_file.has_credentials, []),
        (state_file.revoke_credential, ["t500"]),
        (state_file.rotate_secret, [secret("new", "t500"), 0]),
        (state_file.add_access_token, [secret("new", "t500", "access_token"), 5]),
        (state_file.drop_expired, []),
    ],
)
def test_no_routine_query_walks_a_table(work, arguments):
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(";".join(state_file.LAYOUT.migrations))
        for number in range(1000):
            state_file.add_credential(db, *token(f"t{number}", expires=2.0))
        steps = []
        db.set_progress_handler(lambda: steps.append(1), 1)
        work(db, *arguments)
    assert len(steps) < 1000


def test_redis_is_not_imported_without_a_url():
    code = "import sys, mcphost.store; sys.exit('redis' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
