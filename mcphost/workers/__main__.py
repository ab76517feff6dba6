"""A worker process: it reads one job at a time from the host's socket, runs it, and writes back the outcome."""

import contextlib
import gc
import os
import pickle
import resource
import signal
import socket
import sys

from mcphost.tuning import release_free_memory
from mcphost.workers.jobs import LENGTH_BYTES


def _run(job: bytearray) -> bytes:
    function, arguments, cpu_seconds, memory_bytes = pickle.loads(job)
    job.clear()
    # With no handler, this signal ends the process, even inside native code and even if the host has died.
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    usual = resource.getrlimit(resource.RLIMIT_DATA)
    with contextlib.suppress(ValueError, OSError):  # a lower limit is in force already
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, usual[1]))
    try:
        outcome: tuple[object, Exception | None] = function(*arguments), None
    except MemoryError:
        os.abort()  # as the validator's native code does, so the host sees one kind of end for both
    except Exception as error:
        outcome = None, error
    signal.setitimer(signal.ITIMER_PROF, 0)
    resource.setrlimit(resource.RLIMIT_DATA, usual)
    del arguments
    return pickle.dumps(outcome)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()  # JSON has no cycles, and looking for them takes longer than decoding it
    # A service manager that signals the whole service must not fail the calls that the host is draining.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(ConnectionError), socket.socket(fileno=int(sys.argv[1])).makefile("rwb") as host:
        while size := int.from_bytes(host.read(LENGTH_BYTES)):
            outcome = _run(bytearray(host.read(size)))
            host.writelines([len(outcome).to_bytes(LENGTH_BYTES), outcome])
            host.flush()
            del outcome
            gc.collect(0)  # an exception's traceback is a cycle, which holds the job's data
            release_free_memory()


if __name__ == "__main__":
    main()
