"""Each folder's `static/` files. Their URLs carry a digest, so browsers keep them."""

import hashlib
from functools import cache
from pathlib import Path

from tornado.web import HTTPError

from mcphost.transport.http.handlers import GuardedHandler

ROOT = Path(__file__).parents[1]
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def _assets() -> dict[str, bytes]:
    files = (path for path in ROOT.glob("*/static/*") if path.suffix in _TYPES)
    return {f"{path.parents[1].name}/{path.name}": path.read_bytes() for path in files}


@cache
def asset_path(name: str) -> str:
    """`name` is FOLDER/FILE. The path follows the console's own."""
    return f"/static/{name}?v={hashlib.sha256(_assets()[name]).hexdigest()[:12]}"


class Asset(GuardedHandler):
    def get(self, folder: str, name: str) -> None:
        if (content := _assets().get(f"{folder}/{name}")) is None:
            raise HTTPError(404)
        self.set_header("Content-Type", _TYPES[Path(name).suffix] + "; charset=utf-8")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "max-age=31536000, immutable")
        self.finish(content)
