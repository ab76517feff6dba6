"""The parameters of each method that clients call. What is not named here goes no further."""

from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Struct, field

from mcphost.protocol.errors import Fault, Refusal, shorten
from mcphost.protocol.revisions import CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY, VERSION_KEY

LogLevel = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
LOG_LEVELS: tuple[str, ...] = get_args(LogLevel)
MAX_SUBSCRIPTIONS = 100
_MAX_PASSED_LENGTH = 8192  # the most that W3C Baggage allows

Uri = Annotated[str, msgspec.Meta(min_length=1, max_length=8192)]
Name = Annotated[str, msgspec.Meta(max_length=1024)]


class RequestMeta(Struct, frozen=True):
    version: Name | None = field(default=None, name=VERSION_KEY)
    capabilities: dict[str, Any] | None = field(default=None, name=CAPABILITIES_KEY)
    log_level: LogLevel | None = field(default=None, name=LOG_LEVEL_KEY)
    progress_token: Name | int | None = field(default=None, name="progressToken")
    # These are only passed on, so a malformed one is dropped and refuses nothing.
    client: Any = field(default=None, name=CLIENT_KEY)
    traceparent: Any = None
    tracestate: Any = None
    baggage: Any = None

    def for_server(self) -> dict[str, Any]:
        """What an existing server is told of the request: its trace context, and which program sent it."""
        if not (self.traceparent or self.tracestate or self.baggage or self.client):
            return {}
        trace = {"traceparent": self.traceparent, "tracestate": self.tracestate, "baggage": self.baggage}
        passed: dict[str, Any] = _short_texts(trace)
        if isinstance(self.client, dict):
            client = _short_texts({name: self.client.get(name) for name in ("name", "version", "title")})
            if "name" in client and "version" in client:
                passed[CLIENT_KEY] = client
        return passed


def _short_texts(members: dict[str, Any]) -> dict[str, str]:
    return {name: text for name, text in members.items() if isinstance(text, str) and len(text) <= _MAX_PASSED_LENGTH}


class Params(Struct, kw_only=True, rename="camel"):
    meta: RequestMeta = field(default=RequestMeta(), name="_meta")


class Initialize(Params):
    protocol_version: str = ""
    capabilities: dict[str, Any] = {}


class Page(Params):
    cursor: Name | None = None


class Resumable(Params, kw_only=True):
    input_responses: dict[str, dict[str, Any]] | None = None
    request_state: str | None = None


class CallTool(Resumable):
    name: Name
    arguments: dict[str, Any] | None = None


class GetPrompt(Resumable):
    name: Name
    arguments: dict[str, str] | None = None


class ReadResource(Resumable):
    uri: Uri


class AboutTask(Params):
    task_id: Name


class UpdateTask(AboutTask):
    input_responses: dict[str, dict[str, Any]]


class Subscribe(Params):
    uri: Uri


class SetLevel(Params):
    level: LogLevel


class PromptReference(Struct, tag="ref/prompt"):
    name: Name


class TemplateReference(Struct, tag="ref/resource"):
    uri: Uri


class CompletedArgument(Struct):
    name: Name
    value: str


class CompletionContext(Struct):
    arguments: dict[str, str] = {}


class Complete(Params):
    ref: PromptReference | TemplateReference
    argument: CompletedArgument
    context: CompletionContext = field(default_factory=CompletionContext)


class Interests(Struct, rename="camel", omit_defaults=True):
    tools_list_changed: bool = False
    prompts_list_changed: bool = False
    resources_list_changed: bool = False
    resource_subscriptions: Annotated[list[Uri], msgspec.Meta(max_length=MAX_SUBSCRIPTIONS)] = []
    task_ids: list[Name] = []


class Listen(Params):
    notifications: Interests


P = TypeVar("P", bound=Params)


def read_params(params: dict[str, Any], shape: type[P]) -> P:
    try:
        return msgspec.convert(params, shape)
    except msgspec.ValidationError as error:
        raise Refusal(Fault.INVALID_PARAMS, f"Invalid params: {shorten(str(error))}") from None
