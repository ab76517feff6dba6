"""The files that a plugin's process was made from, by which a later host tells whether its code has changed."""

import contextlib
import hashlib
import itertools
import os
import shutil
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

from mcphost.protocol.channel import MAX_SOURCES, Launch

_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".php", ".sh")


class SourceFiles:
    """Of one process. The SDK reports what it has imported or read. A command cannot, so its words are followed."""

    def __init__(self, launch: Launch, reported: list[str]) -> None:
        self._reported = reported  # It grows as the process starts.
        self._launch = launch
        self._launched = time.time_ns()

    def unchanged(self) -> tuple[list[str], bytes] | None:
        """The files and their stamp, unless one is newer than the process. Call it off the event loop."""
        found = list(itertools.islice(itertools.chain(self._reported, _of_command(self._launch)), MAX_SOURCES))
        files = sorted(set(found) - {self._launch.path})  # Its own file counts by its text, in its fingerprint.
        states = list(map(_state_of, files))
        if len(found) == MAX_SOURCES or any(state and state[0] >= self._launched for state in states):
            return None
        return files, _digest(states)


def stamp_of(files: list[str]) -> bytes:
    return _digest(list(map(_state_of, files)))


def host_libraries() -> bytes:
    """It differs when a package beside the host is added, removed or upgraded, since plugins import those too."""
    return _digest(sorted(each.name for each in Path(sysconfig.get_path("purelib")).glob("*.dist-info")))


def _digest(value: object) -> bytes:
    return hashlib.sha256(repr(value).encode()).digest()


def _state_of(file: str) -> tuple[int, int, int] | None:
    with contextlib.suppress(OSError, ValueError):
        found = os.stat(file)  # noqa: PTH116 (there may be thousands)
        return found.st_mtime_ns, found.st_size, found.st_ino
    return None


def _of_command(launch: Launch) -> Iterator[str]:
    if not launch.command:
        return
    name, *arguments = launch.command
    folder = Path(launch.working_dir)
    if program := shutil.which(folder / name if "/" in name else name, path=launch.environment.get("PATH")):
        yield str(program)
        for installation in {Path(program).parent.parent, Path(program).resolve().parent.parent}:
            yield from map(str, installation.glob("lib/python*/site-packages/*.dist-info"))
        yield from _scripts_beside(Path(program).resolve(), launch)
    named = [folder / word for word in arguments]
    for flag, module in itertools.pairwise(arguments):
        if flag == "-m":
            roots = [folder, *(folder / each for each in launch.environment.get("PYTHONPATH", "").split(os.pathsep))]
            package = module.partition(".")[0]
            named += (root / each for root in roots for each in (f"{package}.py", f"{package}/__init__.py"))
    for file in filter(os.path.isfile, named):
        yield str(file)
        yield from _scripts_beside(file.resolve(), launch)


def _scripts_beside(script: Path, launch: Launch) -> Iterator[str]:
    """What a script may import: the files of its language in its folder and below, without libraries or state."""
    if script.suffix not in _SCRIPT_SUFFIXES:
        return
    passed_over = (Path(launch.temp_root).parent.name, "node_modules", "site-packages")
    for count, (folder, folders, files) in enumerate(os.walk(script.parent)):
        folders[:] = [each for each in folders if not (each.startswith(".") or each in passed_over)]
        yield from (f"{folder}/{each}" for each in files if each.endswith(script.suffix))
        if count == MAX_SOURCES // 10:
            raise OSError(0, f"{script.parent} holds too many folders to search for its code")
