"""The Host and Origin checks, which keep web pages from reaching the host through a visitor's browser."""

import re

from mcphost.config.fields import is_loopback
from mcphost.config.model import ServerConfig
from mcphost.protocol.errors import Fault, Refusal

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
_MAX_REMEMBERED = 1000


def _name_in(host: str) -> str:
    """`host` without its port or brackets; empty if it is malformed."""
    found = _HOST.fullmatch(host)
    return (found[1] or found[2]) if found else ""


class OriginPolicy:
    def __init__(self, server: ServerConfig) -> None:
        self._public_url = server.public_url
        self._scheme = "https" if server.tls_cert else "http"
        self._hosts = {host.strip("[]") if host.endswith("]") else host for host in server.allowed_hosts}
        self._hosts.add(server.host.lower())
        self._origins = set(server.allowed_origins)
        if server.public_url:
            self._hosts.add(_name_in(server.public_url.partition("://")[2]))
            self._origins.add(server.public_url)
        self._accepted: dict[str, str] = {}

    def own_origin(self, host: str) -> str | None:
        """The origin that clients use for this host, if the Host header is one that it is configured for."""
        if origin := self._accepted.get(host):
            return origin
        name = _name_in(host.lower())
        if not name or not (is_loopback(name) or name in self._hosts or host.lower() in self._hosts):
            return None
        if len(self._accepted) >= _MAX_REMEMBERED:
            self._accepted.clear()
        origin = self._accepted[host] = self._origin_for(host)
        return origin

    def own_origin_at(self, host: str, local_address: str) -> str:
        """For a Host header that `own_origin` does not know: bound to all addresses, the one reached also counts."""
        if not local_address or _name_in(host.lower()) != local_address:
            raise Refusal(Fault.FORBIDDEN, "Forbidden: this Host is not in server.allowed_hosts or server.public_url")
        return self._origin_for(host)

    def _origin_for(self, host: str) -> str:
        return self._public_url or f"{self._scheme}://{host.lower()}"

    def check_origin(self, origin: str) -> None:
        scheme, _, host = origin.lower().partition("://")
        if origin.lower() not in self._origins and not (scheme in ("http", "https") and is_loopback(_name_in(host))):
            raise Refusal(Fault.FORBIDDEN, "Forbidden: this Origin is not in server.allowed_origins")
