"""A file that is damaged, or made to mislead, is refused and writes nothing outside its folder."""

import gzip
import io
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.manage.backup.restoring import Backup
from mcphost.store import StoreError
from tests.support.server import Server


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("host"))
    (server.state / "data" / "a").mkdir(parents=True)
    (server.state / "data" / "a" / "notes").write_text("notes")
    server.cli("tokens", "create", "agent")
    server.cli("backup", file := server.folder / "backup")
    return file.read_bytes()


def member(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    for field, value in {"size": len(content), **fields}.items():
        setattr(info, field, value)
    return info.tobuf() + content.ljust(-(-len(content) // 512) * 512, b"\0")


def link(name, target, kind=tarfile.SYMTYPE):
    return member(name, type=kind, linkname=target)


def rewritten(good, added=b"", replaced=None):
    """A replacement of None drops the member."""
    pieces = []
    with tarfile.open(fileobj=io.BytesIO(good)) as archive:
        for each in archive:
            content = (replaced or {}).get(each.name, archive.extractfile(each).read() if each.isreg() else b"")
            pieces += [] if content is None else [member(each.name, content, type=each.type)]
    return gzip.compress(b"".join([*pieces, added, bytes(1024)]), 1)


MISLEADING = {
    "parent": (member("../escaped"), "outside the backup's folders"),
    "dots": (member("data/a/../../../escaped"), "outside the backup's folders"),
    "absolute": (member("/escaped"), "outside the backup's folders"),
    "through a link": (link("data/a/up", "../../..") + member("data/a/up/escaped"), "outside the backup's folders"),
    "over a link": (link("data/a/up", "../../../escaped") + member("data/a/up"), "there twice"),
    "data folder": (link("data/b", "../.."), "a link or a special file"),
    "own file": (link("pins.json", "../escaped"), "a link or a special file"),
    "hard link": (link("data/a/store", "store.json", tarfile.LNKTYPE), "a link or a special file"),
    "hard link by dots": (link("data/a/b", "data/a/../../store.json", tarfile.LNKTYPE), "outside the backup's folders"),
    "fifo": (member("data/a/fifo", type=tarfile.FIFOTYPE), "a link or a special file"),
    "huge file": (member("data/a/huge", size=2**60), "no room"),
    "huge header": (member("header", bytes(2**22), type=tarfile.XHDTYPE), "a header is too long"),
    "no plugin's name": (member("data/.a", type=tarfile.DIRTYPE), "no plugin's folder"),
    "audit block": (member("audit/x", b"x"), "audit trail is damaged"),
    "pins": (member("pins.json", b"[]"), "is damaged"),
}


@pytest.mark.parametrize("case", MISLEADING)
def test_a_misleading_member_is_refused(good, tmp_path, case):
    added, cause = MISLEADING[case]
    (folder := tmp_path / "unpacked").mkdir()
    with pytest.raises(StoreError, match=cause):
        Backup.read(io.BytesIO(rewritten(good, added)), folder)
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("backup.json", b'{"format": "mcphost-backup", "version": 2}', "reads up to 1; upgrade mcphost"),
        ("backup.json", None, "not a file from `mcphost backup`"),
        ("end.json", None, "incomplete"),
        ("store.json", b"{", "damaged"),
        ("records/account.json", b"[{}]", "damaged"),
        ("plugins.json", b'[{"versions": {"--index-url": "x"}}]', "damaged.*versions"),
    ],
)
def test_a_bad_part_is_named(good, tmp_path, name, content, cause):
    with pytest.raises(StoreError, match=cause):
        Backup.read(io.BytesIO(rewritten(good, replaced={name: content})), tmp_path)


@settings(max_examples=60)
@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_a_changed_byte_or_a_cut_never_gives_other_contents(good, tmp_path_factory, place, flip):
    at = int(place * len(good))
    damaged = good[:at] + (bytes([good[at] ^ flip]) + good[at + 1 :] if flip else b"")
    try:
        Backup.read(io.BytesIO(damaged), tmp_path_factory.mktemp("unpacked"))
    except StoreError:
        return
    assert gzip.decompress(damaged) == gzip.decompress(good)


def test_the_command_says_why_in_one_line(idle, tmp_path):
    (file := tmp_path / "export.json").write_text('{"format": "mcphost-store"}')
    done = idle.cli("restore", file, check=False)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "not a file from `mcphost backup`" in done.stderr
