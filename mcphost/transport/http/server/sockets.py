"""The sockets that a service listens on, and their TLS."""

import errno
import socket
import ssl

from tornado.netutil import bind_sockets

from mcphost.config import ConfigError
from mcphost.config.model import ServerConfig


def bind(server: ServerConfig) -> list[socket.socket]:
    try:
        return bind_sockets(server.port, server.host, backlog=socket.SOMAXCONN, reuse_port=server.share_port)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "not a host name"
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            cause += "; choose another with --port or server.port"
        raise ConfigError(f"cannot listen on {server.host}:{server.port}: {cause}") from None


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
