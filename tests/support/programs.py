"""Programs that a user's machine may lack, but CI must have. `make test` sets up those that it can."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ENVIRONMENTS = ROOT / "tests" / "environments"
NODE_PROJECT = ROOT / "tests" / "node"
NODE_PACKAGES = NODE_PROJECT / "node_modules" / "@modelcontextprotocol"
RELEASES = (ROOT / "tests" / "upgrade" / "releases.txt").read_text().split()


def require(found, what):
    """Returns `found`; if it is empty, skips the test, or in CI fails it."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found


def node():
    """Node 22 or later, with the packages of tests/node installed."""
    path = shutil.which("node")
    is_recent = path and int(subprocess.check_output([path, "--version"], text=True)[1:].split(".")[0]) >= 22
    return require(is_recent and NODE_PACKAGES.is_dir() and path, "Node 22 and `make node-packages`")


def npm_server(name):
    """The command of a server that tests/published/package.json installs."""
    path = ROOT / "tests" / "published" / "node_modules" / ".bin" / name
    return [node(), str(require(path.exists() and path, "`make node-packages`"))]


def pypi_server(environment, name):
    """The command of a server that tests/environments/servers1.in or servers2.in names."""
    path = ROOT / ".cache" / environment / "bin" / name
    return [str(require(path.exists() and path, f"`make .cache/{environment}/ready`"))]


def python_with(environment):
    """The Python of `mcp1` (the official SDK 1.x) or of `peers` (FastMCP and the official SDK 2.x)."""
    path = ROOT / ".cache" / environment / "bin" / "python"
    return str(require(path.exists() and path, f"`make .cache/{environment}/ready`"))


def built_release(commit):
    """The environment in which one of RELEASES is installed. Its files are in the folder `source` there."""
    path = ROOT / ".cache" / "released" / commit
    return require((path / "ready").exists() and path, "git history and `make releases`")
