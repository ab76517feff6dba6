"""Roles and tool sets: the tables `[roles.NAME]` and `[toolsets.NAME]`."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

from mcphost.config.fields import Count, Section, Text
from mcphost.protocol.principal import check_scope

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_MEMBER_KINDS = ("group", "email", "person", "jwt", "token", "client")


def _member(value: str) -> str:
    kind, _, name = value.partition(":")
    if kind in ("env", "hash"):
        raise ValueError("a token in the configuration has every scope; use `mcphost tokens create NAME --role ROLE`")
    if kind not in _MEMBER_KINDS or not name or name != name.strip():
        raise ValueError("must be group:NAME, email:ADDRESS, or a principal's id such as token:ID")
    if kind == "email" and not re.fullmatch(r".+@[^@*]*[^@*.]|.+@\*\.[^@*]+", name):
        raise ValueError("must be an address, or a pattern such as email:*@example.com or email:*@*.example.com")
    if kind != "email" and "*" in name:
        raise ValueError("only an email: member can hold *")
    return value


def _item_pattern(value: str) -> str:
    if value != "*" and not re.fullmatch(r"[^/]+/.+", value):
        raise ValueError("must be PLUGIN/NAME, such as git/git_log, or a pattern such as git/*")
    return value


Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$")]
Scope = Annotated[str, AfterValidator(check_scope)]
ItemPattern = Annotated[Text, AfterValidator(_item_pattern)]


class RoleConfig(Section):
    members: list[Annotated[Text, AfterValidator(_member)]] = []
    scopes: list[Scope] = []
    tools: list[ItemPattern] = []
    read_only: bool = False
    admin: bool = False  # Its people are operators in the console. It gives a token nothing.
    requests_per_minute: Count | None = None
    tools_per_minute: Count | None = None


class ToolSetConfig(Section):
    tools: Annotated[list[ItemPattern], Field(min_length=1)]
    read_only: bool = False
    search: bool = False
