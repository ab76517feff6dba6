"""The table `[tasks]`."""

from typing import Annotated

from pydantic import Field

from mcphost.config.fields import Count, Seconds, Section


class TasksConfig(Section):
    keep_seconds: Seconds = 86_400
    lease_seconds: Annotated[float, Field(ge=1, le=3600)] = 15
    running_per_process: Count = 32
    max_running_per_caller: Count = 32
    max_per_caller: Count = 2000
    max_total: Count = 10_000
    max_bytes_per_caller: Count = 128 * 2**20
    max_total_bytes: Count = 512 * 2**20
