"""jsonschema's checks at load: a manifest against its shape, and its schemas against their metaschema.

They take over a millisecond for each tool, so a value that has passed is not put to jsonschema again. A host whose
plugins are all as they were does not even import it.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from mcphost.atomic_file import replace_file
from mcphost.hosting.catalog.manifest_schema import ITEM_SHAPES, MANIFEST_SHAPE
from mcphost.version import VERSION

if TYPE_CHECKING:
    from jsonschema import SchemaError, ValidationError

_DIGEST_BYTES = 32


class ShapeChecks:
    """For one manifest. Each check raises ValueError. Whatever is wrong with the `file` costs only time."""

    def __init__(self, file: Path | None = None) -> None:
        """`file` holds the digests of what has passed for this plugin, newest first."""
        self._file, stored = file, b""
        with contextlib.suppress(OSError):
            stored = file.read_bytes() if file else b""
        starts = range(0, len(stored) - _DIGEST_BYTES + 1, _DIGEST_BYTES)
        self._earlier = dict.fromkeys(stored[start : start + _DIGEST_BYTES] for start in starts)
        self._passed: set[bytes] = set()

    def require_manifest(self, document: Any) -> None:
        self._require("manifest", document, functools.partial(_require_shape, MANIFEST_SHAPE))

    def require_item(self, member: str, item: dict[str, Any]) -> None:
        self._require(member, item, functools.partial(_require_shape, ITEM_SHAPES[member]))

    def require_schema(self, schema: dict[str, Any]) -> None:
        self._require("schema", schema, _require_valid_schema)

    def _require(self, role: str, value: Any, check: Callable[[Any], None]) -> None:
        digest = hashlib.sha256(_rules() + msgspec.json.encode([role, value])).digest()
        if digest not in self._passed and digest not in self._earlier:
            check(value)
        self._passed.add(digest)

    def remember(self) -> None:
        """Some earlier digests are kept too, since a plugin's manifests before and after its lifespan may differ."""
        if self._file and not self._passed <= self._earlier.keys():
            older = [digest for digest in self._earlier if digest not in self._passed][: 2 * len(self._passed)]
            with contextlib.suppress(OSError):
                self._file.parent.mkdir(mode=0o700, exist_ok=True)
                replace_file(self._file, b"".join([*self._passed, *older]), private=True)


@functools.cache
def _rules() -> bytes:
    """A digest of all that a verdict depends on, other than the value."""
    rules = [VERSION, importlib.metadata.version("jsonschema"), MANIFEST_SHAPE, ITEM_SHAPES]
    return hashlib.sha256(msgspec.json.encode(rules)).digest()


def _require_shape(shape: dict[str, Any], value: Any) -> None:
    import jsonschema

    if error := jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(shape).iter_errors(value)):
        raise ValueError(_located(error))


def _require_valid_schema(schema: dict[str, Any]) -> None:
    import jsonschema

    dialect: Any = jsonschema.Draft202012Validator
    if "$schema" in schema:
        unknown: Any = None
        dialect = jsonschema.validators.validator_for({"$schema": str(schema["$schema"])}, default=unknown)
        if not dialect:
            raise ValueError(f"the dialect {schema['$schema']} is not supported")
    try:
        # Patterns are ECMAScript's, not Python's: compiling the checker tests them.
        dialect.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        raise ValueError(_located(error)) from None


def _located(error: "ValidationError | SchemaError") -> str:
    return f"{'.'.join(map(str, error.absolute_path))}: {error.message}".removeprefix(": ")
