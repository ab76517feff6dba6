"""A command's temporary folder in the state folder, where no plugin can reach it."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from mcphost.hosting.environments.installations import exclusively


@contextlib.contextmanager
def scratch_folder(state_dir: Path, purpose: str = "") -> Iterator[Path]:
    """If the command is killed, a plugin's keeper removes the folder, and so does the next for the same `purpose`."""
    (temp_root := state_dir.resolve() / "tmp").mkdir(mode=0o700, exist_ok=True)
    prefix = purpose and f"{purpose}-"
    for left in temp_root.glob(f"{prefix}*") if purpose else ():
        with contextlib.suppress(OSError), exclusively(left):
            shutil.rmtree(left)
    with TemporaryDirectory(prefix=prefix, dir=temp_root) as temporary, exclusively(folder := Path(temporary)):
        yield folder
