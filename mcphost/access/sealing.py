"""State that passes through a client: encrypted, and good only for one caller and request until it expires."""

import base64
import os
import time
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mcphost.protocol.errors import Fault, Refusal

_NONCE_BYTES = 12


def seal(key: bytes, state: str | None, bound_to: Any, seconds: float) -> str:
    nonce = os.urandom(_NONCE_BYTES)
    sealed = AESGCM(key).encrypt(nonce, msgspec.json.encode([time.time(), seconds, state]), _binding(bound_to))
    return base64.urlsafe_b64encode(nonce + sealed).decode()


def unseal(key: bytes, text: str, bound_to: Any) -> tuple[str | None, float]:
    """The state, and its age in seconds. Raises Refusal."""
    try:
        data = base64.urlsafe_b64decode(text)
        if base64.urlsafe_b64encode(data).decode() != text:  # the decoder overlooks stray characters
            raise InvalidTag
        opened = AESGCM(key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], _binding(bound_to))
    except (ValueError, InvalidTag):
        raise Refusal(Fault.INVALID_PARAMS, "Invalid params: requestState was not issued for this request") from None
    sealed_at, seconds, state = msgspec.json.decode(opened, type=tuple[float, float, str | None])
    if (age := time.time() - sealed_at) >= seconds:
        raise Refusal(Fault.INVALID_PARAMS, "Invalid params: requestState has expired; start the request again")
    return state, age


def _binding(bound_to: Any) -> bytes:
    return msgspec.json.encode(bound_to, order="sorted")
