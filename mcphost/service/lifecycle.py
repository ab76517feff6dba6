"""The life of `mcphost serve`: start, answer signals and operations, drain."""

import asyncio
import contextlib
import logging
import resource
import signal
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from mcphost.logs import LibraryLogHandler
from mcphost.operations.base import run_operation
from mcphost.operations.control import control_socket
from mcphost.service import systemd
from mcphost.service.service import Service
from mcphost.tuning import tune_memory

_OPEN_MAX = 10_240  # macOS reports no limit on open files, but has this one


async def run_service(
    service: Service, while_ready: Callable[[], AbstractAsyncContextManager[Any]] = contextlib.nullcontext
) -> None:
    """Serve until SIGTERM or SIGINT. Raises ConfigError or StoreError if the host cannot start."""
    _take_over_process(service)
    async with contextlib.AsyncExitStack() as running:
        running.callback(asyncio.create_task(systemd.feed_watchdog()).cancel)
        await running.enter_async_context(
            control_socket(service.host.config.state_dir, partial(run_operation, service))
        )
        starting, stopping = asyncio.create_task(service.start()), asyncio.create_task(service.stopping.wait())
        running.callback(stopping.cancel)
        await asyncio.wait([starting, stopping], return_when=asyncio.FIRST_COMPLETED)
        if starting.cancel():
            await asyncio.wait([starting])
        running.push_async_callback(service.stop)
        if not starting.cancelled():
            starting.result()
            async with while_ready():
                await stopping


def _take_over_process(service: Service) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, service.stopping.set)
    loop.add_signal_handler(signal.SIGHUP, service.reload)
    tune_memory()
    logging.getLogger().addHandler(LibraryLogHandler(service.host.log))
    with contextlib.suppress(ValueError, OSError):
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        wanted = _OPEN_MAX if most_files == resource.RLIM_INFINITY else most_files
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most_files))
