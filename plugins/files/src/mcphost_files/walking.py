"""Going through folders by descriptor, so that no link is followed, whenever it appears."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcphost import ToolError
from mcphost_files.budget import Budget
from mcphost_files.globs import Glob
from mcphost_files.roots import Roots, is_folder, open_child

_MAX_DEPTH = 64


class Found(NamedTuple):
    path: Path
    folder: int
    """Open until the walk goes on."""
    is_regular: bool


def entries(folder: int, budget: Budget) -> list[os.DirEntry[str]]:
    found = []
    with os.scandir(folder) as scan:
        for entry in scan:
            budget.check_time()
            found.append(entry)
    return sorted(found, key=lambda entry: entry.name)


def walk(roots: Roots, start: Path, glob: Glob, budget: Budget) -> Iterator[Found]:
    """Whatever matches under `start`, in order of name. A folder that cannot be read is noted and passed over."""

    def visit(folder: int, path: Path, glob: Glob, depth: int) -> Iterator[Found]:
        for entry in entries(folder, budget):
            budget.check_time()
            left, child = glob.after(entry.name), path / entry.name
            if left.matches:
                yield Found(child, folder, entry.is_file(follow_symlinks=False))
            if not (left.goes_deeper and entry.is_dir(follow_symlinks=False)):
                continue
            if depth == _MAX_DEPTH:
                budget.note(f"Skipped (more than {_MAX_DEPTH} folders deep)", roots.show(child))
                continue
            try:
                with open_child(folder, entry.name) as inner:
                    yield from visit(inner, child, left, depth + 1)
            except OSError as error:
                budget.note(f"Skipped ({error.strerror})", roots.show(child))

    with roots.open(start) as top:
        if not is_folder(top):
            raise ToolError(f"{roots.show(start)} is a file, and path must be a folder.")
        yield from visit(top, start, glob, 0)
