"""The tables `[approvals.NAME]`."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, PlainValidator, ValidationInfo

from mcphost.config.fields import Seconds, Section, base_of
from mcphost.config.roles import ItemPattern, Name
from mcphost.config.secrets import SecretReference, mark_references

LONGEST_WAIT = 45  # Many clients give up on a request at 60 seconds.


def is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def _webhook(value: Any, info: ValidationInfo) -> Any:
    marked = mark_references(value, base_of(info))
    if not (isinstance(marked, SecretReference) or (isinstance(marked, str) and is_web_address(marked))):
        raise ValueError('must be an http or https URL, or { env = "NAME" } or { file = "PATH" }')
    return marked


class ApprovalConfig(Section):
    tools: Annotated[list[ItemPattern], Field(min_length=1)]
    approvers: list[Name] = []
    self_approval: bool = False
    expiry_seconds: Seconds = 3600
    wait_seconds: Annotated[float, Field(ge=0, le=LONGEST_WAIT)] = LONGEST_WAIT
    webhook: Annotated[str | SecretReference, PlainValidator(_webhook)] | None = Field(default=None, repr=False)
