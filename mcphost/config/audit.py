"""The table `[audit]`."""

from typing import Annotated

from pydantic import Field

from mcphost.config.fields import Section
from mcphost.config.roles import ItemPattern


class AuditConfig(Section):
    enabled: bool = True
    days: Annotated[int, Field(ge=1, le=36_500)] = 90
    max_bytes: Annotated[int, Field(ge=16 * 2**20, le=2**53)] | None = None  # The default depends on the store.
    arguments: list[ItemPattern] = []
