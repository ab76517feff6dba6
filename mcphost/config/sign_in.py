"""`[oauth.sign_in]`: the OpenID provider that says who a person is. docs/sign-in.md describes each setting."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator, StringConstraints, ValidationInfo

from mcphost.config import fields
from mcphost.config.fields import Count, Section, Text
from mcphost.config.secrets import SecretReference, mark_references
from mcphost.protocol.principal import SCOPE_PATTERN

_OWN_PARAMETERS = frozenset(
    {"client_id", "code_challenge", "code_challenge_method", "nonce", "redirect_uri", "response_mode", "response_type"}
    | {"scope", "state"}
)


def _secret(value: Any, info: ValidationInfo) -> SecretReference:
    if not isinstance(marked := mark_references(value, fields.base_of(info)), SecretReference):
        raise ValueError('must be { env = "NAME" } or { file = "PATH" }, and not the secret itself')
    return marked


def _issuer(value: str) -> str:
    if "/.well-known/" in value or "?" in value or "#" in value:
        raise ValueError("must be the provider's issuer alone, such as https://login.example.com")
    return value


def _parameters(value: dict[str, str]) -> dict[str, str]:
    if taken := sorted(_OWN_PARAMETERS.intersection(value)):
        raise ValueError(f"mcphost sets {taken[0]} itself")
    return value


NamedSecret = Annotated[SecretReference, PlainValidator(_secret)]
ExtraParameters = Annotated[dict[str, str], AfterValidator(_parameters)]


class SignInConfig(Section):
    issuer: Annotated[fields.KeyUrl, AfterValidator(_issuer)]
    client_id: Text
    client_secret: NamedSecret = Field(repr=False)
    groups_claim: Text = "groups"
    scopes: list[Annotated[str, StringConstraints(pattern=f"^{SCOPE_PATTERN}$")]] | None = None
    parameters: ExtraParameters = {}
    lifetime_seconds: Annotated[Count, Field(le=10**9)] = 30 * 86400
    private_client_hosts: list[fields.HostName] = []
