"""What a plugin process is told of the remote server or REST API that it stands for."""

from msgspec import Struct

# A bridge's notice that its server is no longer the one that the host greeted, so that a new process must take over.
SERVER_CHANGED = "mcphost/serverChanged"


class OAuthClient(Struct):
    client_id: str
    client_secret: str
    token_url: str | None
    scopes: list[str]


class Upstream(Struct, kw_only=True):
    url: str | None
    openapi: str | None  # an http(s) URL or an absolute path; without it, `url` is an MCP server
    variables: dict[str, str]
    headers: dict[str, str]
    oauth: OAuthClient | None
    max_reply_bytes: int
    start_seconds: float
    # Set if each call brings its caller's account, with headers of these names. `headers` and `oauth` then only list.
    account_headers: list[str] | None = None
    lists_as_person: bool = False
    prefix: str = ""  # which the host puts before each tool's name
