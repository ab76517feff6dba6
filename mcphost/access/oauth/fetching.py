"""One bounded request to another server."""

from contextlib import closing
from typing import Any

from tornado.httpclient import HTTPResponse
from tornado.netutil import Resolver
from tornado.simple_httpclient import SimpleAsyncHTTPClient

FETCH_SECONDS = 5


async def fetch_json(
    url: str,
    max_bytes: int,
    headers: dict[str, str] | None = None,
    resolver: Resolver | None = None,
    seconds: float | None = None,
    **options: Any,
) -> HTTPResponse:
    """A redirect could lead off https, and a compressed body past the limit, so neither is taken."""
    with closing(SimpleAsyncHTTPClient(force_instance=True, max_body_size=max_bytes, resolver=resolver)) as http:
        return await http.fetch(
            url,
            headers={"Accept": "application/json", **(headers or {})},
            connect_timeout=FETCH_SECONDS,
            request_timeout=seconds or FETCH_SECONDS,
            follow_redirects=False,
            decompress_response=False,
            **options,
        )
