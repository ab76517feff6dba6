"""Stands in for Python while uv builds an environment, and runs the real one in a sandbox.

uv holds the operator's credentials, and runs a package's code only by starting a Python. Since uv is not confined, that
code may write nothing that uv later runs or writes through: not the source, and not the links of a virtual environment.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec

from mcphost.protocol.channel import BuildPlan
from mcphost.sdk.isolation import kernel, landlock
from mcphost.sdk.isolation.descendants import Descendants

_NOT_SOURCE = (".venv", "__pycache__")


def main(plan_file: str, python: str, *command: str) -> int:
    """`command` begins with the path that we were called by, from which Python finds its virtual environment."""
    try:
        plan = msgspec.json.decode(Path(plan_file).read_bytes(), type=BuildPlan)
    except PermissionError:
        if not _is_confined():  # A build can change the mode of a file that it cannot read.
            raise
        os.execv(python, command)  # A build has started another Python.
    kernel.adopt_orphans()
    if (pid := os.fork()) == 0:
        # What uv has added to its own variables is meant for the build.
        added = {name: value for name, value in os.environ.items() if plan.uv_environment.get(name) != value}
        os.execve(python, command, plan.environment | added | _confine(plan, command))
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    Descendants().kill(pid)
    return status


def _is_confined() -> bool:
    """No sandbox can list the root folder, since that holds what is hidden."""
    try:
        os.close(os.open("/", os.O_RDONLY))
    except PermissionError:
        return True
    return False


def _confine(plan: BuildPlan, command: tuple[str, ...]) -> dict[str, str]:
    scratch, sandbox, venv = Path(plan.scratch), plan.sandbox, Path(command[0]).parents[1]
    cache, script, source = scratch / "cache", " ".join(command[1:]), Path.cwd()
    temp = Path(tempfile.mkdtemp(prefix="", dir=scratch))
    # uv names the folders of a step, which have random names, in the script that it passes.
    named = [each for pattern in (".tmp*", "builds-*/.tmp*") for each in cache.glob(pattern) if each.name in script]
    sandbox.readable += map(str, [venv, scratch / "python", *named])
    sandbox.writable.append(str(temp))
    fillable = []
    if venv.is_relative_to(cache):  # Only a build backend has its environment there.
        hidden = set(map(Path, sandbox.hidden))
        if source.is_relative_to(cache):
            sandbox.readable += map(str, [source, *cache.glob("git-*/checkouts")])
        elif source.is_relative_to(scratch / "source"):
            sandbox.readable.append(str(source))
        elif not landlock.is_readable(source, sandbox):
            sys.exit(f"{source} is hidden from builds")
        os.chdir(_working_copy(source, work := scratch / "work" / venv.name, hidden))
        results = [each for each in named if each.parent == venv.parent and not (each / "pyvenv.cfg").exists()]
        sandbox.writable += map(str, [work, *results, *venv.glob("metadata_directory")])
        fillable = [venv]  # A hook's answer is a new file there.
    landlock.confine(sandbox, fillable)
    return {"HOME": str(temp), "TMPDIR": str(temp), "PWD": str(Path.cwd())}


def _working_copy(source: Path, work: Path, hidden: set[Path]) -> Path:
    """One copy serves all the hooks of a build. Links stand in for what lies around it, so that `../shared` works."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [
            path.name
            for path in paths
            if path.name in _NOT_SOURCE or path in hidden or not (path.is_symlink() or path.is_file() or path.is_dir())
        ]

    copy = work / source.relative_to("/")
    if not work.exists():
        shutil.copytree(source, copy, symlinks=True, ignore=left_out)
        for folder, _, _ in os.walk(copy):
            Path(folder).chmod(0o700)
        for step in (source, *source.parents[:-1]):
            for beside in step.parent.glob("*"):
                if beside != step:
                    (work / beside.relative_to("/")).symlink_to(beside)
    return copy


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
