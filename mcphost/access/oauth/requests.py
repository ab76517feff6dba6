"""Reading what a client posts to the token and revocation endpoints (RFC 6749, 7009 and 8707)."""

import base64
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote_plus

from msgspec import Struct, field

FORM = "application/x-www-form-urlencoded"
MAX_FORM_BYTES = 16 * 2**10
SECRET_METHODS = ("client_secret_basic", "client_secret_post")
AUTHENTICATION_METHODS = (*SECRET_METHODS, "none")
PEOPLES_GRANT_TYPES = ("authorization_code", "refresh_token")
REGISTERED_ID_PREFIX = "dcr_"  # of a client that has registered itself, to sign people in


class OAuthError(Exception):
    """Its text is fixed, and never quotes the request."""

    def __init__(self, code: str, description: str, status: int = 400) -> None:
        super().__init__(description)
        self.code = code
        self.status = status


class ProviderFailure(Exception):
    """The sign-in provider is down, is set up wrongly, or gave an unusable answer. The text is for the log."""


def invalid_client() -> OAuthError:
    return OAuthError("invalid_client", "the client is unknown, expired or revoked, or its secret is wrong", 401)


class OAuthRequest(Struct):
    client_id: str = ""
    client_secret: str = ""
    grant_type: str = ""
    scope: str = ""
    token: str = ""
    code: str = ""
    code_verifier: str = ""
    redirect_uri: str = ""
    refresh_token: str = ""
    resources: list[str] = field(default_factory=list)


_SINGLE_FIELDS = frozenset(OAuthRequest.__struct_fields__) - {"resources"}


def read_pairs(encoded: bytes) -> list[tuple[str, str]]:
    """Of a form or a query. A parameter with no value counts as absent. Raises OAuthError."""
    if len(encoded) > MAX_FORM_BYTES:
        raise OAuthError("invalid_request", f"the form is larger than {MAX_FORM_BYTES} bytes", 413)
    try:
        return parse_qsl(encoded.decode("utf-8-sig").strip(), errors="strict")
    except ValueError:
        raise OAuthError("invalid_request", "the form is not UTF-8") from None


def read_request(headers: Mapping[str, str], body: bytes) -> OAuthRequest:
    """Only the body and the Authorization header count, never the URL. Raises OAuthError."""
    pairs = read_pairs(body)
    if headers.get("content-type", "").partition(";")[0].strip().lower() != FORM:
        raise OAuthError("invalid_request", f"Content-Type must be {FORM}")
    request = OAuthRequest(resources=[value for name, value in pairs if name == "resource"])
    for name, value in pairs:
        if name in _SINGLE_FIELDS:
            if getattr(request, name):
                raise OAuthError("invalid_request", f"{name} is given twice")
            setattr(request, name, value)
    scheme, _, encoded = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        client_id, secret = _read_basic(encoded)
        if request.client_id not in ("", client_id) or request.client_secret not in ("", secret):
            raise OAuthError("invalid_request", "the form and the Authorization header differ on the client")
        request.client_id, request.client_secret = client_id, secret
    return request


def _read_basic(encoded: str) -> tuple[str, str]:
    try:
        client_id, _, secret = base64.b64decode(encoded.strip(), validate=True).decode().partition(":")
    except ValueError:
        raise invalid_client() from None
    return unquote_plus(client_id), unquote_plus(secret)
