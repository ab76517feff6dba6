"""Resource URIs: the spellings of one with no scheme, and matching against templates in linear time."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import parse_qsl, quote, unquote

import pydantic

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")
_EXPRESSION = re.compile(r"(\{[^{}]*\})")
_VARIABLE = re.compile(r"([A-Za-z0-9_.%]+)(\*|:[0-9]+)?")
_BARE_SCHEME = "resource://"
_ASCII = "".join(map(chr, range(33, 127)))
_TRIMMED = "".join(map(chr, range(33)))
_SEPARATOR = re.compile(r"[/?#]")
_MOST_PARENTS = 32
MAX_URI_LENGTH = 8192

# RFC 6570 operators: the text before the first variable, and between variables.
_OPERATORS = {"": ("", ","), "+": ("", ","), "#": ("#", ","), ".": (".", "."), "/": ("/", "/"), ";": (";", ";")}


def is_bare(uri: str) -> bool:
    return not _SCHEME.match(uri)


def plain_spelling(uri: str) -> str:
    return uri.lstrip("/") if is_bare(uri) else uri


def canonical(uri: str) -> str:
    """The spelling for MCP clients, some of which refuse a whole list over one URI with no scheme."""
    return _BARE_SCHEME + quote(uri.lstrip("/"), safe="") if is_bare(uri) else uri


def canonical_template(template: str) -> str:
    if not is_bare(template):
        return template
    pieces = _EXPRESSION.split(template.lstrip("/"))
    return _BARE_SCHEME + "".join(piece if piece.startswith("{") else quote(piece, safe="") for piece in pieces)


def encoded(text: str) -> str:
    """As clients send it that parse a URI first: spaces and what is not ASCII are percent-encoded."""
    return quote(text, safe=_ASCII)


def decoded(uri: str) -> str:
    """One spelling for a URI however much of it is percent-encoded. It is only for comparing."""
    return unquote(canonical(uri))


@lru_cache(maxsize=1)  # every listener asks about the same URI in turn
def parents(uri: str) -> tuple[str, ...]:
    """What `uri` is a sub-resource of, nearest first: each beginning of it that ends at a separator."""
    ends = [found.start() for found, _ in zip(_SEPARATOR.finditer(uri), range(_MOST_PARENTS), strict=False)]
    return tuple(uri[:cut] for end in reversed(ends) for cut in (end + 1, end) if cut < len(uri))


def has_dot_segments(uri: str) -> bool:
    text = unquote(re.sub(r"[\t\r\n]", "", uri).rstrip(_TRIMMED))  # as a URL parser reads it
    return "\0" in text or not {".", ".."}.isdisjoint(_SEPARATOR.split(text.replace("\\", "/")))


class LooseTemplate:
    """A template whose variables may hold anything. It picks the server for a URI, which then reads it its own way."""

    def __init__(self, template: str) -> None:
        self.start, *rest = texts = [unquote(text) for text in _EXPRESSION.split(canonical_template(template))[::2]]
        self._middle, self._end = list(filter(None, rest[:-1])), rest[-1] if rest else None
        self.fixed_length = sum(map(len, texts))  # Of two that match a URI, the longer is the more particular.

    def matches(self, decoded_uri: str) -> bool:
        if self._end is None:
            return decoded_uri == self.start
        if not decoded_uri.startswith(self.start):
            return False
        position = len(self.start)
        for text in self._middle:
            if (position := decoded_uri.find(text, position)) < 0:
                return False
            position += len(text)
        return decoded_uri.endswith(self._end, position)


class UriSet:
    """URIs and templates that are out of bounds, with the other spellings that a server may take for them."""

    def __init__(self, members: Iterable[str]) -> None:
        members = list(members)
        self._uris = {_flattened(decoded(each)) for each in members if "{" not in each}
        self._templates = [LooseTemplate(each) for each in members if "{" in each]

    def covers(self, uri: str, rival: LooseTemplate | None = None) -> bool:
        """Whether it names `uri`, or has a template for it that is more particular than `rival`."""
        templates = [each for each in self._templates if rival is None or each.fixed_length > rival.fixed_length]
        return bool(self._uris or templates) and any(
            _flattened(text) in self._uris or any(each.matches(text) for each in templates) for text in readings(uri)
        )


def readings(uri: str) -> set[str]:
    """What a server may take `uri` for: parsed as a URL or not, and with or without its query and spare slashes."""
    texts = {uri}
    with contextlib.suppress(ValueError):
        texts.add(str(pydantic.AnyUrl(uri)))  # This follows the same standard as JavaScript's `URL`.
    texts = set(map(decoded, texts | {text.partition("#")[0].partition("?")[0] for text in texts}))
    return texts | {re.sub(r"(?<=[^:/]/)/+|(?<=:///)/+", "", text.replace("\\", "/")) for text in texts}


def _flattened(uri: str) -> str:
    scheme, _, rest = uri.partition(":")
    return "/".join([scheme.lower(), *filter(None, rest.replace("\\", "/").split("/"))])


@dataclass
class _Variable:
    name: str
    spans_segments: bool
    followed_by: str = ""


class UriTemplate:
    """An RFC 6570 template, read backwards. A variable ends at the first occurrence of the text that follows it."""

    def __init__(self, template: str) -> None:
        self.start = ""
        self._variables: list[_Variable] = []
        self._query_start = ""
        self._query_names: list[str] = []
        for piece in filter(None, _EXPRESSION.split(template)):
            if _EXPRESSION.fullmatch(piece):
                self._add_expression(piece[1:-1])
            elif "{" in piece or "}" in piece:
                raise ValueError("its braces do not pair up")
            else:
                self._add_text(piece)
        if any(not variable.followed_by for variable in self._variables[:-1]):
            raise ValueError("two variables have no text between them")
        self.names = [variable.name for variable in self._variables] + self._query_names

    def _add_text(self, text: str) -> None:
        if self._query_names:
            raise ValueError("nothing may follow the query")
        if self._variables:
            self._variables[-1].followed_by += text
        else:
            self.start += text

    def _add_expression(self, expression: str) -> None:
        operator = expression[:1] if expression[:1] in "+#./;?&" else ""
        for position, text in enumerate(expression[len(operator) :].split(",")):
            if not (found := _VARIABLE.fullmatch(text)):
                raise ValueError(f"{{{expression}}} is not a valid expression")
            if operator in ("?", "&"):
                self._query_start = self._query_start or operator
                self._query_names.append(found[1])
                continue
            self._add_text(_OPERATORS[operator][position > 0] + (f"{found[1]}=" if operator == ";" else ""))
            self._variables.append(_Variable(found[1], operator in ("+", "#") or found[2] == "*"))

    def match(self, uri: str) -> dict[str, str] | None:
        """The decoded variables, or None. Outside the query, no value is empty or can lead out of its place."""
        if not uri.startswith(self.start):
            return None
        rest, values = uri[len(self.start) :], {}
        try:
            if self._query_names:
                rest, _, query = rest.partition(self._query_start)
                values = dict(pairs := parse_qsl(query, keep_blank_values=True, errors="strict"))
                if len(values) < len(pairs) or not values.keys() <= set(self._query_names):
                    return None
            for variable in self._variables:
                if variable is not self._variables[-1]:
                    text, found, rest = rest.partition(variable.followed_by)
                    if not found:
                        return None
                elif rest.endswith(variable.followed_by):
                    text, rest = rest.removesuffix(variable.followed_by), ""
                else:
                    return None
                values[variable.name] = value = unquote(text, errors="strict")
                if not _stays_in_place(text, value, variable.spans_segments):
                    return None
        except UnicodeError:
            return None
        return None if rest else values


def _stays_in_place(text: str, value: str, spans_segments: bool) -> bool:
    segments = value.replace("\\", "/").split("/")
    if not segments[0] or "\0" in value or "." in segments or ".." in segments:
        return False
    return spans_segments or (len(segments) == 1 and "?" not in text and "#" not in text)
