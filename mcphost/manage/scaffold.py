"""A new plugin package, written from the templates beside this file."""

import re
import shutil
from importlib.resources import files
from pathlib import Path
from string import Template

from mcphost.hosting.errors import PluginFailure

# Short enough that NAME_greet is a tool name that every client takes.
_NAME = re.compile(r"[A-Za-z]([A-Za-z0-9_-]{0,48}[A-Za-z0-9])?")

_TEMPLATES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "gitignore": ".gitignore",
    "plugin.py": "src/${module}/__init__.py",
    "test.py": "tests/test_${word}.py",
}


def write_package(folder: Path) -> None:
    """The plugin is named after `folder`, which must not exist."""
    name = folder.name
    if not _NAME.fullmatch(name):
        raise PluginFailure(
            "a name is up to 50 letters, digits, dashes and underscores, from a letter to a letter or digit"
        )
    word = name.lower().replace("-", "_")
    scheme = word.replace("_", "-")
    # The suffix keeps a plugin called `time` or `redis` from hiding the library that it wraps.
    values = {"name": name, "word": word, "scheme": scheme, "module": f"{word}_plugin"}
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        raise PluginFailure(f"{folder} exists already") from None
    try:
        for template, place in _TEMPLATES.items():
            path = folder / Template(place).substitute(values)
            path.parent.mkdir(parents=True, exist_ok=True)
            text = files("mcphost.manage").joinpath("templates", f"{template}.in").read_text("utf-8")
            path.write_text(Template(text).substitute(values), "utf-8")
    except BaseException:
        shutil.rmtree(folder)
        raise
