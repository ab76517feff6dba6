"""One part of the console: its entry in the navigation, who may open it, and its pages."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from tornado.web import RequestHandler

from mcphost.access.console_sessions import Viewer


class Audience(Enum):
    OPERATORS = "operators"
    APPROVERS = "approvers"  # and operators
    ANYONE = "anyone"  # who is signed in

    def includes(self, viewer: Viewer) -> bool:
        if self is Audience.OPERATORS:
            return viewer.is_operator
        return self is Audience.ANYONE or viewer.is_approver


class Section(NamedTuple):
    path: str  # under /console/; also the name of its icon in icons.svg
    title: str
    order: int  # /console leads to the first section that its viewer may open
    routes: Mapping[str, type[RequestHandler]]  # by the pattern that follows `path`; "" is the section's first page
    audience: Audience = Audience.OPERATORS
