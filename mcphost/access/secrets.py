"""Making secrets, and the digests that are all the host keeps of them."""

import base64
import hmac

from cryptography.hazmat.primitives import hashes

from mcphost import secret_shape
from mcphost.store.records import SecretKind

_LETTERS: dict[SecretKind, str] = {"token": "tk", "client_secret": "cs", "access_token": "at"}
_EMPTY_HASH = hashes.Hash(hashes.SHA256())  # A copy is quicker to make than a new one.
PERSON_TOKEN_PREFIX = secret_shape.prefix("pa")


def new_secret(kind: SecretKind) -> str:
    return secret_shape.new(_LETTERS[kind])


def derived(secret: str, purpose: str) -> str:
    """Another secret, which tells nothing of `secret`, nor of those for other purposes."""
    return base64.urlsafe_b64encode(hmac.digest(secret.encode(), purpose.encode(), "sha256")).decode().rstrip("=")


def digest_of(secret: str) -> str:
    """A fast hash is enough: nobody can search 256 random bits."""
    digest = _EMPTY_HASH.copy()
    digest.update(secret.encode("utf-8", "surrogateescape"))
    return "sha256:" + digest.finalize().hex()
