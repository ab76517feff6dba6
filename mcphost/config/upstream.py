"""The settings that say where a remote server or a REST API is, and how to prove who is calling it."""

import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, PlainValidator, ValidationInfo

from mcphost.config.fields import KeyUrl, Section, Text, TextOrSecret, base_of
from mcphost.config.secrets import SecretReference, resolve_path
from mcphost.config.sign_in import ExtraParameters
from mcphost.protocol.headers import HEADER_NAME


def is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and text.isprintable()
    except ValueError:
        return False


def _header_names(headers: dict[str, Any]) -> dict[str, Any]:
    if not all(map(HEADER_NAME.fullmatch, headers)):
        raise ValueError('each key must be a header\'s name, as in headers = { X-Api-Key = "..." }')
    return headers


def _header_name(name: str) -> str:
    if not HEADER_NAME.fullmatch(name):
        raise ValueError("must be a header's name")
    return name


def _header_value(value: str) -> str:
    if not value.isprintable():
        raise ValueError("must hold no line break or other control character")
    return value


def _url(value: str | SecretReference) -> str | SecretReference:
    if isinstance(value, str) and not is_http_url(value):
        raise ValueError("must be an http or https URL")
    return value


def _description(value: Any, info: ValidationInfo) -> str | Path:
    return value if isinstance(value, str) and re.match("https?://", value) else resolve_path(value, base_of(info))


Url = Annotated[TextOrSecret, AfterValidator(_url)]
Description = Annotated[str | Path, PlainValidator(_description)]  # a URL, or a file
Headers = Annotated[dict[str, TextOrSecret], AfterValidator(_header_names)]
HeaderValue = Annotated[str, AfterValidator(_header_value)]
PlainHeaders = Annotated[dict[str, HeaderValue], AfterValidator(_header_names)]


class UpstreamOAuthConfig(Section):
    client_id: Text | None = None
    client_secret: TextOrSecret | None = None
    token_url: KeyUrl | None = None
    scopes: list[Text] = []
    # The rest go with auth = "per-user".
    issuer: KeyUrl | None = None
    authorization_url: KeyUrl | None = None
    parameters: ExtraParameters = {}
    for_listing: bool = False


class KeyConfig(Section):
    """How the key that a person enters is sent."""

    header: Annotated[str, AfterValidator(_header_name)] = "Authorization"
    prefix: HeaderValue | None = None
    help: Text | None = None

    def value_for(self, key: str) -> str:
        usual = "Bearer " if self.header.lower() == "authorization" else ""
        return (usual if self.prefix is None else self.prefix) + key
