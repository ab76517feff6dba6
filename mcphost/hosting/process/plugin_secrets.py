"""Reading a plugin's settings, and deciding which of the values that it is given are secrets."""

import base64
import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, unquote_plus

import msgspec

from mcphost.config import ConfigError, PluginConfig
from mcphost.config.secrets import SecretReference
from mcphost.hosting.errors import PluginFailure
from mcphost.protocol.subschemas import Schema, subschemas
from mcphost.protocol.upstream import Upstream
from mcphost.redaction import SHORTEST_SECRET

# These two match a name's words, in lower case and with a space between each.
_SECRET_NAME = re.compile(
    r"(token|secret|password|passwd|passphrase|credential|apikey|authorization|cookie|signature)s?\b"
    r"|\b(auth|pass|pat|pwd|sig)\b"
    r"|(?<!primary )(?<!foreign )(?<!partition )(?<!sort )(?<!public )\bkeys?\b"
)
_ORDINARY_NAME = re.compile(
    r"\b(file|path|dir|folder|home|url|uri|endpoint|host|hostname|port|region|zone|user|username|name|id|database"
    r"|bucket|project|profile|model|header|field|column|prefix|type|method|mode|level|format|env|environment|version"
    r"|lang|locale|tz|timezone|seconds|timeout|limit|size)$"
)
_ORDINARY_VALUE = re.compile(r"(~|\.{0,2})/[\w./:@ -]*|[\d.]+|[\w+.-]+://.*")  # a path, a number or a URL
_URL_USER = re.compile(r"://(?P<user>[^\s/:@]*)(?::(?P<password>[^\s]*?))?@(?=[^\s/@]*(?:[\s/?#]|$))")
_NAMED_PART = re.compile(
    r"""(?<![\w-])(?=([\w-]+)["']?\s*[=:]\s*(?:(?i:bearer|basic|token) )?("[^"]*"|'[^']*'|[^\s&;]+))"""
)
_PROOF = re.compile(r"(?:^|[:=] ?)(?:Bearer|Basic|[Tt]oken) (\S+)$")
_RANDOM_PART = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20,}")


def read_settings(config: PluginConfig) -> tuple[dict[str, Any], list[str]]:
    """The plugin's settings as JSON values, and the secrets among them."""
    secrets: list[str] = []

    def resolve(value: Any) -> Any:
        if isinstance(value, SecretReference):
            secrets.extend(_whole_and_parts(secret := value.read()))
            return secret
        if isinstance(value, dict):
            return {key: resolve(item) for key, item in value.items()}
        return [resolve(item) for item in value] if isinstance(value, list) else value

    try:
        settings: dict[str, Any] = msgspec.to_builtins(resolve(config.settings), enc_hook=str)
    except ConfigError as error:
        raise PluginFailure(f"settings: {error}") from None
    return settings, [*secrets, *secrets_in(settings)]


def secrets_by_schema(settings: dict[str, Any], schema: dict[str, Any]) -> Iterator[str]:
    """The settings that the plugin itself calls secret, as pydantic does for `SecretStr`."""
    definitions = {f"#/$defs/{name}": each for name, each in schema.get("$defs", {}).items()}

    def is_secret(field: Schema) -> bool:
        parts = _all_within(field)
        parts += [target for part in parts if isinstance(target := definitions.get(str(part.get("$ref"))), dict)]
        is_marked = any(part.get("writeOnly") is True or part.get("format") == "password" for part in parts)
        return is_marked and "properties" not in field

    fields = [(steps, inner) for part in _all_within(schema) for inner, steps in subschemas(part)]
    marked = {str(steps[1]) for steps, field in fields if steps[0] == "properties" and is_secret(field)}
    return secrets_in(settings, marked)


def _all_within(schema: Schema) -> list[Schema]:
    return [schema, *(part for inner, _ in subschemas(schema) for part in _all_within(inner))]


def secrets_of_program(config: PluginConfig, environment: Mapping[str, str]) -> Iterator[str]:
    """The secrets in the variables that `env` gives a plugin, and in its command's arguments."""
    for name, source in config.env.items():
        value = environment.get(name, "")
        if isinstance(source, SecretReference):
            yield from _whole_and_parts(value)
        else:
            # Keeping a value out of the configuration file is the usual way to give a secret, whatever its name.
            yield from secrets_in({name: value}, is_secret=source is None and not _ORDINARY_VALUE.fullmatch(value))
    for reference in config.secret_references():
        if reference.template or reference in (config.command or ()):
            with contextlib.suppress(ConfigError):  # An unset variable in `env` is only a warning.
                yield from _whole_and_parts(replace(reference, template=None).read())
    command = [word if isinstance(word, str) else "" for word in config.command or ()]
    for before, argument in itertools.pairwise(command):
        is_option_value = before.startswith("-") and "=" not in before and not argument.startswith("--")
        yield from secrets_in({before if is_option_value else "": argument})
        if before in ("-u", "--user"):
            yield argument.partition(":")[2]


def secrets_of_upstream(config: PluginConfig, upstream: Upstream) -> Iterator[str]:
    """The secrets in what a remote server or a REST API is sent, and in its URLs."""
    for name, value in upstream.headers.items():
        is_named = isinstance(config.headers[name], SecretReference)
        yield from _whole_and_parts(value) if is_named else secrets_in({name: value})
    yield from secrets_in([upstream.url, upstream.openapi])
    if upstream.url and isinstance(config.url, SecretReference):
        yield upstream.url
    if upstream.oauth:
        yield upstream.oauth.client_secret


def secrets_in(value: Any, marked: Collection[str] = (), *, is_secret: bool = False) -> Iterator[str]:
    """`marked` names the members that are secret whatever they are called."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from secrets_in(each, marked, is_secret=name in marked or _is_secret_name(name, is_secret))
    elif isinstance(value, list):
        for each in value:
            yield from secrets_in(each, marked, is_secret=is_secret)
    elif isinstance(value, str) and not (value.startswith("/") and os.path.exists(value)):  # noqa: PTH110 (it never raises)
        yield from _whole_and_parts(value) if is_secret else _secret_parts(value)
    elif is_secret and type(value) is int:
        yield str(value)


def _words_of(name: str) -> str:
    return " ".join(re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def is_ordinary_name(name: str) -> bool:
    return bool(_ORDINARY_NAME.search(_words_of(name)))


def _is_secret_name(name: str, is_within_secret: bool = False) -> bool:
    return not is_ordinary_name(name) and (is_within_secret or bool(_SECRET_NAME.search(_words_of(name))))


def _whole_and_parts(secret: str) -> Iterator[str]:
    yield secret
    yield from _secret_parts(secret)


def _secret_parts(text: str) -> Iterator[str]:
    """The secrets within a URL, a connection string, a header or a JSON document."""
    if text.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            yield from secrets_in(msgspec.json.decode(text))
            return
    for proof in _PROOF.findall(text):
        yield proof
        with contextlib.suppress(ValueError):
            yield base64.b64decode(proof, validate=True).decode().partition(":")[2]
    for found in _URL_USER.finditer(text):
        user, password = found.groups()
        if password:
            yield from (password, unquote(password))
            if len(password) < SHORTEST_SECRET:
                yield f"{user}:{password}@"
    for name, value in _NAMED_PART.findall(text):
        if _is_secret_name(name) and not value.startswith("//"):
            in_query = value.partition("#")[0]
            yield from {value.strip("\"'"), in_query, unquote(in_query), unquote_plus(in_query)}
    if not text.startswith("/"):
        yield from (word for word in re.findall(r"[\w-]+", text) if _RANDOM_PART.search(word))
