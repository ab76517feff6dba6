"""Where requests go, and where in them the configured credentials belong."""

import re
from collections.abc import Iterable
from urllib.parse import urljoin

from yarl import URL

from mcphost.protocol.errors import shorten
from mcphost.protocol.oauth_discovery import is_same_origin
from mcphost.protocol.upstream import Upstream
from mcphost.sdk.adapters.openapi.shapes import SchemeObject, ServerObject
from mcphost.sdk.adapters.openapi.styles import Pairs, escaped, joined
from mcphost.sdk.upstream.errors import place_of

# These say who calls, or frame or reroute the request, so no argument may set them.
_OWN_HEADERS = {
    *("accept", "accept-encoding", "content-encoding", "content-length", "content-type"),
    *("authorization", "cookie", "proxy-authorization", "forwarded", "x-forwarded-for", "x-forwarded-host"),
    *("connection", "expect", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url"),
}


class ApiServers:
    """A description may change without the operator's knowledge, so it never moves a credential to another origin."""

    def __init__(self, upstream: Upstream, declared: list[ServerObject], source: URL | None) -> None:
        """`source` is the description's own URL. Raises ValueError."""
        self._upstream, self._source = upstream, source
        self._has_credential = bool(upstream.headers or upstream.oauth or upstream.account_headers)
        self.used_variables: set[str] = set()
        self._first = declared[0] if declared else ServerObject("/")
        self.base = URL(upstream.url) if upstream.url else self._url_of(self._first, source)
        if source and not upstream.url and self._has_credential and not is_same_origin(source, self.base):
            raise ValueError(f"it names the server {place_of(self.base)}; to send the credential there, set `url`")
        self._has_credential |= bool(self.base.user or self.base.password)

    def base_for(self, own: list[ServerObject]) -> URL:
        """`own` are the servers of an operation or its path. Raises ValueError."""
        if not own or (own[0].url == self._first.url and own[0].variables == self._first.variables):
            return self.base
        if self._upstream.url:
            return self._below_url(own[0])
        url = self._url_of(own[0], self._source or self.base)
        if self._has_credential and not is_same_origin(url, self.base):
            raise ValueError(f"it has a server of its own, {place_of(url)}, which does not get the credential")
        return url

    def _below_url(self, own: ServerObject) -> URL:
        """`url` stands for every server, but one that differs from the first in its path alone keeps that path."""
        first, url = (self._url_of(server, self.base, is_lenient=True) for server in (self._first, own))
        is_beside_first = (is_same_origin(url, first) or own.url.startswith("/")) and not own.url.startswith("//")
        if is_beside_first and url.path.rstrip("/") != first.path.rstrip("/"):
            return self.base.with_path(url.raw_path, encoded=True, keep_query=True)
        return self.base

    def _url_of(self, server: ServerObject, relative_to: URL | None, *, is_lenient: bool = False) -> URL:
        def value_of(found: re.Match[str]) -> str:
            name, variable = found[1], (server.variables or {}).get(found[1])
            self.used_variables.add(name)
            value = self._upstream.variables.get(name, variable.default if variable else None)
            if value is None and not is_lenient:
                raise ValueError(f"its server's URL needs a value for {name}; set that in `variables`, or set `url`")
            choices = list(map(str, variable.enum)) if variable and name in self._upstream.variables else []
            if choices and value not in choices:
                raise ValueError(f"variables: {name} must be one of {', '.join(choices)}")
            return str(value)

        text = re.sub(r"\{([^{}]*)\}", value_of, server.url.strip())
        url = URL(urljoin(str(relative_to or "https:"), text))
        if not is_lenient and not (url.scheme in ("http", "https") and url.host):
            raise ValueError(f"its server, {shorten(text)}, is no whole http or https URL; set `url`")
        return url


class CredentialPlaces:
    """A configured header that has the name of an API key goes where the description puts that key."""

    def __init__(self, configured: dict[str, str], schemes: list[SchemeObject], in_url: Iterable[str] = ()) -> None:
        """`in_url` are the names in the query of the API's URL, which every request repeats."""
        self.schemes = schemes
        keys = [scheme for scheme in schemes if scheme.type == "apiKey"]
        by_name = {scheme.name.lower(): scheme for scheme in sorted(keys, key=lambda each: each.location == "header")}
        self.key_names = by_name.keys()
        self.headers: dict[str, str] = {}
        self.query: Pairs = []
        cookies: Pairs = []
        for name, value in configured.items():
            key = by_name.get(name.lower(), SchemeObject())
            if key.location == "query":
                self.query.append((escaped(key.name), escaped(value)))
            elif key.location == "cookie":
                cookies.append((key.name, value))
            elif name.lower() == "cookie":
                cookies += re.findall(r"([^=;\s]+)=([^;]*)", value)
            else:
                self.headers[name] = value
        self.cookie = joined(cookies, "; ")
        self._reserved = {
            "header": _OWN_HEADERS | {_folded(name) for name in self.headers},
            "query": {"-method", *map(_folded, in_url), *(_folded(name) for name, _ in self.query)},
            "cookie": {_folded(name) for name, _ in cookies},
        }

    def reserves(self, location: str, name: str) -> bool:
        return _folded(name) in self._reserved.get(location, ())


def _folded(name: str) -> str:
    """Many servers take these spellings for one name."""
    return name.lower().replace("_", "-")
