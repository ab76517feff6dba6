"""The members of OpenAPI's objects that the adapter reads. One that may be a reference or a schema is left as it is."""

from typing import Any, Literal

from msgspec import Struct, field


class VariableObject(Struct):
    default: str | int | float | None = None
    enum: list[str | int | float] = []


class ServerObject(Struct):
    url: str
    variables: dict[str, VariableObject] | None = None


class SchemeObject(Struct):
    type: str = ""
    name: str = ""
    location: str = field(default="", name="in")


class ComponentsObject(Struct, rename="camel"):
    security_schemes: dict[str, Any] | None = None


class RootObject(Struct):
    servers: list[ServerObject] = []
    paths: dict[str, Any] = {}
    components: ComponentsObject = field(default_factory=ComponentsObject)


class PathObject(Struct):
    servers: list[ServerObject] = []
    parameters: list[Any] = []


class OperationObject(PathObject, rename="camel"):
    summary: Any = ""
    description: Any = ""
    deprecated: bool = False
    request_body: Any = None
    responses: dict[str, Any] = {}


class EncodingObject(Struct, rename="camel"):
    content_type: str | None = None
    style: str | None = None
    explode: bool | None = None
    allow_reserved: bool = False


class MediaObject(Struct):
    schema: Any = None
    encoding: dict[str, EncodingObject] | None = None


class BodyObject(Struct):
    content: dict[str, MediaObject | None] = {}
    description: Any = ""
    required: bool = False


class ParameterObject(EncodingObject, kw_only=True):
    name: str
    location: Literal["path", "query", "header", "cookie"] = field(name="in")
    description: Any = ""
    required: bool = False
    schema: Any = None
    content: dict[str, MediaObject | None] = {}


class ResponseObject(Struct):
    content: dict[str, Any] = {}
