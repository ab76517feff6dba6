import codecs
import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcphost_files.globs import Glob
from mcphost_files.roots import Roots

from mcphost import ToolError
from mcphost.testing import PluginClient, PluginFailed

SECRET = "outside-secret"
POEM = "café\nsecond €\n"
SAVED = {
    "plain": POEM.encode(),
    "crlf": POEM.replace("\n", "\r\n").encode(),
    "bom": POEM.encode("utf-8-sig"),
    "utf16": POEM.replace("\n", "\r\n").encode("utf-16"),
    "utf16be": codecs.BOM_UTF16_BE + POEM.encode("utf-16-be"),
    "utf32": POEM.encode("utf-32"),
}
UNMARKED = {"cp1252": POEM, "iso-8859-2": "Łódź\n", "shift_jis": "日本語の表\n", "utf-16-le": "plain\n"}
NAMES = {  # as listed, and as on disk
    "caf\\xe9/\\xff": b"caf\xe9/\xff",
    "caf\\x5cxe9/\\x2d": b"caf\\xe9/\\x2d",
    "e\u0301te\u0301/the\u0301": "e\u0301te\u0301/the\u0301".encode(),
    "twins/é": "twins/é".encode(),
    "twins/e\u0301": "twins/e\u0301".encode(),
}
LONG = "".join(f"line {number}\n" for number in range(1500)) + "é" * 120_000 + "needle\nend"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    base = tmp_path_factory.mktemp("files").resolve()
    contents = {
        "root-sibling/secret.txt": SECRET.encode(),
        "second/notes.md": b"needle in the second root\n",
        "root/src/a.py": b"import os\nNeedle = 1\n",
        "root/src/deep/b.py": b"needle(1)\n",
        "root/src/c.md": b"",
        "root/src/.hidden/d.py": b"needle\n",
        "root/long.txt": LONG.encode(),
        "root/odd/image.png": b"\x89PNG\0needle",
        "root/odd/" + "a" * 200: b"a" * 40_000 + b"!",
        "root/odd/" + os.fsdecode(b"caf\xe9"): b"",
        "root/crashed.log": b"\0" * 9000 + b"started\nfailed\0\0\nlone\rreturn\nlast",
        **{f"root/unmarked/{encoding}": text.encode(encoding) for encoding, text in UNMARKED.items()},
        **{f"root/names/{os.fsdecode(name)}": listed.encode() for listed, name in NAMES.items()},
        **{f"root/saved/{name}": data for name, data in SAVED.items()},
    }
    for name, data in contents.items():
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).write_bytes(data)
    links = {"out": "../root-sibling", "out.txt": base / "root-sibling/secret.txt", "in": "src", "loop": "loop"}
    for name, target in links.items():
        (base / "root" / name).symlink_to(target)
    os.mkfifo(base / "root/odd/pipe")
    return base


@pytest.fixture(scope="module")
def files(base):
    with PluginClient("files", {"roots": [str(base / "root"), str(base / "second")], "max_seconds": 50}) as client:
        yield client


def found(files, **arguments):
    return [(match["path"], match["line"]) for match in files.call("search_files", arguments).structured["matches"]]


def test_a_folder_is_listed_in_pages(files):
    first = files.call("list_directory", {"path": "src", "limit": 3}).structured
    rest = files.call("list_directory", {"path": "src", "offset": 3}).structured
    assert first["truncated"] and not rest["truncated"]
    assert [(entry["path"], entry["kind"], entry["size"]) for entry in first["entries"] + rest["entries"]] == [
        ("src/.hidden", "folder", None),
        ("src/a.py", "file", 21),
        ("src/c.md", "file", 0),
        ("src/deep", "folder", None),
    ]


def test_odd_entries_are_listed(files):
    kinds = {e["path"]: e["kind"] for e in files.call("list_directory", {"path": "odd"}).structured["entries"]}
    assert (kinds["odd/pipe"], kinds["odd/caf\\xe9"]) == ("other", "file")


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(files, name):
    assert files.call("read_file", {"path": f"saved/{name}"}).structured["text"] == POEM
    assert found(files, pattern="^café$|€$", path=f"saved/{name}") == [(f"saved/{name}", 1), (f"saved/{name}", 2)]


