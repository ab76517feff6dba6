"""The results of calls. Decoding a plugin's reply into these checks it, and drops what MCP does not define."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

# The SDK sends data of these sizes alone, since the host makes its text copy in less time than it could read one.
COPIED_BY_HOST = range(2 * 2**10, 1000 * 2**10)

_NO_TEXT, _NULL = msgspec.Raw(), msgspec.Raw(b"null")


class Annotations(Struct, rename="camel", omit_defaults=True):
    audience: list[Literal["user", "assistant"]] | None = None
    priority: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    last_modified: str | None = None


class WithMeta(Struct, kw_only=True, rename="camel", omit_defaults=True):
    meta: dict[str, Any] | None = field(default=None, name="_meta")


class ResourceContents(WithMeta):
    uri: str
    mime_type: str | None = None
    text: msgspec.Raw = _NO_TEXT  # a JSON string, passed on as it came: it may be megabytes
    blob: bytes | None = None

    def __post_init__(self) -> None:
        if self.text == _NULL:
            self.text = _NO_TEXT
        if (self.text is _NO_TEXT) == (self.blob is None):
            raise ValueError("a resource holds either text or blob")
        if self.blob is None and not str(self.text, "utf-8").startswith('"'):
            raise ValueError("a resource's text must be a string")


class Block(WithMeta, kw_only=True):
    annotations: Annotations | None = None


class TextBlock(Block, tag="text"):
    text: str


class ImageBlock(Block, tag="image"):
    data: bytes
    mime_type: str


class AudioBlock(Block, tag="audio"):
    data: bytes
    mime_type: str


class ResourceBlock(Block, tag="resource"):
    resource: ResourceContents


class Icon(Struct, rename="camel", omit_defaults=True):
    src: str
    mime_type: str | None = None
    sizes: list[str] | str | None = None  # early servers send one string, as HTML has it
    theme: Literal["light", "dark"] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.sizes, str):
            self.sizes = self.sizes.split()


class LinkBlock(Block, tag="resource_link"):
    uri: str
    name: str
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    size: int | None = None
    icons: list[Icon] | None = None


Content = TextBlock | ImageBlock | AudioBlock | ResourceBlock | LinkBlock


class InputRequest(Struct):
    method: Literal["elicitation/create", "sampling/createMessage", "roots/list"]
    params: Any = None

    def __post_init__(self) -> None:
        if self.params is None:
            self.params = {}
        elif not isinstance(self.params, dict):
            raise ValueError("params must be an object")


class Result(WithMeta, kw_only=True):
    result_type: Literal["complete", "input_required"] | None = None
    input_requests: dict[str, InputRequest] | None = None
    request_state: str | None = None

    def require(self, member: object, name: str) -> None:
        if self.result_type == "input_required":
            if not self.input_requests and self.request_state is None:
                raise ValueError("input is required, but nothing is asked")
        elif member is None:
            raise ValueError(f"{name} is missing")


class ToolResult(Result):
    content: list[Content] | None = None
    structured_content: Any | UnsetType = UNSET
    is_error: bool | None = None

    def __post_init__(self) -> None:
        if self.structured_content is UNSET or self.structured_content is None:
            self.require(self.content, "content")


class ResourceResult(Result):
    contents: list[ResourceContents] | None = None
    ttl_ms: int | None = None
    cache_scope: str | None = None

    def __post_init__(self) -> None:
        self.require(self.contents, "contents")


class PromptMessage(Struct):
    role: Literal["user", "assistant"]
    content: Content


class PromptResult(Result):
    description: str | None = None
    messages: list[PromptMessage] | None = None

    def __post_init__(self) -> None:
        self.require(self.messages, "messages")


class Completion(Struct, rename="camel", omit_defaults=True):
    values: Annotated[list[str], msgspec.Meta(max_length=100)]
    total: int | None = None
    has_more: bool | None = None


class CompletionResult(Result):
    completion: Completion
