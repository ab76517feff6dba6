"""What a browser keeps for the pages: its secret, and the short-lived cookies of sign-ins that are under way."""

import re
import secrets
from functools import cached_property

from tornado.web import RequestHandler

_SECRET = "browser"
# Proxies refuse a Cookie header of over 8 KiB, which would lock the browser out until its cookies expire.
MOST_KEPT_BYTES, _MOST_KEPT = 6000, 16


class BrowserCookies:
    def __init__(self, handler: RequestHandler, *, is_secure: bool) -> None:
        self._handler = handler
        self._is_secure = is_secure
        # Over https, this name keeps sibling domains from setting the cookie.
        self._prefix = "__Host-mcphost-" if is_secure else "mcphost-"

    @cached_property
    def secret(self) -> str:
        """One that only this browser has."""
        if not re.fullmatch(r"[\w-]{43}", secret := self._handler.get_cookie(self._prefix + _SECRET) or "", re.ASCII):
            self._set(self._prefix + _SECRET, secret := secrets.token_urlsafe(32), None)
        return secret

    def keep(self, label: str, text: str, seconds: int) -> None:
        """Older ones are dropped if there is no room for them. Browsers send the oldest first."""
        sizes = [len(self._name(label)) + len(text)]
        for name, cookie in reversed(self._handler.request.cookies.items()):
            if name.startswith(self._name("")):
                size = len(name) + len(cookie.value)
                if len(sizes) < _MOST_KEPT and sum(sizes) + size <= MOST_KEPT_BYTES:
                    sizes.append(size)
                else:
                    self._drop(name)
        self._set(self._name(label), text, seconds)

    def kept(self, label: str) -> str:
        """Empty if the browser has no such cookie."""
        return self._handler.get_cookie(self._name(label)) or ""

    def take(self, label: str) -> str:
        """The same, and the browser drops it."""
        if text := self.kept(label):
            self._drop(self._name(label))
        return text

    def _name(self, label: str) -> str:
        return f"{self._prefix}kept-{label[:12]}"

    def _set(self, name: str, text: str, seconds: int | None) -> None:
        self._handler.set_cookie(name, text, max_age=seconds, httponly=True, secure=self._is_secure, samesite="Lax")

    def _drop(self, name: str) -> None:
        self._handler.clear_cookie(name, secure=self._is_secure)