@pytest.mark.parametrize("encoding", UNMARKED)
def test_an_encoding_is_given_and_never_guessed(files, encoding):
    path, text = f"unmarked/{encoding}", UNMARKED[encoding]
    read = files.call("read_file", {"path": path, "encoding": encoding}).structured
    assert (read["text"], read["notes"]) == (text, [])
    assert found(files, path=path, pattern=text[:4], encoding=encoding) == [(path, 1)]
    read = files.call("read_file", {"path": path}).structured
    assert read["text"] == text.encode(encoding).decode(errors="replace")
    searched = files.call("search_files", {"path": path, "pattern": text[:4]}).structured
    [note] = read["notes"]
    assert "encoding" in note and f"{path}:1" in note and searched["notes"] == [note]


def test_the_encoding_setting_yields_to_a_mark_and_to_the_argument(start_plugin, base):
    files = start_plugin("files", {"roots": [str(base / "root")], "encoding": "iso-8859-2"})
    assert files.call("read_file", {"path": "unmarked/iso-8859-2"}).structured["text"] == "Łódź\n"
    assert files.call("read_file", {"path": "saved/bom"}).structured["text"] == POEM
    assert files.call("read_file", {"path": "saved/plain", "encoding": "utf-8"}).structured["text"] == POEM


def test_a_log_with_nuls_is_searched_and_a_binary_file_is_named(files):
    assert found(files, pattern="started|failed|return|last", glob="*.log") == [
        ("crashed.log", n) for n in (1, 2, 3, 4)
    ]
    result = files.call("search_files", {"pattern": "needle", "glob": "*.png"}).structured
    assert result["matches"] == [] and "binary" in result["notes"][0] and "odd/image.png" in result["notes"][0]


def test_a_file_is_found_by_its_listed_name_and_by_one_that_looks_the_same(files):
    listed = files.call("glob_files", {"pattern": "names/*/*"}).structured["paths"]
    assert sorted(listed) == sorted(f"names/{name}" for name in NAMES)
    for name in NAMES:
        assert files.call("read_file", {"path": f"names/{name}"}).structured["text"] == name
    assert files.call("read_file", {"path": "names/été/thé"}).structured["text"] == "e\u0301te\u0301/the\u0301"
    for pattern, name in [("ét?/thé", "e\u0301te\u0301/the\u0301"), ("caf\\xe9/*", "caf\\xe9/\\xff")]:
        assert files.call("glob_files", {"pattern": f"names/{pattern}"}).structured["paths"] == [f"names/{name}"]


@pytest.mark.parametrize(("pattern", "name"), [("/é", "twins/e\u0301"), ("/e\u0301", "twins/é")])
def test_a_line_that_differs_only_in_its_accents_form_is_named(files, pattern, name):
    result = files.call("search_files", {"pattern": pattern, "path": "names/twins"}).structured
    [note] = result["notes"]
    assert len(result["matches"]) == 1 and "accents" in note and f"names/{name}:1" in note


def test_a_match_is_found_wherever_a_long_line_is_cut(start_plugin, tmp_path):
    (tmp_path / "piece").write_bytes(b"x" * 49_997 + b"needle\n" + b"x" * 49_999 + b"\r\n")
    (tmp_path / "window").write_bytes(b"a" + b"x" * 3_999_996 + b"needle" + b"x" * 4_100_000 + b"z\n")
    files = start_plugin("files", {"roots": [str(tmp_path)], "max_seconds": 50})
    matches = files.call("search_files", {"pattern": "needle"}).structured["matches"]
    assert [(each["path"], each["column"]) for each in matches] == [("piece", 49_998), ("window", 3_999_998)]
    assert found(files, pattern="^x|x$") == [("piece", 1), ("piece", 2)]
    assert found(files, pattern="x$") == [("piece", 2)]
    [note] = files.call("search_files", {"pattern": "a.*z"}).structured["notes"]
    assert "may be missed" in note and "window" in note


