"""The tables `[approvals.NAME]`."""

from typing import Annotated

from pydantic import Field

from mcphost.config.fields import Section
from mcphost.config.roles import ItemPattern, Name


class ApprovalConfig(Section):
    tools: Annotated[list[ItemPattern], Field(min_length=1)]
    approvers: list[Name] = []
