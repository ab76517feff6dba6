"""What a backup takes from a folder that its plugin is changing."""

import io
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from mcphost.hosting.process.sandbox_plan import landlock_version
from mcphost.manage.backup import data_folders, sqlite_copy
from mcphost.manage.backup.archive import MAX_DEPTH, ArchiveWriter, unpack

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")

WRITER = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None)
db.executescript(f'''{sys.argv[2]}; PRAGMA synchronous = OFF; CREATE TABLE t (amount, padding);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 6000)
    INSERT INTO t SELECT 0, zeroblob(900) FROM n''')
print(flush=True)
while sys.argv[3] == "busy":
    db.executescript('''BEGIN IMMEDIATE; UPDATE t SET amount = amount + 1 WHERE rowid = 1;
        UPDATE t SET amount = amount - 1 WHERE rowid = 6000; COMMIT''')
sys.stdin.read()
"""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "data" / "a").mkdir(parents=True)
    return folder


@pytest.fixture
def copied(tmp_path_factory, folder):
    """Backs the folder up and unpacks it. Gives the copy and the omissions."""

    def copy():
        archive = ArchiveWriter(output := io.BytesIO())
        data_folders.add_data_folders(archive, folder.parent, tmp_path_factory.mktemp("scratch"))
        archive.finish()
        target = tmp_path_factory.mktemp("copy")
        return target / "data" / "a", unpack(io.BytesIO(output.getvalue()), target)

    return copy


def names_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def test_files_keep_their_names_modes_times_and_links(folder, copied):
    large = os.urandom(data_folders.SMALL_FILE_BYTES + 1)
    files = {"large": large, "empty": b"", "é\n" + "x" * 200: b"odd", os.fsdecode(b"\xff"): b"raw", "x-wal": b"own"}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    (folder / "large").chmod(0o4750)
    os.utime(folder / "large", (1000, 1000))
    (folder / "twin").hardlink_to(folder / "large")
    copy, omissions = copied()
    assert {path.name: path.read_bytes() for path in copy.iterdir()} == files | {"twin": large} and not omissions
    status = (copy / "large").stat()
    assert (status.st_mode & 0o7777, status.st_mtime, status.st_nlink) == (0o750, 1000, 2)


def test_caches_are_left_out(folder, copied):
    for name in (".cache/uv", ".npm/_npx", "code/__pycache__", "tagged", "notes/.cache", "untagged"):
        (folder / name).mkdir(parents=True)
    (folder / "tagged" / "CACHEDIR.TAG").write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
    os.mkfifo(folder / "untagged" / "CACHEDIR.TAG")
    assert names_in(copied()[0]) == {"code", "notes", "notes/.cache", "untagged"}


def test_links_are_kept_as_links_and_special_files_are_not_opened(folder, copied, tmp_path):
    (folder / "up").symlink_to(tmp_path)
    (folder.parent / "b").symlink_to(tmp_path)
    os.mkfifo(folder / "fifo")
    copy, omissions = copied()
    assert [(path.name, path.readlink()) for path in copy.iterdir()] == [("up", tmp_path)]
    assert omissions == ["data/b: it is a link, which is not followed"]


def test_a_folder_that_is_too_deep_costs_only_itself(folder, copied):
    folder.joinpath(*"d" * (MAX_DEPTH + 5)).mkdir(parents=True)
    (folder / "notes").touch()
    copy, [omission] = copied()
    assert (copy / "notes").exists() and omission.endswith("its path is too long")


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to(path.parents[2] / "secret")])
def test_a_file_that_is_swapped_after_it_was_listed_is_not_followed(folder, copied, tmp_path, monkeypatch, make):
    (tmp_path / "secret").write_text("secret")
    (file := folder / "file").touch()
    real = data_folders._open

    def swap_and_open(parent, entry):
        if entry == "file":
            file.unlink()
            make(file)
        return real(parent, entry)

    monkeypatch.setattr(data_folders, "_open", swap_and_open)
    assert names_in(copied()[0]) == set()


@pytest.mark.skipif(not landlock_version(), reason="needs Landlock")
def test_a_database_that_is_swapped_for_a_link_is_not_followed(folder, copied, tmp_path, monkeypatch):
    for path, table in ((folder / "own.db", "own"), (tmp_path / "secret.db", "secret")):
        with closing(sqlite3.connect(path)) as db:
            db.execute(f"CREATE TABLE {table} (a)")

    def swap_and_copy(source, *others):
        source.unlink()
        source.symlink_to(tmp_path / "secret.db")
        return sqlite_copy.copy_database(source, *others)

    monkeypatch.setattr(data_folders, "copy_database", swap_and_copy)
    assert b"CREATE TABLE own" in (copied()[0] / "own.db").read_bytes()


def test_a_journal_that_is_a_fifo_or_a_damaged_database_stops_nothing(folder, copied, monkeypatch):
    monkeypatch.setattr(sqlite_copy, "STUCK_SECONDS", 1)
    with closing(sqlite3.connect(folder / "stuck.db")) as db:
        db.execute("CREATE TABLE t (a)")
    os.mkfifo(folder / "stuck.db-journal")
    (folder / "damaged.db").write_bytes(damaged := sqlite_copy.MAGIC + b"x" * 5000)
    copy, _ = copied()
    assert names_in(copy) == {"stuck.db", "damaged.db"} and (copy / "damaged.db").read_bytes() == damaged


@pytest.mark.parametrize(
    ("pragmas", "pace"),
    [
        ("PRAGMA journal_mode = WAL", "busy"),
        ("PRAGMA journal_mode = DELETE", "busy"),
        ("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0", "idle"),
    ],
)
def test_a_database_is_consistent_while_its_plugin_writes_or_locks_it(folder, copied, monkeypatch, pragmas, pace):
    monkeypatch.setattr(sqlite_copy, "LOCK_WAIT_SECONDS", 0 if pace == "idle" else 60)
    monkeypatch.setattr(sqlite_copy, "STUCK_SECONDS", 90)
    command = [sys.executable, "-c", WRITER, folder / "no-extension", pragmas, pace]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            copies = [copied() for _ in range(3)]
            assert writer.poll() is None
        finally:
            writer.kill()
    for copy, omissions in copies:
        with closing(sqlite3.connect(copy / "no-extension")) as db:
            checked = db.execute("SELECT count(*), sum(amount), (SELECT * FROM pragma_integrity_check) FROM t")
            assert (checked.fetchone(), omissions) == ((6000, 0, "ok"), [])
