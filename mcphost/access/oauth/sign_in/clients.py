"""The clients that people sign in from, and dynamic registration (RFC 7591).

A registration is not stored: the client's id carries it, signed. So strangers who register use up no room, and no
number of them can push another client out.
"""

import hmac
import secrets
import time
from typing import Any

import msgspec
from jwt.utils import base64url_decode, base64url_encode

from mcphost.access.oauth.requests import (
    AUTHENTICATION_METHODS,
    MAX_FORM_BYTES,
    PEOPLES_GRANT_TYPES,
    REGISTERED_ID_PREFIX,
    OAuthError,
)
from mcphost.access.oauth.sign_in import redirects
from mcphost.access.secrets import digest_of, new_secret

MAX_ID_LENGTH = 2000
_NAME_LENGTH = 80
_SIGNATURE_BYTES = 16


class ClientMetadata(msgspec.Struct):
    """What is read of a registration or a metadata document."""

    redirect_uris: list[str]
    client_id: str | None = None
    client_name: str | None = None
    token_endpoint_auth_method: str | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None


class SignInClient(msgspec.Struct, frozen=True, array_like=True):
    name: str  # its own claim
    redirect_uris: tuple[str, ...]
    secret_digest: str = ""  # empty for a public client

    @classmethod
    def described_by(cls, metadata: ClientMetadata, secret_digest: str = "") -> "SignInClient":
        """Addresses that may not be used are left out, since a client may list some for other servers."""
        if not (usable := tuple(dict.fromkeys(filter(redirects.is_usable, metadata.redirect_uris)))):
            rule = "redirect_uris must be https, http on loopback, or an application's own scheme, with no fragment"
            raise OAuthError("invalid_redirect_uri", rule)
        return cls(plain_name(metadata.client_name or "") or "An unnamed application", usable, secret_digest)


def plain_name(text: str) -> str:
    """One short line, without the characters that hide or reorder the text around them."""
    return "".join(filter(str.isprintable, " ".join(text.split())))[:_NAME_LENGTH].strip()


def read_metadata(body: bytes) -> ClientMetadata:
    try:
        return msgspec.json.decode(body.decode("utf-8-sig"), type=ClientMetadata)
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, msgspec.ValidationError) else "it is not JSON"
        raise OAuthError("invalid_client_metadata", f"the client's metadata cannot be read: {cause}") from None


def register(key: bytes, body: bytes) -> dict[str, Any]:
    """The registration response. Raises OAuthError."""
    if len(body) > MAX_FORM_BYTES:
        raise OAuthError("invalid_client_metadata", f"the metadata is larger than {MAX_FORM_BYTES} bytes", 413)
    metadata = read_metadata(body)
    method = metadata.token_endpoint_auth_method or AUTHENTICATION_METHODS[0]
    if method not in AUTHENTICATION_METHODS:
        rule = f"token_endpoint_auth_method must be one of {', '.join(AUTHENTICATION_METHODS)}"
        raise OAuthError("invalid_client_metadata", rule)
    secret = "" if method == "none" else new_secret("client_secret")
    client = SignInClient.described_by(metadata, secret and digest_of(secret))
    content = msgspec.msgpack.encode((secrets.token_bytes(8), client))  # No two registrations share an id.
    if len(client_id := _signed(key, content)) > MAX_ID_LENGTH:
        raise OAuthError("invalid_redirect_uri", "redirect_uris are too many or too long: keep to 1,000 characters")
    return {
        "client_id": client_id,
        "client_id_issued_at": int(time.time()),
        **({"client_secret": secret, "client_secret_expires_at": 0} if secret else {}),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "token_endpoint_auth_method": method,
        "grant_types": PEOPLES_GRANT_TYPES,
        "response_types": ["code"],
    }


def registered_client(key: bytes, client_id: str) -> SignInClient | None:
    try:
        content = base64url_decode(client_id.removeprefix(REGISTERED_ID_PREFIX))[_SIGNATURE_BYTES:]
    except ValueError:
        return None
    if not hmac.compare_digest(_signed(key, content).encode(), client_id.encode()):
        return None
    return msgspec.msgpack.decode(content, type=tuple[bytes, SignInClient])[1]


def _signed(key: bytes, content: bytes) -> str:
    signature = hmac.digest(hmac.digest(key, b"client ids", "sha256"), content, "sha256")[:_SIGNATURE_BYTES]
    return REGISTERED_ID_PREFIX + base64url_encode(signature + content).decode()
