"""The parent of one plugin process. It stands outside the sandbox, and leaves nothing of the plugin behind.

The lifeline is its socket to the host. On it the keeper reads one Launch, then writes two lines: the plugin's process
id, and why it ended. When the host closes the lifeline or dies, the keeper kills the plugin and every descendant.
"""

import contextlib
import fcntl
import os
import resource
import select
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec

from mcphost.protocol.channel import Launch
from mcphost.sdk.isolation import kernel, landlock, serving
from mcphost.sdk.isolation.descendants import Descendants

USUAL_OPEN_FILES = 1024  # The host raises its own limit, but `select` fails on a descriptor past this.
UNCLAIMED_SECONDS = 60  # A younger temp folder may be one that its keeper is about to lock.


def keep(lifeline_fd: int, channel_fd: int, output_fd: int) -> None:
    os.setsid()
    os.dup2(output_fd, 1)
    os.dup2(output_fd, 2)
    os.close(output_fd)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    kernel.adopt_orphans()
    lifeline = socket.socket(fileno=lifeline_fd)
    lifeline.setblocking(True)
    with lifeline.makefile("rb") as reader:
        if not (request := reader.readline()):
            return
    launch = msgspec.json.decode(request, type=Launch)
    with tempfile.TemporaryDirectory(prefix="", dir=launch.temp_root, ignore_cleanup_errors=True) as folder:
        claim = _claim(Path(folder))
        if (pid := os.fork()) == 0:
            lifeline.close()
            os.close(claim)
            _become_plugin(launch, channel_fd, Path(folder, "t"))  # A socket's path has only 108 bytes.
        try:
            os.close(channel_fd)
            lifeline.sendall(b"%d\n" % pid)
            _remove_abandoned(Path(launch.temp_root))
            cause = _watch(pid, lifeline, launch.memory_mb)
        except OSError:
            cause = "was stopped"
        finally:
            Descendants().kill(pid)
    with contextlib.suppress(OSError):
        lifeline.sendall(f"{cause}\n".encode())


def _claim(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_abandoned(temp_root: Path) -> None:
    """Remove the temp folders that no keeper has locked. A keeper that is killed leaves its folder behind."""
    for folder in temp_root.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > UNCLAIMED_SECONDS:
                os.close(_claim(folder))
                shutil.rmtree(folder, ignore_errors=True)


def _become_plugin(launch: Launch, channel_fd: int, temp_dir: Path) -> NoReturn:
    try:
        os.setpgid(0, 0)
        kernel.die_with_parent()
        kernel.die_first_when_memory_runs_out()
        open_files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(open_files, USUAL_OPEN_FILES), most_files))
        temp_dir.mkdir()
        os.environ.clear()
        os.environ.update(launch.environment, TMPDIR=str(temp_dir))
        tempfile.tempdir = None
        os.chdir(launch.working_dir)
        import_roots: list[str] = []
        if sandbox := launch.sandbox:
            import_roots = landlock.mirror_import_roots(launch, sandbox, temp_dir.parent)
            sandbox.readable.append(str(temp_dir.parent))
            sandbox.writable += [launch.data_dir, str(temp_dir)]
            landlock.confine(sandbox)
        os.set_inheritable(channel_fd, bool(launch.python))
        if launch.command:
            os.set_blocking(channel_fd, True)
            os.dup2(channel_fd, 0)
            os.dup2(channel_fd, 1)
            _run(launch.command)
        if launch.python:  # An environment runs its own code as Python starts, so that comes after the sandbox.
            rest = msgspec.structs.replace(launch, environment={}, sandbox=None)
            os.environ["MCPHOST_LAUNCH"] = msgspec.json.encode(rest).decode()
            _run([launch.python, "-P", "-m", serving.__name__, str(channel_fd), *import_roots])
        serving.serve(launch, channel_fd)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _run(command: list[str]) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


def _watch(pid: int, lifeline: socket.socket, memory_mb: int | None) -> str:
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    # A service manager that signals the whole service must not cut the host's drain short.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    descendants = Descendants()
    while True:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                code = os.waitstatus_to_exitcode(ended[1])
                return f"exited with status {code}" if code >= 0 else f"was killed: {signal.strsignal(-code)}"
        ready = select.select([lifeline.fileno(), woken], [], [], descendants.pause if memory_mb else None)[0]
        if lifeline.fileno() in ready:
            return "was stopped"
        if woken in ready:
            os.read(woken, 4096)
        if memory_mb and descendants.exceeds(memory_mb * 2**20):
            return f"passed memory_mb ({memory_mb})"
