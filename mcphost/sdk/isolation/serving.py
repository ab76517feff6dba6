"""The first code of a Python plugin's process, which is already in its sandbox.

A plugin with an environment of its own gets here through that environment's Python, as `python -m`. Its arguments
are the channel's descriptor, and more folders to import from.
"""

import faulthandler
import os
import socket
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import msgspec

from mcphost.protocol.channel import Launch
from mcphost.sdk.adapters.choice import choose_adapter
from mcphost.sdk.runtime.runner import Runner
from mcphost.tuning import tune_memory


def serve(launch: Launch, channel_fd: int) -> NoReturn:
    status = 1
    try:
        os.set_inheritable(channel_fd, False)
        if sys.version_info >= (3, 14):  # The C stack would push Python's out of the last lines that the host keeps.
            faulthandler.enable(c_stack=False)
        else:
            faulthandler.enable()
        sys.stdout, sys.stderr = (os.fdopen(fd, "w", 1, "utf-8", "backslashreplace", closefd=False) for fd in (1, 2))
        runner = Runner(lambda notify: choose_adapter(launch, notify), reports_sources=launch.reports_sources)
        runner.serve(socket.socket(fileno=channel_fd))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)


if __name__ == "__main__":
    tune_memory()
    sys.path += sys.argv[2:]
    serve(msgspec.json.decode(os.environ.pop("MCPHOST_LAUNCH"), type=Launch), int(sys.argv[1]))
