"""The parent of one plugin process. It stands outside the sandbox, and leaves nothing of the plugin behind.

On the lifeline it reads one Launch, then writes two lines: the plugin's process id, and why it ended. When the
lifeline closes, because the host wants that or has died, it kills the plugin and every descendant.
"""

import contextlib
import faulthandler
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from typing import NoReturn

import msgspec
import psutil

from mcphost.protocol.channel import Launch
from mcphost.sdk import kernel, runner, sandbox

MEMORY_CHECK_SECONDS = 0.1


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
        launch = msgspec.json.decode(reader.readline(), type=Launch)
    temp_dir = tempfile.mkdtemp(prefix="", dir=launch.temp_root)
    if (pid := os.fork()) == 0:
        lifeline.close()
        _become_plugin(launch, channel_fd, temp_dir)
    os.close(channel_fd)
    try:
        lifeline.sendall(b"%d\n" % pid)
        cause = _watch(pid, lifeline, launch.memory_mb)
    except OSError:
        cause = "was stopped"
    _kill_descendants(pid)
    shutil.rmtree(temp_dir, ignore_errors=True)
    with contextlib.suppress(OSError):
        lifeline.sendall(f"{cause}\n".encode())


def _become_plugin(launch: Launch, channel_fd: int, temp_dir: str) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        kernel.die_with_parent()
        os.environ.clear()
        os.environ.update(launch.environment, TMPDIR=temp_dir)
        tempfile.tempdir = None
        os.chdir(launch.working_dir)
        if launch.sandbox:
            sandbox.confine(launch, launch.sandbox, temp_dir)
        os.set_inheritable(channel_fd, False)
        if launch.command:
            _run_command(launch.command, channel_fd)
        faulthandler.enable()
        runner.run(launch, socket.socket(fileno=channel_fd))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)


def _run_command(command: list[str], channel_fd: int) -> NoReturn:
    os.set_blocking(channel_fd, True)
    os.dup2(channel_fd, 0)
    os.dup2(channel_fd, 1)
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
    while True:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                code = os.waitstatus_to_exitcode(ended[1])
                return f"exited with status {code}" if code >= 0 else f"was killed: {signal.strsignal(-code)}"
        ready = select.select([lifeline, woken], [], [], MEMORY_CHECK_SECONDS if memory_mb else None)[0]
        if lifeline in ready:
            return "was stopped"
        if woken in ready:
            os.read(woken, 4096)
        if memory_mb and _exceeds(memory_mb * 2**20):
            return f"passed memory_mb ({memory_mb})"


def _exceeds(limit: int) -> bool:
    family = psutil.Process().children(recursive=True)
    with contextlib.suppress(psutil.Error):
        if sum(member.memory_info().rss for member in family) <= limit:
            return False
        # Forked workers share most of their pages; the exact figure is too slow to take on every look.
        exact = [member.memory_full_info() for member in family]
        return sum(getattr(info, "pss", info.uss) + getattr(info, "swap", 0) for info in exact) > limit
    return False


def _kill_descendants(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    while family := psutil.Process().children(recursive=True):
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()
