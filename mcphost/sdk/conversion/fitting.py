"""Cutting JSON data down to what a type declares. Bounds and lengths are left to the host's check of the result."""

from itertools import chain, repeat
from typing import Any

import msgspec

from mcphost.protocol.subschemas import Schema
from mcphost.sdk.conversion.schemas import RESULT_FORMATS

_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class Misfit(TypeError):
    """The text names the place and the cause, and quotes no value."""

    def __init__(self, expected: str, found: str) -> None:
        self.expected, self.found = expected, found
        self.path: list[str | int] = []

    def __str__(self) -> str:
        place = f" at {'.'.join(map(str, self.path))}" if self.path else ""
        return f"the result does not fit the return type{place}: expected {self.expected}, found {self.found}"


class Fitter:
    def __init__(self, schema: Schema) -> None:
        self._root = schema

    def fit(self, data: Any) -> Any:
        """`data` without the fields that the schema does not declare. Raises Misfit."""
        return self._fit(data, self._root)

    def _fit(self, data: Any, schema: Schema | bool) -> Any:
        if isinstance(schema, bool):
            return data
        if "$ref" in schema:
            return self._fit(data, self._root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"), True))
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self._fit_best(data, choices)
        _check_kind(data, schema)
        if type(data) is float and schema.get("type") == "integer":
            return int(data)  # pandas makes floats of a column of integers that has a blank.
        if type(data) is list:
            members = chain(schema.get("prefixItems", ()), repeat(schema.get("items", True)))
            return [self._fit_member(position, each, next(members)) for position, each in enumerate(data)]
        return self._fit_object(data, schema) if type(data) is dict else data

    def _fit_object(self, data: dict[str, Any], schema: Schema) -> dict[str, Any]:
        for name in schema.get("required", ()):
            if name not in data:
                raise Misfit(f"the field {name}", "an object without it")
        declared, others = schema.get("properties", {}), schema.get("additionalProperties", "properties" not in schema)
        return {
            key: self._fit_member(key, member, declared.get(key, others))
            for key, member in data.items()
            if key in declared or others is not False
        }

    def _fit_member(self, step: str | int, data: Any, schema: Schema | bool) -> Any:
        try:
            return self._fit(data, schema)
        except Misfit as misfit:
            misfit.path.insert(0, step)
            raise

    def _fit_best(self, data: Any, choices: list[Schema]) -> Any:
        """The member of a union that keeps the most of `data`."""
        fitted, misfits = [], []
        for choice in choices:
            try:
                fitted.append(self._fit(data, choice))
            except Misfit as misfit:
                misfits.append(misfit)
                continue
            if fitted[-1] is data or fitted[-1] == data:
                return fitted[-1]
        if fitted:
            return max(fitted, key=lambda each: len(msgspec.json.encode(each)))
        if (deepest := max(misfits, key=lambda each: len(each.path))).path:
            raise deepest
        raise Misfit(" or ".join(dict.fromkeys(each.expected for each in misfits)), deepest.found)


def _check_kind(data: Any, schema: Schema) -> None:
    data = None if data != data else data  # NaN is sent as null.
    found = _JSON_TYPES.get(type(data), "null")
    wanted = schema.get("type", found)
    is_number = (found, wanted) == ("integer", "number") or ((found, wanted) == ("number", "integer") and data % 1 == 0)
    if found != wanted and not is_number and not (isinstance(wanted, list) and found in wanted):
        raise Misfit(str(wanted), "None or NaN" if data is None else found)
    allowed = [schema["const"]] if "const" in schema else schema.get("enum")
    if allowed is not None and data not in allowed:
        raise Misfit(" or ".join(map(repr, allowed)), "another value")
    if found == "string" and (form := RESULT_FORMATS.get(schema.get("format", ""))) and not form.fullmatch(data):
        raise Misfit(f"a {schema['format']}", "other text")
    if found == "array" and "prefixItems" in schema and len(data) > schema.get("maxItems", len(data)):
        raise Misfit(f"{schema['maxItems']} members", str(len(data)))
