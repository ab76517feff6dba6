"""What the access policy knows of an item."""

from msgspec import Struct


class ItemFacts(Struct, frozen=True, array_like=True):
    """Notices carry these, since the host that hears one may not have the item."""

    scopes: tuple[str, ...]
    path: str = ""  # PLUGIN/NAME, by the name or URI that clients see; empty for what is no plugin's item
    is_read_only: bool = False  # anything but a tool, or a tool that is marked with readOnlyHint
