import json
import os
import subprocess
import sys

SCRIPT = """
import json, os, sys
sys.executable = "/opt/python"  # stevedore writes no cache for a Python under /tmp.
before = dict(os.environ)
from mcphost.sdk.adapters.loading import load_export
print(json.dumps([load_export("demo", None), dict(os.environ) == before]))
"""


def test_a_changed_entry_point_is_seen_at_once_and_no_cache_is_left(tmp_path):
    (home := tmp_path / "home").mkdir()
    (info := tmp_path / "site" / "demo-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: demo\nVersion: 1\n")
    (info.parent / "demo.py").write_text("old, new = 'old', 'new'\n")
    env = {"PYTHONPATH": str(info.parent), "HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
    for target in ("old", "new"):
        (info / "entry_points.txt").write_text(f"[mcphost.plugins]\ndemo = demo:{target}\nother = not_imported:x\n")
        for path in (info / "entry_points.txt", info.parent):
            os.utime(path, (1e9, 1e9))  # To stevedore, two changes within two minutes can have the same time.
        output = subprocess.check_output([sys.executable, "-B", "-c", SCRIPT], env=env)
        assert json.loads(output) == [target, True]
    assert list(home.iterdir()) == []
