"""A plugin that runs the test's own lines of Python, to see what its sandbox allows."""

import pytest

from mcphost.hosting.process.sandbox_plan import missing_protections

PROBE = """
import asyncio, ctypes, multiprocessing, os, resource, signal, socket, sqlite3, ssl, subprocess, sys, tempfile
from pathlib import Path

def square(number):
    return number * number

def checked(status):
    if status < 0:
        raise OSError(ctypes.get_errno(), "refused")

@plugin.tool
def run(code: str, ctx: Context) -> str:
    names = {**globals(), "data": ctx.data_dir, "temp": Path(tempfile.gettempdir()), "result": "done"}
    try:
        exec(code, names)
    except PermissionError:
        return "denied"
    return str(names["result"])

@plugin.tool
def run_unguarded(code: str):
    exec(code)
"""


def needs_protection(word):
    """Landlock comes with the kernel, which CI cannot install, so this skips there too."""
    return pytest.mark.skipif(
        any(word in missing for missing in missing_protections()), reason=f"this kernel's sandbox lacks: {word}"
    )


def probes(**options):
    """The `plugins` and `config` for probes with these names and options. `run` becomes NAME_run."""
    tables = {name: {"prefix": f"{name}_", **given} for name, given in options.items()}
    return dict.fromkeys(options, PROBE), {"plugins": tables}


def run(server, plugin, code):
    return server.client().text(f"{plugin}_run", code=code)
