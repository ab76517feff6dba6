"""Which address a request comes from, and which addresses share a rate limit."""

import ipaddress
from collections.abc import Sequence

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_MAX_HOPS = 20


def _parse(text: str) -> _Address | None:
    """The address in `text`, without the port that some proxies add."""
    text = text.strip()
    bare = text[1:].partition("]")[0] if text.startswith("[") else text.split(":")[0] if text.count(":") == 1 else text
    try:
        address = ipaddress.ip_address(bare.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


class Proxies:
    def __init__(self, trusted: Sequence[str]) -> None:
        self._networks = [ipaddress.ip_network(network) for network in trusted]

    def trusts(self, peer: str) -> bool:
        address = _parse(peer) if self._networks else None
        return address is not None and any(address in network for network in self._networks)

    def client_address(self, peer: str, forwarded_for: str) -> str:
        """The nearest hop that is not a trusted proxy. Anything further left is the client's own claim."""
        if not self._networks or (address := _parse(peer)) is None:
            return peer
        for hop in reversed(forwarded_for.rsplit(",", _MAX_HOPS)[-_MAX_HOPS:]):
            if not any(address in network for network in self._networks) or (earlier := _parse(hop)) is None:
                break
            address = earlier
        return str(address)


def limit_group(address: str) -> str:
    """The key that an address is counted under. One IPv6 subscriber has a whole /64, so those count together."""
    if ":" not in address or (parsed := _parse(address)) is None:
        return address
    return str(parsed) if parsed.version == 4 else f"{int(parsed) >> 64:x}/64"
