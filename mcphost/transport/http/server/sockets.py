"""The sockets that a service listens on, and their TLS."""

import contextlib
import errno
import socket
import ssl
import sys
import weakref

from tornado.netutil import bind_sockets

from mcphost.config import ConfigError
from mcphost.config.model import ServerConfig

# A name such as localhost stands for both addresses of a pair, and a client may try either one first.
_TWINS = {"127.0.0.1": "::1", "::1": "127.0.0.1", "0.0.0.0": "::", "::": "0.0.0.0"}


def bind(server: ServerConfig) -> list[socket.socket]:
    try:
        listeners = bind_sockets(server.port, server.host, backlog=socket.SOMAXCONN, reuse_port=server.share_port)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "not a host name"
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            cause += "; choose another with --port or server.port"
        raise ConfigError(f"cannot listen on {server.host}:{server.port}: {cause}") from None
    if not server.share_port:  # The sandbox keeps plugins off a shared port, which no one host could hold.
        for listener in listeners:
            hold_twin_address(listener)
    return listeners


def hold_twin_address(listener: socket.socket) -> None:
    """Keep plugins from listening on the same port in the other IP version, for as long as `listener` exists.

    Nothing listens there, so Linux refuses a client, which then tries the next address. macOS would leave it waiting.
    """
    address, port = listener.getsockname()[:2]
    if sys.platform != "linux" or address not in _TWINS:
        return
    with contextlib.suppress(OSError):  # The machine has no such address, or something listens there already.
        twin = socket.socket(socket.AF_INET6 if listener.family == socket.AF_INET else socket.AF_INET)
        weakref.finalize(listener, twin.close)
        if twin.family == socket.AF_INET6:
            twin.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
        # Connections that are still closing must not stop this bind, but no later bind may share the address.
        twin.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        twin.bind((_TWINS[address], port))
        twin.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)


def address_of(listener: socket.socket) -> tuple[str, int | None]:
    """Its authority in a URL, and its port if it has one."""
    if listener.family == socket.AF_UNIX:
        return "localhost", None
    address, port = listener.getsockname()[:2]
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}", port


def tls_context(server: ServerConfig) -> ssl.SSLContext | None:
    if server.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(server.tls_cert, server.tls_key, password="")
    except OSError as error:
        is_content = isinstance(error, ssl.SSLError)
        cause = "they must be a PEM certificate and its key, with no passphrase" if is_content else error.strerror
        raise ConfigError(
            f"server.tls_cert ({server.tls_cert}) and tls_key ({server.tls_key}) cannot be loaded: {cause}"
        ) from None
    return context
