"""Where a plugin package comes from: a folder, an archive, a URL or a requirement."""

import contextlib
import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement

from mcphost.hosting.errors import PluginFailure

# A password may hold a slash, which `host:8080/repository@tag` must not be mistaken for.
_SECRET_PARTS = re.compile(r"://(?:(?P<user>[^/\s]*|[^/\s:@]*:(?!\d+/)[^\s@]*)@)?[^\s?]*(?:\?(?P<query>[^\s#]+))?")
_SHORTEST_SECRET = 6
_EXTRAS = re.compile(r"\[[\w,. -]*\]$")
_PROJECT_FILES = ("pyproject.toml", "setup.py")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


def is_package_path(text: str) -> bool:
    """A bare name is a path only if a project or an archive is there."""
    text = _EXTRAS.sub("", text)
    if "://" in text or re.match(r"[\w.-]+(\[.*\])?\s*@", text):
        return False
    is_project = any(os.path.exists(Path(text, name)) for name in _PROJECT_FILES)  # noqa: PTH110 (it never raises)
    return is_project or "/" in text or text.startswith(".") or text.endswith(_ARCHIVES)


def to_remember(spec: str) -> str:
    """`spec`, meaning the same from any working folder."""
    if not spec.strip() or not spec.isprintable() or spec.startswith("-"):
        raise PluginFailure("give a folder, a wheel, a git URL or a requirement")
    if spec.endswith(".py") and "://" not in spec:
        raise PluginFailure(f"{spec} is one file, which needs no install: name it as `path` under [plugins.NAME]")
    return os.path.abspath(spec) if is_package_path(spec) else spec.strip()  # noqa: PTH100 (links stay links)


def added_requirement(text: str) -> str:
    """It goes on a line of a requirements file, so it may be no option, and no URL, which could hold a password."""
    with contextlib.suppress(InvalidRequirement):
        if not (requirement := Requirement(text)).url:
            return str(requirement)
    raise PluginFailure("--with takes a package's name and versions, such as 'mcp<2'")


def local_path(source: str) -> Path | None:
    return Path(_EXTRAS.sub("", source)) if source.startswith("/") else None


def within_reach(source: str, scratch: Path) -> str:
    """What to give uv. A build may write to its folder, so one that this user cannot write goes to `scratch`."""
    if not (path := local_path(source)):
        return source
    extras = source.removeprefix(str(path))
    try:
        # After sudo, the working folder may be readable although the folders above it are not.
        near = Path(os.path.relpath(path)) if path.is_relative_to(Path.cwd()) else path
        near.stat()
        if near.is_dir() and not any((near / name).exists() for name in _PROJECT_FILES):
            raise PluginFailure(f"{path} is not a Python project: it has no pyproject.toml")
        if not os.access(path, os.R_OK | os.W_OK) or "#" in str(path):  # uv ends a path at #, even an encoded one
            path = scratch / ("source" if near.is_dir() else path.name)
            if near.is_dir():
                shutil.copytree(near, path, symlinks=True, ignore=shutil.ignore_patterns(".venv", "__pycache__"))
                for folder, _, _ in os.walk(path):
                    Path(folder).chmod(0o700)
            else:
                shutil.copyfile(near, path)
    except (PermissionError, shutil.Error):
        raise PluginFailure(
            f"the state folder's owner cannot read all of {source}; make it readable, or build a wheel and install that"
        ) from None
    except (FileNotFoundError, NotADirectoryError):
        raise PluginFailure(f"{source} does not exist") from None
    return f"{path}{extras}" if extras else path.as_uri()


def hide_credentials(text: str, source: str) -> str:
    """`text` without the user, password or query of any URL, nor those of `source` wherever they stand."""

    def hide(url: re.Match[str]) -> str:
        shown = url[0].replace(f"://{url['user']}@", "://****@", 1) if url["user"] else url[0]
        return shown.replace(f"?{url['query']}", "?****", 1) if url["query"] else shown

    text = _SECRET_PARTS.sub(hide, text)
    for url in _SECRET_PARTS.finditer(source):
        secret = (url["user"] or "").rpartition(":")[2]
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "****").replace(unquote(secret), "****")
    return text
