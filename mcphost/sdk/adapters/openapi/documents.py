"""The files of a description, and the references between them."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import msgspec
from referencing import Registry, Resource, Specification
from referencing.exceptions import Unresolvable, Unretrievable
from referencing.jsonschema import DRAFT202012
from yarl import URL

from mcphost.protocol.errors import shorten
from mcphost.protocol.oauth_discovery import is_same_origin
from mcphost.protocol.subschemas import subschemas
from mcphost.protocol.upstream import Upstream
from mcphost.sdk.adapters.openapi.parsing import parse
from mcphost.sdk.upstream.client import UpstreamClient, UpstreamCredential, describe_status, read_body
from mcphost.sdk.upstream.credentials import FixedHeaders, configured_credential, user_header
from mcphost.sdk.upstream.errors import UpstreamError

MAX_BYTES = 64 * 2**20  # of all of a description's files together
_SUFFIXES = (".json", ".yaml", ".yml")

T = TypeVar("T")


class Located(NamedTuple):
    """A value in a description, with the `referencing` resolver for the references that it holds."""

    value: Any
    resolver: Any

    def at(self, inner: Any) -> "Located":
        has_id = isinstance(inner, dict) and "$id" in inner
        return Located(
            inner, self.resolver.in_subresource(_OPENAPI.create_resource(inner)) if has_id else self.resolver
        )

    def target(self) -> "Located":
        """What its `$ref` names. Raises ValueError."""
        reference = self.value["$ref"]
        try:
            found = self.resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError, AttributeError) as error:
            cause = error.__cause__.__cause__ if isinstance(error.__cause__, Unretrievable) else "nothing is there"
            raise ValueError(f"$ref {shorten(str(reference))}: {cause}") from None
        return Located(found.contents, found.resolver)

    def followed(self) -> "Located":
        """The object at the end of a chain of references, with the members that stand beside them."""
        node, seen, beside = self, set[int](), dict[str, Any]()
        while isinstance(node.value, dict) and "$ref" in node.value:
            if id(node.value) in seen:
                raise ValueError(f"$ref {shorten(node.value['$ref'])} leads only to itself")
            seen.add(id(node.value))
            beside = node.value | beside
            del beside["$ref"]
            node = node.target()
        return Located(node.value | beside, node.resolver) if beside and isinstance(node.value, dict) else node

    def read_as(self, shape: type[T], what: str) -> T:
        """Raises ValueError. A key with nothing after it counts as absent."""
        value = self.value
        try:
            given = {key: each for key, each in value.items() if each is not None} if isinstance(value, dict) else value
            return msgspec.convert(given, shape, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"{what}: {error}") from None


def _id_of(contents: Any) -> str | None:
    return found if isinstance(contents, dict) and isinstance(found := contents.get("$id"), str) else None


def _schemas_in(contents: Any) -> Iterable[Any]:
    if not isinstance(contents, dict):
        return ()
    is_description = "openapi" in contents and isinstance(contents.get("components"), dict)
    holder = {"$defs": contents["components"].get("schemas")} if is_description else contents
    found = [inner for inner, _ in subschemas(holder)]
    for inner in found:
        inner.pop("$schema", None)  # With it the library would go on by its own walk, which a malformed schema breaks.
    return found


# It lets a reference find a schema by its `$id` or `$anchor`, as OpenAPI 3.1 allows.
_OPENAPI: Specification[Any] = Specification(  # type: ignore[call-arg]
    name="openapi",
    id_of=_id_of,
    subresources_of=_schemas_in,
    anchors_in=lambda _, contents: DRAFT202012.anchors_in(contents) if isinstance(contents, dict) else (),
    maybe_in_subresource=lambda segments, resolver, subresource: resolver.in_subresource(subresource),
)


class DescriptionFiles:
    """Reads a description and the files beside it, each once and only when a reference needs it."""

    def __init__(self, upstream: Upstream) -> None:
        assert upstream.openapi
        self._upstream = upstream
        self._room = MAX_BYTES
        self.beside: list[str] = []  # the local files that references have named
        self._siblings: dict[str, Any] = {}  # the content of each, or why it cannot be read
        self._file = Path(upstream.openapi).resolve() if upstream.openapi.startswith("/") else None
        self.url = None if self._file else URL(upstream.openapi)
        self._uri = self._file.as_uri() if self._file else upstream.openapi.partition("#")[0]

    def root(self) -> Located:
        """Raises ValueError. It blocks, and so does following a reference: no event loop may be running."""
        document = self._read(self._file or URL(self._uri))
        if not isinstance(document, dict) or not str(document.get("openapi")).startswith("3."):
            raise ValueError(_why_unknown(document))
        specification = Specification.OPAQUE if str(document["openapi"]).startswith("3.0") else _OPENAPI

        def retrieve(uri: str) -> Resource[Any]:
            return specification.create_resource(self._sibling(uri))

        registry: Registry[Any] = Registry(retrieve=retrieve)  # type: ignore[call-arg]
        registry = registry.with_resource(self._uri, specification.create_resource(document)).crawl()
        return Located(document, registry.resolver(self._uri))

    def _sibling(self, uri: str) -> Any:
        if uri not in self._siblings:
            try:
                self._siblings[uri] = self._read(self._permitted(uri))
            except ValueError as error:
                self._siblings[uri] = error
        if isinstance(found := self._siblings[uri], ValueError):
            raise ValueError(str(found))
        return found

    def _permitted(self, uri: str) -> Path | URL:
        if self.url and is_same_origin(URL(uri), self.url):
            return URL(uri)
        if self._file and uri.startswith("file:///"):
            file = Path(url2pathname(urlsplit(uri).path)).resolve()
            if file.is_relative_to(self._file.parent) and file.suffix.lower() in _SUFFIXES:
                self.beside.append(str(file))
                return file
        allowed = "JSON and YAML files in its own folder or below" if self._file else "URLs of its own origin"
        raise ValueError(f"a description may refer only to {allowed}")

    def _read(self, place: Path | URL) -> Any:
        try:
            if isinstance(place, URL):
                data = asyncio.run(self._download(place))
            else:
                with place.open("rb") as file:
                    data = file.read(self._room + 1)
        except OSError as error:
            raise ValueError(f"it cannot be read: {error.strerror or 'no answer came within start_seconds'}") from None
        except UpstreamError as error:
            raise ValueError(str(error)) from None
        self._room -= len(data)
        if self._room < 0:
            self._room = 0
            raise ValueError(f"a description may have {MAX_BYTES // 2**20} MiB at most, with all of its files")
        return parse(data)

    async def _download(self, url: URL) -> bytes:
        client, api = UpstreamClient(), self._upstream.url
        # Descriptions are often published by a third party, which must not get the API's credential.
        user = user_header(url)
        credential: UpstreamCredential | None = FixedHeaders(user) if user else None
        if api and is_same_origin(URL(api), url):
            credential = configured_credential(self._upstream, url if user else URL(api), client)
        try:
            async with (
                asyncio.timeout(self._upstream.start_seconds),
                await client.request("GET", url.with_user(None), credential=credential) as reply,
            ):
                if reply.status in (401, 403) and credential is None:
                    raise ValueError(f"{describe_status(reply)}, which are sent only to the origin of `url`")
                if reply.status != 200:
                    raise ValueError(describe_status(reply))
                return await read_body(reply, self._room)
        finally:
            await client.close()


def _why_unknown(document: Any) -> str:
    if isinstance(document, dict) and "swagger" in document:
        return "it is Swagger 2.0; convert it to OpenAPI 3.0 or 3.1, with swagger2openapi for example"
    return "it is not OpenAPI 3.0 or 3.1, which begins with a member such as `openapi: 3.1.0`"
