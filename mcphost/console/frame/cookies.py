"""The console's cookies."""

from tornado.web import RequestHandler

from mcphost.access.secrets import digest_of


class ConsoleCookie:
    def __init__(self, handler: RequestHandler, origin: str, home: str, purpose: str = "console") -> None:
        self._handler = handler
        self._is_secure = origin.startswith("https:")
        # Consoles on other ports or under other prefixes share the browser's cookies, so each has its own name.
        # Over https, `__Host-` keeps sibling domains from setting it, and needs the root path.
        self._name = f"{'__Host-' if self._is_secure else ''}mcphost-{purpose}-{digest_of(origin + home)[-8:]}"
        self._path = "/" if self._is_secure else home

    def read(self) -> str:
        return self._handler.get_cookie(self._name) or ""

    def set(self, text: str) -> None:
        self._handler.set_cookie(
            self._name, text, path=self._path, httponly=True, secure=self._is_secure, samesite="Lax"
        )

    def clear(self) -> None:
        self._handler.clear_cookie(self._name, path=self._path, secure=self._is_secure)
