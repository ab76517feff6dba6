"""A full-text index of tools, on SQLite's FTS5. Its methods block, and all belong on one thread."""

import re
import sqlite3
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any

import msgspec

from mcphost.access.policy import Rights, may_use
from mcphost.hosting.catalog.items import Item
from mcphost.serving.search_labels import Labels
from mcphost.serving.search_words import SYNONYMS, letters_of, parts_of, telling, words_of

_MOST_QUERY_WORDS = 40
_MOST_CHARACTERS = 4000  # that are read of a tool's description, and of its parameters
_MOST_PARAMETERS = 100
_MOST_CANDIDATES, _MOST_SCORED_MATCHES = 250, 4000
_MOST_RERANKED = 20
_LABEL_WEIGHT = 2.0  # of a perfect fit, where the best BM25 score counts 1
_MOST_COMMON_WORDS = 10_000
_MOST_CALLERS = 256  # with different rights, whose usable tools are remembered

_TAG = re.compile(r"</?\w+>")
_SENTENCE_END = re.compile(r"\.\s|\n")
_MOST_LABEL_CHARACTERS = 200

_CREATE = """
    CREATE VIRTUAL TABLE texts USING fts5(name, description, details, content='', tokenize='porter');
    CREATE VIRTUAL TABLE scratch USING fts5(word, content='', tokenize='porter');
    CREATE VIRTUAL TABLE stems USING fts5vocab(scratch, instance);"""
# One statement, so that SQLite works for long without the interpreter's lock.
_FILL = """INSERT INTO texts (rowid, name, description, details) SELECT
    key, json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]') FROM json_each(?)"""
_COUNT = "SELECT count(*) FROM texts WHERE texts MATCH ?"
_MATCHES = "SELECT rowid FROM texts WHERE texts MATCH ? AND substr(?, rowid + 1, 1) = x'01' LIMIT ?"
# The plus sign keeps SQLite from running the match again for each candidate.
_SEARCH = """SELECT rowid, -bm25(texts, 1, 1, 0.6) AS score FROM texts
    WHERE texts MATCH :scored AND +rowid IN (SELECT value FROM json_each(:chosen)) ORDER BY score DESC, rowid"""


class ToolIndex:
    def __init__(self, tools: Sequence[Item]) -> None:
        self._tools = tools
        listings = [tool.listing for tool in tools]
        self._by_name: dict[str, list[int]] = {}
        for names in ([tool.key for tool in tools], map(_title_of, listings)):
            for position, name in enumerate(names):
                if letters := letters_of(name):
                    self._by_name.setdefault(letters, []).append(position)
        self._common_words: dict[str, int] = {}
        self._usable: dict[Rights, bytes] = {}
        self._database = sqlite3.connect(":memory:", check_same_thread=False)  # Any thread may collect it.
        self._database.executescript(_CREATE)
        texts = msgspec.json.encode(list(map(_texts_of, tools, listings))).decode()
        with self._database:
            self._database.execute(_FILL, [texts])
        self._labels = Labels(list(map(_labels_of, tools, listings)), [tool.plugin for tool in tools], self._stems)

    def __del__(self) -> None:
        self._database.close()

    def search(self, query: str, rights: Rights, limit: int) -> list[Item]:
        """The best of the tools that `rights` allow. One whose name or title is the whole query comes first."""
        usable, words = self._usable_by(rights), words_of(query)
        wanted = list(dict.fromkeys(telling(words) or words))[:_MOST_QUERY_WORDS]
        named = [position for position in self._by_name.get(letters_of(query), ()) if usable[position]]
        named.sort(key=lambda position: self._tools[position].key != query)
        found = dict.fromkeys([*named, *self._best(wanted, usable, limit)])
        return [self._tools[position] for position in islice(found, limit)]

    def _best(self, words: list[str], usable: bytes, limit: int) -> list[int]:
        """The best by BM25 and those whose labels are likeliest to fit, ranked by both measures."""
        counts = {word: count for word in words if (count := self._count(word))}
        if not counts:
            return []
        fit = self._labels.fit_to(words)
        likely = fit.likeliest(usable, _MOST_RERANKED)
        rarest = sorted(counts, key=counts.__getitem__)
        totals = list(accumulate(map(counts.__getitem__, rarest)))
        chosen: set[int] = set()
        for expression, taken in _attempts(rarest, bisect_right(totals, _MOST_CANDIDATES)):
            chosen.update(row[0] for row in self._database.execute(_MATCHES, [expression, usable, _MOST_CANDIDATES]))
            scored = rarest[: max(taken, bisect_right(totals, _MOST_SCORED_MATCHES))]
            if len(chosen) >= limit:
                break
        values = {"chosen": msgspec.json.encode([*chosen, *likely]).decode(), "scored": _joined("OR", scored)}
        scores: dict[int, float] = dict(self._database.execute(_SEARCH, values))
        best = max(scores.values(), default=1)
        return sorted(
            dict.fromkeys([*islice(scores, max(limit, _MOST_RERANKED)), *likely]),
            key=lambda tool: -scores.get(tool, 0) / best - _LABEL_WEIGHT * fit.of(tool),
        )

    def _stems(self, words: list[str]) -> dict[str, str]:
        """FTS5 shows a word's stem only once it has indexed the word."""
        fill = "INSERT INTO scratch (rowid, word) SELECT key, value FROM json_each(?)"
        try:
            self._database.execute(fill, [msgspec.json.encode(words).decode()])
            stems = dict(self._database.execute("SELECT doc, term FROM stems"))
        finally:
            self._database.rollback()
        return {word: stems.get(position, word) for position, word in enumerate(words)}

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


