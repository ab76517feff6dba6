"""The kinds of value that settings take, each with its check."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    ValidationInfo,
)

from mcphost.config.environment import Source, parse_environment
from mcphost.config.secrets import SecretReference, mark_references, resolve_path, variable_name

_CREDENTIAL_HEADERS = frozenset({"authorization", "x-mcp-token", "proxy-authorization", "mcp-session-id"})


class Section(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def base_of(info: ValidationInfo) -> Path:
    return Path(info.context["base"]) if info.context else Path.cwd()


def _path(value: Any, info: ValidationInfo) -> Path:
    return resolve_path(value, base_of(info))


def _listen_address(value: str) -> str:
    if re.search(r"[:/\s]", value):
        try:
            ipaddress.IPv6Address(value)
        except ValueError:
            raise ValueError("must be an address or host name alone; the port goes in server.port or --port") from None
    return value


def check_endpoint(value: str) -> str:
    if not re.fullmatch(r"/[A-Za-z0-9._~/-]*", value):
        raise ValueError("must start with / and hold only letters, digits and . _ ~ / -")
    if value.rstrip("/") in ("/healthz", "/readyz", "/metrics") or value.startswith(("/oauth/", "/.well-known/")):
        raise ValueError("is a path that mcphost already serves")
    return value.rstrip("/") or "/"


def _origin(value: str) -> str:
    url = urlsplit(value.lower())
    if not url.scheme or not url.hostname or url.path.strip("/") or url.query or url.fragment or "@" in url.netloc:
        raise ValueError("must be an origin with no path, such as https://mcp.example.com")
    default_port = {"http": 80, "https": 443}.get(url.scheme)
    address = url.netloc.rpartition(":")[0] if url.port is not None and url.port == default_port else url.netloc
    return f"{url.scheme}://{address}"


def _host_name(value: str) -> str:
    if not re.fullmatch(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(:\d+)?", value.lower()):
        raise ValueError("must be a host name or address, with an optional port and no scheme or wildcard")
    return value.lower()


def _key_url(value: str) -> str:
    url = urlsplit(value)
    if not url.hostname or not (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname))):
        raise ValueError("must be an https URL (http on loopback only)")
    return value


def _network(value: str) -> str:
    return str(ipaddress.ip_network(value, strict=False))


def _digest(value: str) -> str:
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", value):
        raise ValueError("must be a line printed by `mcphost tokens hash`")
    return value


def _passed_header(value: str) -> str:
    if value.lower() in _CREDENTIAL_HEADERS:
        raise ValueError(f"{value} is a credential and is never passed to plugins")
    return value.lower()


def _references(value: Any, info: ValidationInfo) -> Any:
    return mark_references(value, base_of(info))


def _setting_values(value: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    return {key: _references(item, info) for key, item in value.items()}


def _environment(value: Any, info: ValidationInfo) -> dict[str, Source]:
    return parse_environment(value, base_of(info))


def _store_url(value: Any, info: ValidationInfo) -> Any:
    marked = _references(value, info)
    if not isinstance(marked, SecretReference) and not str(marked).startswith(("redis://", "rediss://")):
        raise ValueError('must start with redis:// or rediss://, or be { env = "NAME" } or { file = "PATH" }')
    return marked


Count = Annotated[int, Field(ge=1, le=2**53)]
Seconds = Annotated[float, Field(gt=0, le=10**9)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
FilePath = Annotated[Path, BeforeValidator(_path)]
ListenAddress = Annotated[Text, AfterValidator(_listen_address)]
VariableName = Annotated[Text, AfterValidator(variable_name)]
Endpoint = Annotated[str, AfterValidator(check_endpoint)]
Origin = Annotated[str, AfterValidator(_origin)]
HostName = Annotated[str, AfterValidator(_host_name)]
KeyUrl = Annotated[str, AfterValidator(_key_url)]
Network = Annotated[str, AfterValidator(_network)]
Digest = Annotated[str, AfterValidator(_digest)]
PassedHeader = Annotated[Text, AfterValidator(_passed_header)]
TextOrSecret = Annotated[str | SecretReference, BeforeValidator(_references)]
SettingValues = Annotated[dict[str, Any], AfterValidator(_setting_values)]
Environment = Annotated[dict[str, Source], PlainValidator(_environment)]
StoreUrl = Annotated[str | SecretReference, BeforeValidator(_store_url)]
