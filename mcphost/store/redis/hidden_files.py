"""The files of a Redis on this machine. They hold its password and the sealing key, so plugins must not read them."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from mcphost.store.folder import preparing


def hide_redis_files(settings: Mapping[str, str], state_dir: Path) -> None:
    """RedisPipeline to each from the state folder's `hidden`, whose targets every sandbox leaves out. This blocks."""
    folder = Path(settings.get("dir", "/"))
    names = (settings.get(key) for key in ("config_file", "aclfile", "dbfilename", "appenddirname", "appendfilename"))
    runs_here = False  # if it does, hide even the files that it has not written yet
    with contextlib.suppress(OSError, KeyError):
        runs_here = Path(settings["dir"]).samefile(f"/proc/{settings['process_id']}/cwd")
    with preparing(state_dir):
        (links := state_dir / "hidden").mkdir(mode=0o700, exist_ok=True)
        for path in (folder / name for name in names if name):
            if runs_here or os.access(path, os.R_OK):
                with contextlib.suppress(FileExistsError):
                    (links / hashlib.sha256(bytes(path)).hexdigest()[:16]).symlink_to(path)
