"""Stored and shared state: SQLite by default, Redis for several hosts."""

from mcphost.store.errors import RefusedError, StoreError
from mcphost.store.expiring import Record, Records
from mcphost.store.interface import Store
from mcphost.store.notices import Notice
from mcphost.store.opening import open_store
from mcphost.store.records import Credential, CredentialKind, Secret, Session, Window

__all__ = [
    "Credential",
    "CredentialKind",
    "Notice",
    "Record",
    "Records",
    "RefusedError",
    "Secret",
    "Session",
    "Store",
    "StoreError",
    "Window",
    "open_store",
]
