"""Replacing known secrets with `[hidden]`, in the spellings that programs give them and when they are cut short."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

from mcphost import secret_shape
from mcphost.protocol.errors import shorten

HIDDEN = "[hidden]"
MAX_SEARCHED = 2**18  # characters of one text or bytes of one value, since the search runs on the event loop
SHORTEST_SECRET = 8  # A shorter one could be an ordinary word or number.
_SHORTEST_MIXED_SECRET = 6  # one with both letters and other characters
_SHORTEST_OPERATOR_PIECE = 12  # "db-password" must not hide the word "password"
_SHORTEST_CALLER_PIECE = 16
_STUB_LENGTHS = range(4, _SHORTEST_OPERATOR_PIECE)
_ELLIPSIS = re.compile(r"\.{3,}|…".encode())
_MOST_ELLIPSES = 1000  # in one text; no program cuts more, and each takes microseconds to look at
_WORD_BYTES = 4
_SEARCHED_OF_A_NAME = 1000  # characters; more than is kept, so that a secret across the last cut is found whole
_MOST_PASSING = 500  # secrets in each of two generations


class Redactor:
    """Hides a set of secrets. A search takes the same time however many there are.

    It looks for anchors: the shortest start and end of a spelling that are worth hiding. Wherever an anchor lies in a
    text, it covers one of the text's aligned 4-byte words, so one pass over those words tells which anchors to try.
    """

    def __init__(self, shortest_piece: Callable[[int], int], *, hides_stubs: bool = False) -> None:
        """`shortest_piece` says how much of the start or end of a secret of some length is hidden by itself.

        A stub is a still shorter start or end that stands beside an ellipsis.
        """
        self._shortest_piece = shortest_piece
        self._hides_stubs = hides_stubs
        self._first_stubs: set[bytes] = set()
        self._last_stubs: set[bytes] = set()
        self._known: set[str] = set()
        self._spellings: dict[bytes, set[bytes]] = {}  # by anchor
        self._anchors: dict[int, set[bytes]] = {}  # by word
        self._short_anchors: set[bytes] = set()  # too short to be sure of covering a word

    def add(self, secret: str) -> None:
        for line in {line.strip() for line in secret.splitlines()} - self._known:
            self._known.add(line)
            is_mixed = any(map(str.isalpha, line)) and not line.isalpha()
            if len(line) >= (_SHORTEST_MIXED_SECRET if is_mixed else SHORTEST_SECRET):
                # The start of a URL or a path is shared with harmless ones.
                has_pieces = "://" not in line and not line.startswith("/")
                for spelling in map(_to_bytes, _spellings_of(line)):
                    self._index(spelling, self._shortest_piece(len(spelling)) if has_pieces else len(spelling))
                    if has_pieces and self._hides_stubs:
                        self._first_stubs.update(spelling[:length] for length in _STUB_LENGTHS)
                        self._last_stubs.update(spelling[-length:] for length in _STUB_LENGTHS)

    @property
    def count(self) -> int:
        return len(self._known)

    def _index(self, spelling: bytes, piece: int) -> None:
        for anchor in (spelling[:piece], spelling[-piece:]):
            self._spellings.setdefault(anchor, set()).add(spelling)
            if len(anchor) < 2 * _WORD_BYTES - 1:
                self._short_anchors.add(anchor)
            else:
                for offset in range(_WORD_BYTES):
                    self._anchors.setdefault(_words(anchor[offset:])[0], set()).add(anchor)

    def hide(self, value: Any) -> Any:
        """A text or a JSON value without the secrets. What is too large to search is left out."""
        if not self._spellings:
            return value
        if isinstance(value, str):
            return self._hide_text(shorten(value, MAX_SEARCHED))
        with suppress(RecursionError, UnicodeError):
            if not isinstance(value, dict | list) or len(msgspec.json.encode(value, enc_hook=str)) <= MAX_SEARCHED:
                return self._hide_within(value)
        return {"omitted": "too large to search for secrets"}

    def _hide_within(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._hide_text(value)
        if isinstance(value, dict):
            return {self._hide_within(key): self._hide_within(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._hide_within(each) for each in value]
        return HIDDEN if type(value) is int and value > 10**7 and str(value) in self._known else value

    def _hide_text(self, text: str) -> str:
        if len(text) < _SHORTEST_MIXED_SECRET:
            return text
        data = _to_bytes(text)
        anchors = self._short_anchors.union(*(self._anchors[word] for word in self._anchors.keys() & _words(data)))
        spans = [span for anchor in anchors for span in self._spans(data, anchor)]
        parts, done = [], 0
        for start, end in sorted([*spans, *self._stub_spans(data)] if self._hides_stubs else spans):
            if start >= done:
                parts += [data[done:start], HIDDEN.encode()]
            done = max(done, end)
        return b"".join([*parts, data[done:]]).decode(errors="replace") if parts else text

    def _spans(self, data: bytes, anchor: bytes) -> Iterator[tuple[int, int]]:
        """Each place of `anchor`, widened for as long as the text goes on to match a secret."""
        end = 0
        while (start := data.find(anchor, end)) >= 0:
            end = start + len(anchor)
            for spelling in self._spellings[anchor]:
                if spelling.startswith(anchor):
                    yield start, start + _common_length(spelling, data[start : start + len(spelling)])
                if spelling.endswith(anchor):
                    yield end - _common_length(spelling[::-1], data[max(0, end - len(spelling)) : end][::-1]), end

    def _stub_spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        for cut in islice(_ELLIPSIS.finditer(data), _MOST_ELLIPSES):
            start, end = cut.span()
            for length in _STUB_LENGTHS:
                if start >= length and data[start - length : start] in self._first_stubs:
                    yield start - length, start
                if (stub := data[end : end + length]) in self._last_stubs:
                    yield end, end + len(stub)


def without_own_secrets(data: bytes) -> bytes:
    return secret_shape.IN_BYTES.sub(HIDDEN.encode(), data)


def redactor_for_callers() -> Redactor:
    return Redactor(lambda size: max(_SHORTEST_CALLER_PIECE, size // 2))


class HostSecrets:
    """The secrets that one host has read, and who is kept from seeing which.

    A caller whose words come back in an error can tell whether they were hidden. So that this is no way to guess a
    secret letter by letter, callers are kept only from the plugin's own secrets, and from pieces of half or more.
    """

    def __init__(self) -> None:
        self._all = Redactor(lambda _: _SHORTEST_OPERATOR_PIECE, hides_stubs=True)
        self._by_plugin: dict[str, Redactor] = {}
        self._passing: dict[str, list[Redactor]] = {}  # by plugin, the newest first

    def add(self, secret: str, plugin: str | None = None) -> None:
        if not secret:
            return
        self._all.add(secret)
        if plugin is not None:
            own = self._by_plugin.setdefault(plugin, redactor_for_callers())
            own.add(secret)

    def add_passing(self, secret: str, plugin: str) -> None:
        """For one of an endless series, such as people's tokens. Add it at each use: only the latest are kept."""
        kept = self._passing.setdefault(plugin, [])
        if not kept or kept[0].count >= _MOST_PASSING:
            kept[:] = [Redactor(lambda size: max(_SHORTEST_OPERATOR_PIECE, size // 4)), *kept[:1]]
        kept[0].add(secret)

    def has_any(self, plugin: str) -> bool:
        return plugin in self._by_plugin

    def hide_from_operator(self, value: Any, author: str | None = None) -> Any:
        """`author` is the plugin that wrote it, if one did. People choose their keys, so those hide nothing else."""
        value = self._all.hide(value)  # This comes first, so that nobody's key can cut up one of the host's secrets.
        for each in self._passing.get(author or "", ()):
            value = each.hide(value)
        return value

    def hide_in_request(self, text: str, plugin: str | None = None) -> str:
        """A caller's words may also hold a secret that mcphost has made, of which it knows only the shape."""
        return secret_shape.IN_CUT_TEXT.sub(HIDDEN, self.hide_from_operator(text, plugin))

    def quote_name(self, name: str) -> str:
        """The start of a name that a caller has made up, fit for the log and the audit trail."""
        return shorten(self.hide_in_request(name[:_SEARCHED_OF_A_NAME]))

    def hide_from_caller(self, plugin: str, value: Any) -> Any:
        return own.hide(value) if (own := self._by_plugin.get(plugin)) else value


def _spellings_of(secret: str) -> set[str]:
    data = _to_bytes(secret)
    in_urls = {quote_plus(data), *(quote(data, safe) for safe in ("", "/", "!*'()", "!$&'()*+,;=:@/?"))}
    in_urls |= {re.sub("%..", lambda escape: escape[0].lower(), each) for each in in_urls}
    escaped_twice = {again for once in _escapes_of(secret) for again in _escapes_of(once)}
    return in_urls | escaped_twice | set(_in_base64(data))


def _escapes_of(text: str) -> set[str]:
    """The text itself, and as JSON and Python quote it. Python escapes `'` only in a string that has `"` too."""
    as_json = {json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    as_python = {repr(text)[1:-1], repr('"' + text)[2:-1], repr(_to_bytes(text))[2:-1]}
    return {text, *as_json, *(each.replace("/", r"\/") for each in as_json), *as_python}


def _in_base64(data: bytes) -> Iterator[str]:
    """The characters that depend on `data` alone, at each of its three alignments, as after the user in `Basic`."""
    for lead in range(3):
        yield base64.b64encode(bytes(lead) + data).decode()[(0, 2, 3)[lead] : (lead + len(data)) * 4 // 3]


def _common_length(whole: bytes, found: bytes) -> int:
    if whole.startswith(found):
        return len(found)
    return next(position for position, byte in enumerate(found) if byte != whole[position])


def _to_bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _words(data: bytes) -> memoryview:
    return memoryview(data)[: len(data) - len(data) % _WORD_BYTES].cast("I")
