"""From a tool's arguments to an HTTP request."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from yarl import URL

from mcphost.protocol.errors import shorten
from mcphost.sdk.adapters.openapi.bodies import BodyWriter
from mcphost.sdk.adapters.openapi.destinations import CredentialPlaces
from mcphost.sdk.adapters.openapi.styles import Pairs, Style, joined
from mcphost.sdk.errors import ArgumentError

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class RestRequest(NamedTuple):
    url: URL
    headers: dict[str, str]
    body: bytes | None


@dataclass(frozen=True, slots=True)
class ParameterPlan:
    argument: str
    name: str
    location: str
    style: Style
    is_json: bool


@dataclass(frozen=True, slots=True)
class BodyPlan:
    writer: BodyWriter
    is_required: bool
    argument: str | None  # that holds the whole body
    properties: dict[str, str]  # or else the property that each argument stands for
    type_argument: str | None  # that picks a media type from a range

    def value_in(self, arguments: dict[str, Any]) -> Any:
        """`arguments` holds no parameter. UNSET means that there is no body."""
        if self.argument:
            return arguments.get(self.argument, msgspec.UNSET)
        value = {self.properties.get(name, name): each for name, each in arguments.items()}
        return value if value or self.is_required else msgspec.UNSET


@dataclass(frozen=True, slots=True)
class RequestPlan:
    """All that is kept of an operation once the description has been read."""

    method: str
    base: URL
    segments: list[list[str]]  # of the path; in each, escaped text and the names of parameters take turns
    fixed_query: str
    accept: str
    parameters: list[ParameterPlan]
    body: BodyPlan | None
    places: CredentialPlaces

    async def build(self, arguments: dict[str, Any], own: CredentialPlaces | None = None) -> RestRequest:
        """It takes what it uses out of `arguments`. `own` holds its caller's account, if any. Raises ArgumentError."""
        places = own or self.places
        headers = {"Accept": self.accept}
        in_path: dict[str, tuple[str, str]] = {}
        pairs: dict[str, Pairs] = {"query": [], "cookie": []}
        for each in self.parameters:
            if (value := arguments.pop(each.argument, None)) is None and each.location != "path":
                continue
            if each.is_json:
                value = msgspec.json.encode(value).decode()
            if each.location == "path":
                in_path[each.name] = each.argument, each.style.text(each.name, value)
            elif each.location == "header":
                headers[each.name] = _header_value(each.argument, each.style.text(each.name, value))
            else:
                pairs[each.location] += self._pairs(each, value)
        if cookie := "; ".join(filter(None, [places.cookie, joined(pairs["cookie"], "; ")])):
            headers["Cookie"] = cookie
        data = None
        if body := self.body:
            chosen_type = (
                _header_value(body.type_argument, arguments.pop(body.type_argument, "")) if body.type_argument else None
            )
            if (value := body.value_in(arguments)) is not msgspec.UNSET:
                data, media_type = await body.writer.write(value, chosen_type)
                headers["Content-Type"] = _header_value("content_type", media_type)
        url = URL.build(
            scheme=self.base.scheme,
            authority=self.base.raw_authority,
            path=self.base.raw_path.rstrip("/") + "/".join([_segment(pieces, in_path) for pieces in self.segments]),
            query_string="&".join(filter(None, [self.fixed_query, joined(pairs["query"] + places.query)])),
            encoded=True,
        )
        return RestRequest(url, headers, data)

    def _pairs(self, parameter: ParameterPlan, value: Any) -> Pairs:
        pairs = parameter.style.pairs(parameter.name, value)
        if isinstance(value, dict):  # Its keys may become names.
            for name, _ in pairs:
                if self.places.reserves(parameter.location, name.partition("%5B")[0]):
                    raise ArgumentError(f"{parameter.argument}: the key {shorten(name)} cannot be set")
        return pairs


def _segment(pieces: list[str], values: dict[str, tuple[str, str]]) -> str:
    if len(pieces) == 1:
        return pieces[0]
    text = "".join([values[piece][1] if position % 2 else piece for position, piece in enumerate(pieces)])
    # No spelling of these is safe, since servers and proxies decode a dot before they shorten the path.
    if text in ("", ".", "..") or text.startswith((".;", "..;")):
        raise ArgumentError(f"{values[pieces[1]][0]}: a value in the path cannot be empty, `.` or `..`")
    return text


def _header_value(argument: str, text: str) -> str:
    if _CONTROL.search(text):
        raise ArgumentError(f"{argument}: a header cannot hold line breaks or control characters")
    return text
