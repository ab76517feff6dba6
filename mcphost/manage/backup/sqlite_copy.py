"""A consistent copy of a plugin's SQLite file, which the plugin may be writing.

SQLite opens a database and its journals by path, and a plugin can make those lead anywhere or block for ever. So the
copy is made by a child process that reaches only the plugin's folder, and that dies if it gets stuck.
"""

import os
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from mcphost.hosting.process.sandbox_plan import landlock_version

MAGIC = b"SQLite format 3\0"
SIDE_FILES = ("-wal", "-journal", "-shm")
LOCK_WAIT_SECONDS = 5
STUCK_SECONDS = 20
_PAGES_PER_STEP = 1024


def copy_database(source: Path, data_dir: Path, target: Path) -> bool:
    """Returns False if the file stays locked, is damaged or is swapped, or if the disk is full."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    status = 1
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(STUCK_SECONDS)
        _confine_to(data_dir, target.parent)
        _copy(source, target)
        status = 0
    finally:
        os._exit(status)


def _confine_to(*folders: Path) -> None:
    """Without Landlock, plugins are not confined either, and gain nothing by misleading this process."""
    if landlock_version():
        from landlockpy import AccessFS, Ruleset

        access = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.READ_DIR
        with Ruleset() as rules:
            for folder in folders:
                rules.allow_path(folder, access | AccessFS.MAKE_REG | AccessFS.REMOVE_FILE)
            rules.restrict()


def _copy(source: Path, target: Path) -> None:
    with (
        closing(sqlite3.connect(f"{source.as_uri()}?mode=rw", timeout=0, isolation_level=None, uri=True)) as database,
        closing(sqlite3.connect(target)) as copy,
    ):
        copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        _begin_reading(database)  # Otherwise each write of the plugin's would start the copy again.
        database.backup(copy, pages=_PAGES_PER_STEP, progress=lambda *_: signal.alarm(STUCK_SECONDS))


def _begin_reading(database: sqlite3.Connection) -> None:
    """SQLite's own waiting tries too seldom to get between the commits of a busy writer."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    database.execute("BEGIN")
    while True:
        try:
            database.execute("PRAGMA schema_version").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.0005)
