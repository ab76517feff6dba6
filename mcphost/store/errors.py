"""What a store raises."""

from types import MappingProxyType
from typing import Self


class StoreError(Exception):
    """The store cannot be opened or does not answer. The text names the cause and holds no password."""


class NoRoomError(StoreError):
    """A file could not be made or written, as on a full disk."""


class InUseError(StoreError):
    """Another process holds the state folder's lock."""


class RefusedError(StoreError):
    """The store works, and will not add this credential, secret, session or subscription."""

    REASONS = MappingProxyType(
        {
            "credential exists": "a credential with that id already exists",
            "secret exists": "that secret is already in use",
            "no owner": "the credential is unknown or revoked",
            "capabilities": "capabilities must be JSON of at most 16 KiB, with at most 256 objects and arrays",
            "caller's subscriptions": "your sessions hold too many subscriptions; unsubscribe, or end a session",
            "all subscriptions": "this server has no room for more subscriptions; try again later",
        }
    )

    @classmethod
    def because(cls, reason: str) -> Self:
        return cls(cls.REASONS[reason])


def check_format(subject: str, found: int, newest: int) -> None:
    if found > newest:
        raise StoreError(f"{subject} has format {found}, and this mcphost reads up to {newest}; upgrade mcphost")