def test_following_next_reads_a_long_file_exactly(files):
    position, parts = {}, []
    while position is not None:
        part = files.call("read_file", {"path": "long.txt", "max_lines": 700, **position}).structured
        assert len(part["text"]) <= 50_000 and part["text"].count("\n") <= 700
        position = part["next"]
        parts.append(part["text"])
    assert "".join(parts) == LONG


def test_every_spelling_inside_the_roots_works(files, base):
    for path in ["src/deep/b.py", "in/deep/b.py", "./odd/../src/deep/b.py", str(base / "root/src/deep/b.py")]:
        assert files.call("read_file", {"path": path}).structured["text"] == "needle(1)\n"
    assert files.call("list_roots").structured["roots"] == [str(base / "root"), str(base / "second")]


@pytest.mark.parametrize("tool", ["read_file", "list_directory", "glob_files", "search_files"])
def test_no_path_leads_out(files, base, tool):
    outside = base / "root-sibling"
    pattern = {"pattern": "s"} if tool.endswith("files") else {}
    for path in ["..", "../root-sibling/secret.txt", "../absent", str(outside), f"/{outside}", "out/absent", "out.txt"]:
        reply = files.call(tool, {"path": path, **pattern})
        assert reply.is_error and "outside the roots" in reply.text


def test_walks_follow_no_link(files):
    assert found(files, pattern=SECRET) == found(files, pattern=SECRET, glob="out/*") == []
    assert files.call("glob_files", {"pattern": "{**,out}/secret.txt"}).structured["paths"] == []


@pytest.mark.parametrize("swapped", ["inner", "inner/secret.txt"])
def test_a_link_swapped_in_after_the_check_is_not_followed(tmp_path, swapped):
    for top in ("root", "outside"):
        (tmp_path / top / "inner").mkdir(parents=True)
        (tmp_path / top / "inner/secret.txt").touch()
    roots = Roots([tmp_path / "root"])
    checked = roots.locate("inner/secret.txt")
    (tmp_path / "root" / swapped).rename(tmp_path / "gone")
    (tmp_path / "root" / swapped).symlink_to(tmp_path / "outside" / swapped)
    with pytest.raises(ToolError), roots.open(checked):
        pass


def test_calls_leak_nothing_while_a_folder_keeps_turning_into_a_link(start_plugin, base, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/secret.txt").write_text("inside")
    (tmp_path / "link").symlink_to(base / "root-sibling")
    files, done = start_plugin("files", {"roots": [str(tmp_path)]}), threading.Event()

    def swap():
        while not done.is_set():
            for name in ("folder", "link"):
                (tmp_path / name).rename(tmp_path / "spot")
                (tmp_path / "spot").rename(tmp_path / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        for _ in range(100):
            assert SECRET not in files.call("read_file", {"path": "spot/secret.txt"}).text
            assert SECRET not in files.call("search_files", {"pattern": "side"}).text
    finally:
        done.set()
        swapper.join()


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("read_file", {"path": "odd/pipe"}, "Not a regular file"),
        ("search_files", {"path": "odd/pipe", "pattern": "x"}, "Not a regular file"),
        ("read_file", {"path": "loop"}, "Not a regular file"),
        ("read_file", {"path": "odd/image.png"}, "binary file of 11 bytes"),
        ("read_file", {"path": "src/a.py", "encoding": "klingon"}, "not a text encoding"),
        ("read_file", {"path": "src/a.py", "encoding": "zlib"}, "not a text encoding"),
        ("read_file", {"path": "src/a.py", "encoding": "utf-16"}, "another encoding"),
        ("search_files", {"pattern": "a\nb"}, "one line at a time"),
        ("read_file", {"path": "src"}, "list_directory"),
        ("read_file", {"path": "absent"}, "glob_files"),
        ("read_file", {"path": "a\0b"}, "NUL"),
        ("read_file", {"path": "x" * 300}, "too long"),
        ("read_file", {"path": "src/a.py", "line": 9}, "only 2 lines"),
        ("list_directory", {"path": "src/a.py"}, "read_file"),
        ("glob_files", {"pattern": "../*"}, "relative to path"),
        ("glob_files", {"pattern": "{1..999999999999}"}, "alternatives"),
        ("glob_files", {"pattern": "{a,b}" * 99}, "alternatives"),
        ("glob_files", {"pattern": "{" * 500}, "alternatives"),
        ("search_files", {"pattern": "needle("}, "set literal"),
        ("search_files", {"pattern": r"\pL{999}"}, "too large"),
    ],
)
def test_a_bad_request_is_explained(files, tool, arguments, advice):
    reply = files.call(tool, arguments)
    assert reply.is_error and advice in reply.text


