"""Makes connections to the configured Redis, and words their errors so that none holds the password."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio.connection import Connection, parse_url
from redis.exceptions import AuthenticationError, NoPermissionError, RedisError

from mcphost.store.errors import StoreError

PREFIX = "mcphost:"

_BAD_URL = (
    "store.url must look like redis://:PASSWORD@HOST:6379/0 or rediss://..., "
    "with any of @ / ? # % [ ] in the password percent-encoded"
)
_WHY_A_PASSWORD = "a plugin could write itself a credential there; set `requirepass` and put it in store.url"


class RedisConnector:
    def __init__(self, url: str, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds  # seconds until a call counts as failed
        try:
            self._options = _options(url)
            self.connection()
        except (ValueError, TypeError, RedisError):  # their text can quote part of the password
            raise StoreError(_BAD_URL) from None
        if not self._options.get("password"):
            raise StoreError(f"store.url has no password. A Redis without one is refused: {_WHY_A_PASSWORD}")
        self.name = f"Redis at {self._options['host']}:{self._options.get('port', 6379)}"
        # Channels, unlike keys, are shared by all of a server's databases.
        self.channel = f"{PREFIX}notices:{self._options.get('db', 0)}"

    def connection(self, **overrides: Any) -> Connection:
        """Not yet connected."""
        options = self._options | overrides
        connection: Connection = options.pop("connection_class", Connection)(**options)
        return connection

    async def require_password(self) -> None:
        anonymous = self.connection(username=None, password=None)
        try:
            await anonymous.send_command("HDEL", PREFIX + "probe", "")  # a write that changes nothing
            await anonymous.read_response()
        except (AuthenticationError, NoPermissionError):
            return
        finally:
            await anonymous.disconnect(nowait=True)
        raise StoreError(f"{self.name} takes commands without a password, so {_WHY_A_PASSWORD}")

    @asynccontextmanager
    async def answering(self, asked: float | None = None) -> AsyncIterator[None]:
        """Turn a failure or a timeout into a StoreError. The timeout counts from the loop time `asked`, or from now."""
        try:
            async with asyncio.timeout_at((asked or asyncio.get_running_loop().time()) + self.timeout_seconds):
                yield
        except TimeoutError:
            raise StoreError(f"{self.name} did not answer within {self.timeout_seconds:g} s") from None
        except (RedisError, OSError) as error:
            raise self.explain(error) from None

    def explain(self, error: Exception, failure: str = "") -> StoreError:
        cause = str(error).partition(", with args")[0].replace(self._options["password"], "***")
        return StoreError(f"{self.name}: {failure}{cause}")


def _options(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    database = parts.path.strip("/") or "0"
    # An @ after the host means that a character of the password cut the address short.
    if parts.scheme not in ("redis", "rediss") or not parts.hostname or "@" in parts.query + parts.fragment:
        raise ValueError
    if not database.isdecimal():
        raise ValueError
    # The library's timeouts are off, because one for a whole batch costs less than one for each reply.
    fixed = {"protocol": 2, "decode_responses": False, "driver_info": None, "health_check_interval": 0}
    return {**parse_url(url), **fixed, "socket_timeout": None, "socket_connect_timeout": None}
