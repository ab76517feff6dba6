"""Where a client may have its codes sent (RFC 8252 and 9700)."""

import re
from urllib.parse import urlencode, urlsplit

from mcphost.access.oauth.requests import OAuthError
from mcphost.access.oauth.sign_in.records import Consent
from mcphost.config.fields import is_loopback

MAX_URI_LENGTH = 512

# So narrow that a browser cannot read another host in it than Python does: no user, backslash, space or fragment.
WEB_ORIGIN = r"://(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?"
URL_REST = r"[A-Za-z0-9._~:/?@!$&'()*+,;=%-]*"
_WEB_URI = re.compile(rf"https?{WEB_ORIGIN}(?:[/?]{URL_REST})?")
_APP_URI = re.compile(rf"[a-z][a-z0-9+.-]+:/{URL_REST}")
# These open a page or go over the network, so none leads to an application on the person's own computer.
_BROWSER_SCHEMES = re.compile(
    r"(https?|wss?|s?ftps?|file|filesystem|blob|data|about|javascript|vbscript|view-source|intent|smb|ssh|mailto"
    r"|(web\+|x-safari-|googlechrome|microsoft-edge|firefox|opera-|brave)[^:]*):"
)
_PORT = re.compile(r"^(http://(?:\[[^\]]*\]|[^:/?]*)):[0-9]+")


def is_usable(uri: str) -> bool:
    """An https address, an http one on the person's own machine, or an application's own scheme."""
    if len(uri) > MAX_URI_LENGTH:
        return False
    if not _WEB_URI.fullmatch(uri):
        return bool(_APP_URI.fullmatch(uri)) and not _BROWSER_SCHEMES.match(uri)
    try:
        url = urlsplit(uri)
        return url.port != 0 and (url.scheme == "https" or is_loopback(url.hostname or ""))
    except ValueError:
        return False


def choose_redirect(registered: tuple[str, ...], asked: str) -> str:
    """It must match exactly, but for the port on loopback, which a desktop client picks anew each time."""
    if not asked and len(registered) == 1:
        return registered[0]
    if not is_usable(asked) or _PORT.sub(r"\1", asked) not in [_PORT.sub(r"\1", each) for each in registered]:
        raise OAuthError("invalid_request", "redirect_uri is not one that this client has registered")
    return asked


def is_on_own_computer(uri: str) -> bool:
    """Only loopback is sure to be. The application behind another scheme may fetch the address from its host."""
    url = urlsplit(uri)
    return url.scheme in ("http", "https") and is_loopback(url.hostname or "")


def destination_of(uri: str) -> str:
    """The part of the address that decides who gets the code: its scheme, and its host if it has one."""
    url = urlsplit(uri)
    host = url.netloc.rpartition("@")[2].lower()
    return f"{url.scheme}://{host}" if host else f"{url.scheme}:"


def reply_url(consent: Consent, **answer: str) -> str:
    """The client's address, as it wrote it, with the answer added."""
    state = {"state": consent.state} if consent.state else {}
    query = urlencode({**answer, **state, "iss": consent.issuer})
    return consent.redirect_uri + ("&" if "?" in consent.redirect_uri else "?") + query
