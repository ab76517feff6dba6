"""Starts plugin processes by forking, so that they share one import of the SDK and start in milliseconds.

It is handed file descriptors and nothing else: one plugin's secrets are never in the memory that the next inherits.
"""

import contextlib
import os
import signal
import socket
import sys
import traceback

from mcphost.sdk.isolation import keeper
from mcphost.sdk.isolation.rehearsal import rehearse
from mcphost.tuning import tune_memory


def main() -> None:
    rehearse()
    tune_memory()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=int(sys.argv[1]))
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            try:
                requests.close()
                keeper.keep(*descriptors)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
    requests.close()
    with contextlib.suppress(ChildProcessError):
        os.wait()  # This outlasts every keeper, so that they stay in the host's process tree.


if __name__ == "__main__":
    main()
