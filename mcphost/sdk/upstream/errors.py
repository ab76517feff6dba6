"""Why a request to an upstream failed, in words for the operator."""

import os
import ssl

import aiohttp
from yarl import URL


class UpstreamError(Exception):
    """The text names the cause and holds no secret. It is for the operator, since it tells where the upstream is."""


class Unreachable(UpstreamError):
    """The upstream is down, or the way to it is."""


class ReplyTooLarge(UpstreamError):
    def __init__(self, most_bytes: int) -> None:
        super().__init__(f"the reply is larger than {most_bytes} bytes")


def place_of(url: URL) -> str:
    """How an error names a URL. Its user, path and query are left out, since each may be a key."""
    return str(url.origin())


def explain(error: Exception, url: URL) -> UpstreamError:
    """aiohttp's own texts are not passed on, since many quote the URL or a header."""
    kind = Unreachable if isinstance(error, aiohttp.ClientConnectionError) else UpstreamError
    return kind(f"{place_of(url)}: {_cause_of(error)}")


def _cause_of(error: Exception) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError(certificate_error=ssl.SSLCertVerificationError() as cause):
            return f"its TLS certificate is not trusted ({cause.verify_message}); SSL_CERT_FILE can name a private CA"
        case aiohttp.ClientSSLError():
            return f"the TLS handshake failed ({getattr(error.os_error, 'reason', None) or 'no reason was given'})"
        case aiohttp.ClientConnectorDNSError():
            return f"DNS has no address for {error.host} ({error.os_error.strerror})"
        case aiohttp.ClientConnectorError():
            through = " to its proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
            return f"could not connect{through} ({os.strerror(error.errno) if error.errno else 'no address answered'})"
        case aiohttp.ClientHttpProxyError():
            return f"its proxy answered HTTP {error.status}"
        case aiohttp.ConnectionTimeoutError():
            return "could not connect in time"
        case aiohttp.ClientPayloadError():
            return "its reply was cut short or badly compressed"
        case aiohttp.ClientResponseError():
            return "its reply is not valid HTTP"
        case aiohttp.ClientConnectionError():
            return "the connection was lost before it had answered"
    return f"the request could not be made ({type(error).__name__})"
