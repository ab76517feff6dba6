"""Each kind of process imports only what it needs, since every import costs start-up time and memory."""

import subprocess
import sys

import pytest

NEVER_AT_START = ["aiohttp", "authlib", "jsonschema", "jwt", "opentelemetry", "redis", "yaml"]
CASES = {
    "serve": ("mcphost.cli.serve, mcphost.service.lifecycle", [*NEVER_AT_START, "psutil", "stevedore"]),
    "help": ("mcphost.cli", ["asyncio", "pydantic", "tornado"]),
    "plugin": ("mcphost.sdk.isolation.forkserver", [*NEVER_AT_START, "jsonschema_rs", "structlog", "tornado"]),
    "worker": ("mcphost.workers.__main__, mcphost.serving.arguments, mcphost.serving.results", ["asyncio", "ssl"]),
}


@pytest.mark.parametrize(("modules", "needless"), CASES.values(), ids=CASES)
def test_a_process_starts_without_libraries_that_it_may_never_use(modules, needless):
    imported = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not set(needless).intersection(imported.split())
