import json
import math
import resource
import signal
import sys
from importlib import import_module
from typing import Any

from mcphost_sql.worker.job import OUT_OF_MEMORY, Failed, Job, Unavailable

_MEMORY_BYTES = 512 * 2**20


def _outcome(job: Job) -> dict[str, Any]:
    try:
        return {"table": import_module(f"mcphost_sql.worker.{job.engine}").run(job)}
    except MemoryError:
        return {"error": OUT_OF_MEMORY}
    except Unavailable as error:
        return {"error": error.public, "private": error.private}
    except Failed as error:
        return {"error": str(error)[:2000]}


def main() -> None:
    job = Job(**json.load(sys.stdin.buffer))
    signal.alarm(math.ceil(job.max_seconds) + 10)  # in case the plugin is not there to end it
    inherited = [limit for limit in resource.getrlimit(resource.RLIMIT_DATA) if limit != resource.RLIM_INFINITY]
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (min([_MEMORY_BYTES, *inherited]),) * 2)
    sys.stdout.write(json.dumps(_outcome(job)))


if __name__ == "__main__":
    main()
