"""A plugin fills the disk, and keeps taking whatever is freed."""

import os
import shutil
import signal
import subprocess

import pytest

from mcphost.store.records import Revocation
from mcphost.store.sqlite.pending_revocations import PendingRevocations
from tests.store.samples import query
from tests.support.credentials import OAUTH, eventually, new_key, status_with
from tests.support.server import Server

GREEDY = """
import contextlib, os, threading, time, uuid

def take_all():
    with contextlib.suppress(OSError), open(os.path.expanduser("~/filler"), "ab", buffering=0) as filler:
        for size in 2**16, 512:
            with contextlib.suppress(OSError):
                while True:
                    filler.write(bytes(size))
    with contextlib.suppress(OSError):
        while True:
            open(os.path.expanduser(f"~/{uuid.uuid4().hex[:8]}"), "w").close()

def keep_taking():
    while True:
        take_all()
        time.sleep(0.005)

@plugin.tool
def fill() -> str:
    take_all()
    threading.Thread(target=keep_taking, daemon=True).start()
    return "full"
"""


@pytest.fixture(params=["tmpfs", "ext4"])
def small_disk(request, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    source = ["-t", "tmpfs", "-o", "size=8m,nr_inodes=400", "small"]
    if os.geteuid() != 0 or not shutil.which("mkfs.ext4"):
        pytest.skip("mounting a small disk needs root and mkfs.ext4")
    if request.param == "ext4":
        source = ["-o", "loop", tmp_path / "image"]
        subprocess.run(["mkfs.ext4", "-q", "-b", "4096", "-N", "400", source[-1], "16m"], check=True)
    if subprocess.run(["mount", *source, disk]).returncode:
        pytest.skip(f"this machine cannot mount {request.param}")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_revoking_works_and_lasts_and_the_host_starts(small_disk, tmp_path):
    state = small_disk / "state"
    server = Server(tmp_path / "host", {"greedy": GREEDY}, {"server": {"state_dir": str(state)}, **OAUTH})
    with server:
        first, second, kept = (new_key(server, "token", name=name) for name in ("first", "second", "kept"))
        client = new_key(server, "client")
        access_token = client.access_token()
        assert {status_with(server, each) for each in (first.secret, access_token)} == {200}
        assert server.client().text("fill") == "full"
        server.cli("tokens", "revoke", first.id)
        assert client.post("/oauth/revoke", token=access_token).status_code == 200
        eventually(lambda: {status_with(server, each) for each in (first.secret, access_token)} == {401})
        server.stop(signal.SIGKILL)

        server.start()
        assert server.client().text("fill") == "full"
        server.stop()
        second.revoke()

        server.start()
        assert server.client().text("fill") == "full"
        assert [status_with(server, key.secret) for key in (first, second, kept)] == [401, 401, 200]
        assert "ready" in server.cli("status").stdout

    shutil.rmtree(state / "data")
    kept.revoke()
    assert PendingRevocations(state).read() == []
    assert query(state / "state.db", "SELECT id FROM credentials WHERE live_until > 0") == [(client.id,)]
    assert query(state / "state.db", "SELECT kind FROM secrets") == [("client_secret",)]


def test_a_torn_line_spoils_no_other_and_a_late_revocation_is_not_cleared(tmp_path):
    first, second = (Revocation(kind="credential", subject=name, at=1) for name in "ab")
    (tmp_path / "pending-revocations").write_bytes(b'{"kind":\n{"kind":"cred')
    pending = PendingRevocations(tmp_path)
    pending.set_aside()
    pending.add(first)
    pending.add(second)
    pending.clear([first])
    assert pending.read() == [first, second]
    pending.clear([first, second])
    assert pending.read() == []
