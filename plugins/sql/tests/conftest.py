import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def program():
    """Finds a program, without which a test skips, or fails in CI."""
    return lambda name: shutil.which(name) or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")


@pytest.fixture(scope="module")
def postgres_port(program):
    """A real PostgreSQL on loopback, whose superuser is `admin`."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or program("initdb")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="postgres-", dir="/tmp") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "--pgdata", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True)

        run("initdb", "--username=admin", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        with socket.create_server(("127.0.0.1", 0)) as probe:  # Only now, so that nobody has long to take the port.
            port = probe.getsockname()[1]
        run("pg_ctl", "start", "--log=log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield port
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
