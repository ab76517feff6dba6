"""The console as a Tornado application of its own, so that an embedding one's settings and access log do not apply."""

import re
from importlib import import_module

from tornado.routing import URLSpec
from tornado.web import Application

from mcphost.access.console_sessions import CONSOLE_PATH
from mcphost.console.entry.handlers import ENTRY_ROUTES, MissingPage
from mcphost.console.frame.assets import ROOT, Asset
from mcphost.console.frame.section import Section
from mcphost.operations.runner import HostRunner
from mcphost.transport.http.site import Site


def make_application(site: Site, runner: HostRunner) -> Application:
    modules = [import_module(f"{__package__}.{path.parent.name}.pages") for path in ROOT.glob("*/pages.py")]
    sections: list[Section] = sorted((module.SECTION for module in modules), key=lambda each: each.order)
    home, shared = re.escape(site.prefix + CONSOLE_PATH), {"site": site, "runner": runner, "sections": sections}
    return Application(
        [
            URLSpec(home + r"/static/(\w+)/([\w.-]+)", Asset, {"site": site}),
            *(URLSpec(home + pattern, page, shared) for pattern, page in ENTRY_ROUTES.items()),
            *(
                URLSpec(f"{home}/{section.path}{pattern or '/?'}", page, shared | {"section": section})
                for section in sections
                for pattern, page in section.routes.items()
            ),
        ],
        default_handler_class=MissingPage,
        default_handler_args=shared,
        log_function=lambda handler: None,
    )
