"""Checking a manifest against its shape, and its schemas against their metaschema.

A host may check thousands of items as it starts, so jsonschema-rs passes the usual ones. Whatever it does not pass goes
to jsonschema, which is far slower, but knows more dialects and says best what is wrong.
"""

from typing import TYPE_CHECKING, Any

import jsonschema_rs

if TYPE_CHECKING:
    from jsonschema import SchemaError, ValidationError


class Shape:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._is_valid = jsonschema_rs.Draft202012Validator(schema).is_valid

    def require(self, value: Any) -> None:
        """Raises ValueError."""
        if not self._is_valid(value):
            import jsonschema

            if error := jsonschema.exceptions.best_match(
                jsonschema.Draft202012Validator(self._schema).iter_errors(value)
            ):
                raise ValueError(_located(error))


def require_valid_schema(schema: dict[str, Any]) -> None:
    """Raises ValueError."""
    if "$schema" not in schema and jsonschema_rs.meta.is_valid(schema):
        return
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
