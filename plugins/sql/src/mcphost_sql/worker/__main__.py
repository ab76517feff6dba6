import json
import math
import os
import resource
import select
import signal
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

from mcphost_sql.worker.job import MEMORY_BYTES, OUT_OF_MEMORY, Failed, Job, Unavailable

Run = Callable[[Job], dict[str, Any]]


def _outcome(run: Run, job: Job) -> dict[str, Any]:
    try:
        return {"table": run(job)}
    except MemoryError:
        return {"error": OUT_OF_MEMORY}
    except Unavailable as error:
        return {"error": error.public, "private": error.private}
    except Failed as error:
        return {"error": str(error)[:2000]}


def _answer_one_job(run: Run) -> NoReturn:
    """An exception ends the process too, with a traceback and a status of 1."""
    job = Job(**json.loads(sys.stdin.buffer.readline()))
    signal.alarm(math.ceil(job.max_seconds) + 10)  # in case the worker is not there to end it
    inherited = [limit for limit in resource.getrlimit(resource.RLIMIT_DATA) if limit != resource.RLIM_INFINITY]
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (min([MEMORY_BYTES, *inherited]),) * 2)
    print(json.dumps(_outcome(run, job)), end="", flush=True)
    os._exit(0)


def _fork_and_wait(run: Run, control: int) -> int:
    """The child's exit status. It is killed if `control` closes first."""
    child_ended, held_by_child = os.pipe()
    if not (child := os.fork()):
        _answer_one_job(run)
    os.close(held_by_child)
    watched = select.poll()
    for pipe in (control, child_ended):
        watched.register(pipe, select.POLLIN)
    if control in dict(watched.poll()):
        os.kill(child, signal.SIGKILL)
    os.close(child_ended)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main(engine: str, control: int) -> None:
    run = import_module(f"mcphost_sql.worker.{engine}").run
    while os.read(control, 1):
        if status := _fork_and_wait(run, control):
            sys.exit(abs(status))
        print(flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