def test_a_device_is_not_read(start_plugin):
    reply = start_plugin("files", {"roots": ["/dev"]}).call("read_file", {"path": "zero"})
    assert reply.is_error and "Not a regular file" in reply.text


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("**/*.py", ["src/a.py", "src/deep/b.py"]),
        ("src/*.{py,md}", ["src/a.py", "src/c.md"]),
        ("**/.hidden/?.py", ["src/.hidden/d.py"]),
        ("*.py", []),
        ("odd/" + "*a" * 60 + "b", []),
    ],
)
def test_globs(files, pattern, paths):
    assert files.call("glob_files", {"pattern": pattern}).structured["paths"] == paths


def test_search_covers_the_text_files_of_every_root(files, base):
    assert found(files, pattern="needle") == [("long.txt", 1501), ("src/deep/b.py", 1), (f"{base}/second/notes.md", 1)]
    assert found(files, pattern="needle", glob="*.py", ignore_case=True) == [("src/a.py", 2), ("src/deep/b.py", 1)]
    assert found(files, pattern="needle(", literal=True) == [("src/deep/b.py", 1)]
    (match,) = files.call("search_files", {"pattern": "needle", "path": "long.txt"}).structured["matches"]
    assert (match["column"], match["text"]) == (120_001, "é" * 294 + "needle")


def test_a_pattern_that_would_backtrack_for_ever_finishes(files):
    result = files.call("search_files", {"pattern": "^(a+)+$", "path": "odd", "glob": "a*"}).structured
    assert result == {"matches": [], "truncated": False, "notes": []}


def test_limits_cut_a_search_short_and_say_so(start_plugin, base):
    roots = {"roots": [str(base / "root")]}
    search = {"pattern": "line", "limit": 1000}
    small = start_plugin("files", roots | {"max_characters": 5000}).call("search_files", search).structured
    assert small["truncated"] and 4900 < sum(len(m["path"] + m["text"]) for m in small["matches"]) <= 5000
    late = start_plugin("files", roots | {"max_seconds": 1e-9}).call("search_files", search).structured
    assert late["truncated"] and "time limit" in late["notes"][0]


def test_a_root_inside_another_is_searched_once(start_plugin, base):
    files = start_plugin("files", {"roots": [str(base / "root"), str(base / "root/src")]})
    assert found(files, pattern="import os") == [("src/a.py", 1)]


def test_a_missing_root_stops_the_plugin(start_plugin, tmp_path):
    with pytest.raises(PluginFailed, match=f"roots.*{tmp_path}/absent is not a folder"):
        start_plugin("files", {"roots": [str(tmp_path / "absent")]})


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["**", "*", "a", "?b", "[ab]", "deep", "src", "*.py"]), max_size=4))
def test_globs_agree_with_pathlib(base, segments):
    pattern, top = "/".join([*segments, "*"]), base / "root/src"
    for path in (top / "a.py", top / "deep", top / "deep/b.py"):
        glob = Glob.parse(pattern)
        for name in path.relative_to(top).parts:
            glob = glob.after(name)
        assert glob.matches == (path in top.glob(pattern))


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("*?[]!-{},./\\^a1", min_size=1, max_size=30))
def test_any_glob_is_answered_or_explained(files, pattern):
    reply = files.call("glob_files", {"pattern": pattern})
    assert "glob" in reply.text if reply.is_error else "paths" in reply.structured
