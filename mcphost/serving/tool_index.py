"""A full-text index of tools, on SQLite's FTS5. Its methods block, and all belong on one thread."""

import re
import sqlite3
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any

import msgspec

from mcphost.access.policy import Rights, may_use
from mcphost.hosting.catalog.items import Item

_MOST_QUERY_WORDS = 40
_MOST_CHARACTERS = 4000  # that are read of a tool's description, and of its parameters
_MOST_PARAMETERS = 100
_MOST_CANDIDATES, _MOST_SCORED_MATCHES = 250, 4000
_MOST_COMMON_WORDS = 10_000
_MOST_CALLERS = 256  # with different rights, whose usable tools are remembered

# Chinese and Japanese have no spaces, so each of their characters is a word.
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W_{_IDEOGRAPHS}]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# These are rare in tools' descriptions and common in questions, so they would outweigh the words that matter.
_FUNCTION_WORDS = frozenset(
    """a about above after again all also am an and any are as at be because been before being below between both but by
    can could d did do does doing don during each few for from further had has have having he her here hers him his how
    i if in into is it its just ll m me more most my myself no nor not of on once only or other our ours out over own
    please re s same she should so some such t than that the their them then there these they this those through to too
    under until ve very was we were what when where which while who whom why will with would you your yours""".split()  # noqa: SIM905
)

# What tools' names say, and what people say for it.
_SYNONYMS = [
    {"create", "make", "new", "add"},
    {"delete", "remove", "erase"},
    {"update", "edit", "change", "modify"},
    {"search", "find", "lookup"},
    {"directory", "folder"},
]

# Names are also in a table of their own, where a long description cannot lessen their weight.
_CREATE = """
    CREATE VIRTUAL TABLE names USING fts5(name, content='', tokenize='porter');
    CREATE VIRTUAL TABLE texts USING fts5(name, description, details, content='', tokenize='porter');"""
# One statement for each table, so that SQLite works for long without the interpreter's lock.
_FILL = [
    "INSERT INTO names (rowid, name) SELECT key, json_extract(value, '$[0]') FROM json_each(?)",
    """INSERT INTO texts (rowid, name, description, details) SELECT
    key, json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]') FROM json_each(?)""",
]
_COUNT = "SELECT count(*) FROM texts WHERE texts MATCH ?"
# The plus signs keep SQLite from running a match again for each candidate.
_SEARCH = """
    WITH chosen AS (SELECT rowid FROM texts WHERE texts MATCH :candidates AND substr(:usable, rowid + 1, 1) = x'01')
    SELECT tool FROM (
        SELECT rowid AS tool, bm25(texts, 1, 1, 0.6) AS score FROM texts WHERE texts MATCH :scored AND +rowid IN chosen
        UNION ALL
        SELECT rowid, 0.25 * bm25(names) FROM names WHERE names MATCH :scored AND +rowid IN chosen
    ) GROUP BY tool ORDER BY sum(score), tool LIMIT :limit"""


