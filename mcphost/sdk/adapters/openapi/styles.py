"""Writing a value into a URL, a header or a form, by OpenAPI's `style` and `explode`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

from mcphost.sdk.adapters.openapi.shapes import EncodingObject

Escape = Callable[[str], str]
Pairs = list[tuple[str, str]]

escaped: Escape = partial(quote, safe="")
# Even where reserved characters are allowed, those that would end the value or change its meaning are escaped.
_with_reserved: Escape = partial(quote, safe=":/?@!$'()*,%")
# RFC 6265 allows these in a cookie's value, and few servers decode one.
_in_cookie: Escape = partial(quote, safe="!#$%&'()*+/:<=>?@[]^`{|}")
_STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")
_DELIMITERS = {"form": ",", "spaceDelimited": " ", "pipeDelimited": "|", "deepObject": ","}
# The first is the default.
_STYLES = {"path": ("simple", "label", "matrix"), "query": (*_DELIMITERS,), "header": ("simple",), "cookie": ("form",)}


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():  # JSON Schema takes 2.0 for an integer, and few servers do.
        return str(int(value))
    return "" if value is None else msgspec.json.encode(value).decode()


@dataclass(frozen=True, slots=True)
class Style:
    name: str
    explode: bool
    escape: Escape = escaped

    @classmethod
    def declared(cls, given: EncodingObject, location: str) -> "Style":
        name = given.style or _STYLES[location][0]
        if name not in _STYLES[location]:
            raise ValueError(f"the style {name} is not defined for a {location} parameter")
        escapes: dict[str, Escape] = {"header": str, "cookie": _in_cookie}
        in_url = _keeping_reserved if given.allow_reserved and location == "query" else escaped
        return cls(name, name == "form" if given.explode is None else given.explode, escapes.get(location, in_url))

    def text(self, name: str, value: Any) -> str:
        """For a path or a header."""
        if self.name == "matrix":
            return "".join(f";{key}={each}" if each else f";{key}" for key, each in self.pairs(name, value))
        if self.explode and isinstance(value, dict):
            items = [f"{key}={each}" for key, each in self.pairs(name, value)]
        else:
            items = self._items(value)
        return ",".join(items) if self.name == "simple" else "." + ("." if self.explode else ",").join(items)

    def pairs(self, name: str, value: Any) -> Pairs:
        """For a query, a cookie or a form. Null and what is empty give none."""
        escape_name = str if self.escape is str else escaped
        if not isinstance(value, list | dict):
            return [] if value is None else [(escape_name(name), self.escape(text_of(value)))]
        if self.name == "deepObject":
            members = list(_leaves(name, value))
        elif self.explode:
            named = value.items() if isinstance(value, dict) else [(name, value)]
            members = [(key, each) for key, one in named for each in (one if isinstance(one, list) else [one])]
        else:
            delimiter = _DELIMITERS.get(self.name, ",")
            joint = delimiter if delimiter == "," else escape_name(delimiter)
            return [(escape_name(name), joint.join(self._items(value)))] if value else []
        return [(escape_name(key), self.escape(text_of(each))) for key, each in members if each is not None]

    def _items(self, value: Any) -> list[str]:
        if isinstance(value, dict):
            value = [each for pair in value.items() if pair[1] is not None for each in pair]
        return [self.escape(text_of(each)) for each in (value if isinstance(value, list) else [value])]


def joined(pairs: Pairs, separator: str = "&") -> str:
    return separator.join([f"{name}={value}" for name, value in pairs])


def _keeping_reserved(text: str) -> str:
    return _STRAY_PERCENT.sub("%25", _with_reserved(text))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """OpenAPI defines one level of brackets. Further levels and arrays are as Rails, PHP and Stripe read them."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{name}[{key}]", each)
    else:
        yield name, value
