"""Starts plugin processes by forking, so that they share one import of the SDK and start in milliseconds.

It is handed file descriptors and nothing else: one plugin's secrets are never in the memory that the next inherits.
"""

import gc
import os
import signal
import socket
import sys
import traceback

from pydantic import BaseModel, TypeAdapter

from mcphost.sdk import api, keeper  # noqa: F401
from mcphost.sdk.schemas import schema_of


def main() -> None:
    class Warm(BaseModel):
        field: int

    schema_of(TypeAdapter(Warm), "validation")  # pydantic loads most of itself on first use
    gc.freeze()  # or each child's collector would write to, and so copy, the pages that they share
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


if __name__ == "__main__":
    main()
