"""A person's own account at another service, as a plugin gets it with a call."""

from msgspec import Struct

# In the `data` of an error whose fault is "unauthorized": the service refused the account before it began the call.
UNSTARTED_KEY = "mcphost/unstarted"
# A bridge's request for the account that `list_as` names. The result's `account` is that, or why there is none.
LISTING_ACCOUNT = "mcphost/listingAccount"


class Account(Struct, frozen=True):
    """The caller's own credential. It is for this call only: the next may bring a newer one."""

    id: str
    """It stays the same while tokens are refreshed, and changes when the person connects again."""
    token: str
    """The access token, or the key that the person entered."""
    headers: dict[str, str]
    """What to send with an HTTP request."""

    def __repr__(self) -> str:
        return f"Account(id={self.id!r})"