def _attempts(words: list[str], rare: int) -> Iterator[tuple[str, int]]:
    """Expressions for which tools to score, and how many of `words` each uses. Each takes in more tools than the last.

    Scoring is most of a search's cost, and common words add little to a score. So the rarest words are tried first.
    """
    if not rare and len(words) > 1:
        yield _joined("AND", words[:2]), 2
    for taken in sorted({rare, min(rare + 1, len(words)), len(words)} - {0}):
        yield _joined("OR", words[:taken]), taken


def _joined(operator: str, words: list[str]) -> str:
    """A word holds only letters and digits, and in quotes none is an operator."""
    return f" {operator} ".join(f'"{word}"' for word in words)


def _title_of(listing: dict[str, Any]) -> str:
    title: str = listing.get("title") or listing.get("annotations", {}).get("title", "")
    return title[:_MOST_LABEL_CHARACTERS]


def _labels_of(tool: Item, listing: dict[str, Any]) -> list[list[str]]:
    """The words of its name, and of its title or else its first sentence."""
    opening = _TAG.sub("", listing.get("description", "")[:_MOST_LABEL_CHARACTERS]).strip()
    title = _title_of(listing) or _SENTENCE_END.split(opening)[0]
    return [telling(parts_of(tool.key)), telling(parts_of(title))]


def _texts_of(tool: Item, listing: dict[str, Any]) -> list[str]:
    """The words of its names, its description, and its details: parameters, and synonyms of its names."""
    names = dict.fromkeys(words_of(f"{tool.key} {_title_of(listing)}"))
    description = telling(words_of(f"{tool.plugin} {listing.get('description', '')[:_MOST_CHARACTERS]}"))
    parameters = islice(listing["inputSchema"].get("properties", {}).items(), _MOST_PARAMETERS)
    about_parameters = " ".join(_parameter_text(name, schema) for name, schema in parameters)[:_MOST_CHARACTERS]
    synonyms = sorted({word for group in SYNONYMS if not group.isdisjoint(names) for word in group} - names.keys())
    details = dict.fromkeys([*synonyms, *telling(words_of(about_parameters))])
    return [" ".join(words) for words in (names, description, details)]


def _parameter_text(name: str, schema: Any) -> str:
    if not isinstance(schema, dict):
        return name
    texts = [name, schema.get("description"), *schema.get("enum", [])[:_MOST_PARAMETERS]]
    return " ".join(text[:_MOST_CHARACTERS] for text in texts if isinstance(text, str))
