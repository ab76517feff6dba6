"""Plugin packages for tests to install, and calls that go on while they do."""

import contextlib
import shutil
import subprocess
import textwrap
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from uv import find_uv_bin

from tests.support.server import HEADER


def write_wheel(folder, name, version, source, *, plugins=(), requires=(), files=None):
    """A wheel with one module. If it has `plugins`, the source gets the author API and a `plugin` for free."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    members = {
        f"{module}.py": (HEADER if plugins else "") + textwrap.dedent(source),
        f"{info}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {each}" for each in requires)]) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[mcphost.plugins]\n" + "".join(f"{each} = {module}:plugin\n" for each in plugins),
        **(files or {}),
    }
    members[f"{info}/RECORD"] = "".join(f"{member},,\n" for member in [*members, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{module}-{version}-py3-none-any.whl", "w") as wheel:
        for member, text in members.items():
            wheel.writestr(member, text)
    return path


def publish(index, wheel):
    """Add it to a package index on disk. With that in UV_INDEX, no registry is asked about its name."""
    (page := index / Path(wheel).name.partition("-")[0].replace("_", "-")).mkdir(parents=True, exist_ok=True)
    shutil.copy(wheel, page)
    (page / "index.html").write_text("".join(f'<a href="{each.name}">{each.name}</a>' for each in page.glob("*.whl")))


def tool_returning(name, expression):
    return f"@plugin.tool\ndef {name}() -> str:\n    return {expression}\n"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments, **options):
    return run(find_uv_bin(), *arguments, **options)


def commit_all(folder):
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "-qm", "test", cwd=folder)


@contextlib.contextmanager
def steady_calls(server, tool, /, **arguments):
    """Yields the set of texts seen. Each caller makes a call before the block and after it; any failure is raised."""
    seen, done, callers = set(), threading.Event(), 2
    under_way = threading.Barrier(callers + 1, timeout=30)

    def call_until_done():
        client = server.client()
        seen.add(client.text(tool, **arguments))
        under_way.wait()
        while not done.is_set():
            seen.add(client.text(tool, **arguments))
        seen.add(client.text(tool, **arguments))

    with ThreadPoolExecutor(callers) as pool:
        running = [pool.submit(call_until_done) for _ in range(callers)]
        try:
            under_way.wait()
            yield seen
        finally:
            done.set()
            for each in running:
                each.result()