class ToolIndex:
    def __init__(self, tools: Sequence[Item]) -> None:
        self._tools = tools
        self._by_name: dict[str, list[int]] = {}
        for position, tool in enumerate(tools):
            self._by_name.setdefault(_letters_of(tool.key), []).append(position)
        self._common_words: dict[str, int] = {}
        self._usable: dict[Rights, bytes] = {}
        self._database = sqlite3.connect(":memory:", check_same_thread=False)  # Any thread may collect it.
        self._database.executescript(_CREATE)
        texts = msgspec.json.encode([_texts_of(tool) for tool in tools]).decode()
        with self._database:
            for statement in _FILL:
                self._database.execute(statement, [texts])

    def __del__(self) -> None:
        self._database.close()

    def search(self, query: str, rights: Rights, limit: int) -> list[Item]:
        """The best of the tools that `rights` allow. One whose name is the whole query comes first."""
        usable, words = self._usable_by(rights), _words(query)
        wanted = list(dict.fromkeys(_telling(words) or words))[:_MOST_QUERY_WORDS]
        named = [position for position in self._by_name.get(_letters_of(query), ()) if usable[position]]
        named.sort(key=lambda position: self._tools[position].key != query)
        found = dict.fromkeys([*named, *self._best(wanted, usable, limit)])
        return [self._tools[position] for position in islice(found, limit)]

    def _best(self, words: list[str], usable: bytes, limit: int) -> list[int]:
        counts = {word: count for word in words if (count := self._count(word))}
        found = []
        for candidates, scored in _attempts(counts):
            values = {"candidates": candidates, "scored": scored, "usable": usable, "limit": limit}
            if len(found := self._database.execute(_SEARCH, values).fetchall()) == limit:
                break
        return [position for (position,) in found]

    def _count(self, word: str) -> int:
        """How many tools have it. Only a common word's count is slow to get, and there are few of those to keep."""
        if (count := self._common_words.get(word)) is None:
            [count] = self._database.execute(_COUNT, [_joined("OR", [word])]).fetchone()
            if count > _MOST_CANDIDATES and len(self._common_words) < _MOST_COMMON_WORDS:
                self._common_words[word] = count
        return int(count)

    def usable(self, rights: Rights) -> list[Item]:
        return [tool for tool, is_usable in zip(self._tools, self._usable_by(rights), strict=True) if is_usable]

    def _usable_by(self, rights: Rights) -> bytes:
        """A byte for each tool, so that the query itself can pass over the others."""
        if (usable := self._usable.get(rights)) is None:
            if len(self._usable) >= _MOST_CALLERS:
                self._usable.clear()
            usable = self._usable[rights] = bytes(may_use(rights, tool.facts) for tool in self._tools)
        return usable


def _attempts(counts: dict[str, int]) -> Iterator[tuple[str, str]]:
    """Expressions for which tools to score, and by which words. Each attempt takes in more tools than the last.

    Scoring is most of a search's cost, and common words add little to a score. So the rarest words are tried first.
    """
    words = sorted(counts, key=counts.__getitem__)
    totals = list(accumulate(map(counts.__getitem__, words)))
    rare, scored = bisect_right(totals, _MOST_CANDIDATES), bisect_right(totals, _MOST_SCORED_MATCHES)
    if not rare and len(words) > 1:
        yield _joined("AND", words[:2]), _joined("OR", words[: max(scored, 2)])
    for taken in sorted({rare, min(rare + 1, len(words)), len(words)} - {0}):
        yield _joined("OR", words[:taken]), _joined("OR", words[: max(scored, taken)])


def _joined(operator: str, words: list[str]) -> str:
    """A word holds only letters and digits, and in quotes none is an operator."""
    return f" {operator} ".join(f'"{word}"' for word in words)


def _words(text: str) -> list[str]:
    """`getUser` gives get, user and getuser, since GitHub is also written github."""
    words = []
    for word in _WORD.findall(unicodedata.normalize("NFKC", text)):
        words.append(lower := word.lower())
        if word[1:] != lower[1:] and len(parts := _HUMP.split(word)) > 1:
            words += map(str.lower, parts)
    return words


def _letters_of(name: str) -> str:
    """The same for `get_user`, `getUser` and "get user"."""
    return "".join(_WORD.findall(name)).lower()


def _telling(words: list[str]) -> list[str]:
    return [word for word in words if word not in _FUNCTION_WORDS]


def _texts_of(tool: Item) -> list[str]:
    """The words of its names, its description, and its details: parameters, and synonyms of its names."""
    listing = tool.listing
    title = listing.get("title") or listing.get("annotations", {}).get("title", "")
    names = dict.fromkeys(_words(f"{tool.key} {title[:_MOST_CHARACTERS]}"))
    description = _telling(_words(f"{tool.plugin} {listing.get('description', '')[:_MOST_CHARACTERS]}"))
    parameters = islice(listing["inputSchema"].get("properties", {}).items(), _MOST_PARAMETERS)
    about_parameters = " ".join(_parameter_text(name, schema) for name, schema in parameters)[:_MOST_CHARACTERS]
    synonyms = sorted({word for group in _SYNONYMS if not group.isdisjoint(names) for word in group} - names.keys())
    details = dict.fromkeys([*synonyms, *_telling(_words(about_parameters))])
    return [" ".join(words) for words in (names, description, details)]


def _parameter_text(name: str, schema: Any) -> str:
    if not isinstance(schema, dict):
        return name
    texts = [name, schema.get("description"), *schema.get("enum", [])[:_MOST_PARAMETERS]]
    return " ".join(text[:_MOST_CHARACTERS] for text in texts if isinstance(text, str))
