"""List, read, glob and search files under configured roots. Nothing here writes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from mcphost import Context, Plugin, Setup, ToolError
from mcphost_files.budget import Budget, Spent
from mcphost_files.globs import Glob
from mcphost_files.names import printable
from mcphost_files.results import Entry, Listing, Matches, Paths, Position, Text
from mcphost_files.roots import Roots, is_folder
from mcphost_files.searching import Search
from mcphost_files.text import NotText, known_encoding, pieces, repaired
from mcphost_files.walking import entries, walk


def _folder(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError(f"{printable(path.absolute())} is not a folder")
    return path


class Settings(BaseModel):
    roots: list[Annotated[Path, AfterValidator(_folder)]] = Field(min_length=1, description="The folders to expose")
    encoding: Annotated[str, AfterValidator(known_encoding)] = Field(
        "utf-8", description="Of files with no byte order mark"
    )
    max_characters: int = Field(50_000, ge=5000, description="Of text and paths in one reply")
    max_seconds: float = Field(10, gt=0, description="For one call")


plugin = Plugin(settings=Settings)
tool = plugin.tool(annotations={"readOnlyHint": True, "openWorldHint": False})

Place = Annotated[str, Field(max_length=4096, description="Relative to the first root, or absolute under any root")]
Limit = Annotated[int, Field(ge=1, le=1000)]
Ordinal = Annotated[int, Field(ge=1)]
Pattern = Annotated[str, Field(min_length=1, max_length=500)]
Encoding = Annotated[
    str | None, Field(max_length=40, description="Of files with no byte order mark, such as cp1252 or shift_jis")
]


@plugin.lifespan
def resolve_roots(setup: Setup) -> Iterator[Roots]:
    yield Roots(setup.settings.roots)


def _starts(roots: Roots, path: str | None) -> list[Path]:
    return roots.outermost if path is None else [roots.locate(path)]


def _encoding(ctx: Context, asked: str | None) -> str:
    try:
        return known_encoding(asked or ctx.settings.encoding)
    except ValueError as error:
        raise ToolError(f"{error}.") from None


@tool
def list_roots(ctx: Context) -> dict[str, list[str]]:
    """List the folders that the file tools can reach. Relative paths start at the first."""
    return {"roots": [printable(folder) for folder in ctx.lifespan.folders]}


@tool
def list_directory(
    ctx: Context, path: Place = ".", offset: Annotated[int, Field(ge=0)] = 0, limit: Limit = 200
) -> Listing:
    """List one folder in order of name, hidden entries included, with each one's kind, size and time of change."""
    roots, budget, listed = ctx.lifespan, Budget(ctx, limit), []
    real = roots.locate(path)
    with roots.open(real) as folder, budget.until_spent("Add the number of entries to offset to go on."):
        if not is_folder(folder):
            raise ToolError(f"{path} is a file: use read_file.")
        for entry in entries(folder, budget)[offset:]:
            budget.spend_on_result(shown := roots.show(real / entry.name))
            with suppress(FileNotFoundError):
                listed.append(Entry.of(shown, entry.stat(follow_symlinks=False)))
    return Listing(entries=listed, truncated=budget.truncated, notes=budget.notes)


@tool
def read_file(
    path: Place,
    ctx: Context,
    line: Ordinal = 1,
    column: Ordinal = 1,
    max_lines: Ordinal = 2000,
    encoding: Encoding = None,
) -> Text:
    """Read a text file from a line and column, both counted from 1. A long file comes in parts: follow `next`."""
    roots, budget = ctx.lifespan, Budget(ctx)
    real, room, last_line = roots.locate(path), ctx.settings.max_characters, 0
    parts: list[str] = []
    following = None
    with roots.open(real) as file:
        if is_folder(file):
            raise ToolError(f"{path} is a folder: use list_directory.")
        try:
            for piece in pieces(file, _encoding(ctx, encoding)):
                budget.check_time()
                last_line = piece.line
                if piece.line < line:
                    continue
                skipped = max(0, column - piece.column) if piece.line == line else 0
                taken = piece.text[skipped : skipped + room] if piece.line < line + max_lines else ""
                taken, doubts = repaired(taken)
                for doubt in doubts:
                    budget.note(doubt, roots.show(real), piece.line)
                parts.append(taken)
                room -= len(taken)
                if skipped + len(taken) < len(piece.text):
                    following = Position(line=piece.line, column=piece.column + skipped + len(taken))
                    break
        except NotText:
            size = os.fstat(file).st_size
            raise ToolError(f"{path} is a binary file of {size} bytes, or text in another encoding.") from None
        except Spent as limit:
            raise ToolError(f"{limit} It had reached line {last_line}.") from None
    if line > max(last_line, 1):
        raise ToolError(f"{path} has only {last_line} lines.")
    return Text(path=roots.show(real), text="".join(parts), next=following, notes=budget.notes)


@tool
def glob_files(pattern: Pattern, ctx: Context, path: Place | None = None, limit: Limit = 200) -> Paths:
    """Find files and folders by a glob such as `src/**/*.{py,md}`, under `path` or else under every root.

    `**` spans folders. Wildcards skip names that start with a dot, and links to folders are not entered.
    """
    roots, glob, budget, paths = ctx.lifespan, Glob.parse(pattern), Budget(ctx, limit), []
    with budget.until_spent("Narrow the pattern or path."):
        for start in _starts(roots, path):
            for found in walk(roots, start, glob, budget):
                budget.spend_on_result(shown := roots.show(found.path))
                paths.append(shown)
    return Paths(paths=paths, truncated=budget.truncated, notes=budget.notes)


@tool
def search_files(
    pattern: Pattern,
    ctx: Context,
    path: Place | None = None,
    glob: Annotated[Pattern, Field(description="The files to search. One with no slash matches at any depth")] = "*",
    literal: Annotated[bool, Field(description="The pattern is plain text")] = False,
    ignore_case: bool = False,
    limit: Limit = 100,
    encoding: Encoding = None,
) -> Matches:
    r"""Find the lines that match a regular expression (RE2), in the file or folder `path` or else under every root.

    Binary files and links are skipped, and so are names that start with a dot unless `path` or `glob` spells them.
    \w, \b and [[:alpha:]] know only ASCII: \pL is a letter of any alphabet.
    """
    roots, budget, matches = ctx.lifespan, Budget(ctx, limit), []
    search = Search(roots, budget, pattern, _encoding(ctx, encoding), literal=literal, ignore_case=ignore_case)
    wanted = Glob.parse(glob if "/" in glob else f"**/{glob}")
    with budget.until_spent("Narrow the pattern, path or glob."):
        for start in _starts(roots, path):
            for match in search.under(start, wanted):
                budget.spend_on_result(match.path, match.text)
                matches.append(match)
    return Matches(matches=matches, truncated=budget.truncated, notes=budget.notes)
