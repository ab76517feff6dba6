"""From a caller's path to an open file, without leaving the roots."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from pathlib import Path

from mcphost import ToolError
from mcphost_files.names import composed, printable, unescaped

_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def is_folder(descriptor: int) -> bool:
    return stat.S_ISDIR(os.fstat(descriptor).st_mode)


def _check_ordinary(status: os.stat_result) -> None:
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        raise OSError(errno.EINVAL, "Not a regular file or a folder")


@contextmanager
def _descriptor(name: str, flags: int, folder: int | None) -> Iterator[int]:
    descriptor = os.open(name, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def open_child(folder: int, name: str) -> Iterator[int]:
    """A regular file or a folder, never a link. Checked before, as opening a device may act, and after, for swaps."""
    _check_ordinary(os.stat(name, dir_fd=folder, follow_symlinks=False))
    with _descriptor(name, _READ, folder) as descriptor:
        _check_ordinary(os.fstat(descriptor))
        yield descriptor


class Roots:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = list(dict.fromkeys(folder.resolve() for folder in folders))
        self.outermost = [folder for folder in self.folders if set(folder.parents).isdisjoint(self.folders)]
        self._spellings = [*self.folders, *(Path(os.path.normpath(folder.absolute())) for folder in folders)]

    def locate(self, path: str) -> Path:
        """Where `path` leads now. One that is plainly outside is refused unseen, so that errors tell nothing of it."""
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        spelled = Path(os.path.normpath(self.folders[0] / unescaped(path)))
        # Two roots may differ only in their accents' form, and then the one that is spelt exactly is meant.
        for root in sorted(self._spellings, key=spelled.is_relative_to, reverse=True):
            if Path(composed(str(spelled))).is_relative_to(composed(str(root))):
                with self._explained(spelled):
                    real = Path(os.path.realpath(reduce(self._child, spelled.parts[len(root.parts) :], root)))
                if self._holds(real):
                    return real
                break
        raise ToolError(f"{path} is outside the roots, which are: {', '.join(map(printable, self.folders))}.")

    def _holds(self, real: Path) -> bool:
        return any(map(real.is_relative_to, self.folders))

    def _child(self, folder: Path, name: str) -> Path:
        """The entry called `name`, or else the one whose name differs only in its accents' form."""
        if name.isascii() or os.path.lexists(folder / name) or not self._holds(real := Path(os.path.realpath(folder))):
            return folder / name
        with self.open(real) as descriptor:
            alike = [each for each in os.listdir(descriptor) if composed(each) == composed(name)]  # noqa: PTH208
        if len(alike) > 1:
            raise ToolError(f"Several names look like {printable(name)}. Spell it as list_directory does.")
        return folder / (alike[0] if alike else name)

    @contextmanager
    def open(self, real: Path) -> Iterator[int]:
        """Go down a located path one name at a time, following no link: one there now was swapped in since."""
        with self._explained(real), ExitStack() as opened:
            folder = None
            for name in real.parent.parts:
                folder = opened.enter_context(_descriptor(name, _PASS_THROUGH, folder))
            assert folder is not None
            yield opened.enter_context(open_child(folder, real.name or "."))

    def show(self, real: Path) -> str:
        """The shortest spelling that the tools accept."""
        return printable(real.relative_to(self.folders[0]) if real.is_relative_to(self.folders[0]) else real)

    @contextmanager
    def _explained(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = " Use glob_files or list_directory to find it." if error.errno == errno.ENOENT else ""
            raise ToolError(f"{self.show(path)}: {error.strerror}.{advice}") from None
