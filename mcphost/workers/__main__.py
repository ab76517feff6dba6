"""A worker process: it reads one job at a time from the host's socket, runs it, and writes back the outcome."""

import contextlib
import os
import pickle
import signal
import socket
import sys

from mcphost.workers.pool import LENGTH_BYTES

_NICENESS = 10  # so that on a busy core the event loop comes first


def _run(job: bytes) -> bytes:
    function, arguments, cpu_seconds = pickle.loads(job)
    # With no handler, this signal ends the process, even inside native code and even if the host has died.
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        return pickle.dumps((function(*arguments), None))
    except Exception as error:
        return pickle.dumps((None, error))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    with contextlib.suppress(OSError):
        os.nice(_NICENESS)
    # A service manager that signals the whole service must not fail the calls that the host is draining.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(ConnectionError), socket.socket(fileno=int(sys.argv[1])).makefile("rwb") as host:
        while size := int.from_bytes(host.read(LENGTH_BYTES)):
            outcome = _run(host.read(size))
            host.writelines([len(outcome).to_bytes(LENGTH_BYTES), outcome])
            host.flush()
            del outcome


if __name__ == "__main__":
    main()
