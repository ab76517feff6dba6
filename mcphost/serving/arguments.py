"""Checking a call's arguments. These functions need nothing of the host, so they also run in a worker process."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec import UNSET, Struct

from mcphost.hosting.catalog.validation import Checker, SchemaMismatch
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.headers import ParamHeader, check_param_headers
from mcphost.protocol.messages import decode_json

# Long arguments are kept as JSON text, since decoded they can take thirty times the memory for as long as a call lasts.
Arguments = dict[str, Any] | msgspec.Raw


class ArgumentRules(Struct):
    checker: Checker
    ignored: Collection[str]  # dropped, unless the schema declares them
    param_headers: list[ParamHeader]
    headers: Mapping[str, str] | None  # of a stateless request, which must repeat the arguments in `param_headers`


def check_arguments(given: Arguments, rules: ArgumentRules, size_on_loop: int | None = None) -> Arguments:
    """The arguments as the plugin should get them. Raises Refusal, or on the loop NeedsWorker."""
    checker, headers = rules.checker, rules.headers if rules.param_headers else None
    if size_on_loop is not None:
        checker.require_quick(size_on_loop)
    if not isinstance(given, dict) and headers is None and (plain := checker.read_if_plain(given)) is not UNSET:
        return _encoded_anew(plain)
    arguments = given if isinstance(given, dict) else decode_json(given)
    if headers is not None:
        check_param_headers(headers, rules.param_headers, arguments)
    if rules.ignored:
        declared = checker.schema.get("properties", {})
        arguments = {key: value for key, value in arguments.items() if key in declared or key not in rules.ignored}
    try:
        arguments = checker.accept(arguments, size_on_loop)
    except SchemaMismatch as mismatch:
        raise Refusal(Fault.INVALID_ARGUMENTS, f"Invalid arguments: {mismatch}") from None
    if headers is not None:  # again, since `accept` may have unpacked an object that was sent as a string
        check_param_headers(headers, rules.param_headers, arguments)
    return arguments if isinstance(given, dict) else _encoded_anew(arguments)


def _encoded_anew(arguments: Any) -> msgspec.Raw:
    """The plugin then reads exactly what was checked and approved, whatever its parser makes of a repeated key."""
    return msgspec.Raw(msgspec.json.encode(arguments))


def with_sorted_keys(arguments: msgspec.Raw) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(msgspec.json.decode(arguments), order="sorted"))
