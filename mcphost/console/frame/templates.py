"""The templates' loader, and the functions that every template has."""

import json
import time
from datetime import UTC, datetime
from typing import Any

from tornado.escape import to_unicode, xhtml_escape
from tornado.template import Loader

from mcphost.console.frame.assets import ROOT
from mcphost.visible_text import visible

_SPANS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def as_text(value: str | bytes) -> str:
    """What `{{ }}` applies. It is safe in an element and in a quoted attribute."""
    return xhtml_escape(visible(to_unicode(value)))


def marked(value: object) -> str:
    """The same for an element only, with each escape highlighted, so that it differs from one that was typed."""
    return visible(xhtml_escape(str(value)), '<span class="unseen">{}</span>'.format)


def exact(value: object) -> str:
    """For a value that the browser must send back unchanged. It hides nothing from view, so never use it to show."""
    return xhtml_escape(str(value))


def pretty(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str)


def span(seconds: float) -> str:
    """A length of time, in its largest unit."""
    return next((f"{int(seconds // size)} {unit}" for unit, size in _SPANS if seconds >= size), "0 s")


def when(moment: float, *, relative: bool = False) -> str:
    """A <time> element in UTC, which the page's script puts in the viewer's zone."""
    stamp = datetime.fromtimestamp(moment, UTC)
    start, full = f'<time datetime="{stamp:%Y-%m-%dT%H:%M:%SZ}"', f"{stamp:%Y-%m-%d %H:%M:%S} UTC"
    if not relative:
        return f'{start} title="{full}" data-local>{full}</time>'
    age = time.time() - moment
    words = "just now" if abs(age) < 5 else f"{span(age)} ago" if age > 0 else f"in {span(-age)}"
    return f'{start} title="{full}">{words}</time>'


def size(count: float) -> str:
    """Of bytes."""
    unit, step = next(((unit, 2**bits) for unit, bits in (("GiB", 30), ("MiB", 20)) if count >= 2**bits), ("KiB", 1024))
    return f"{count / step:.{int(count < 10 * step)}f} {unit}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class _Loader(Loader):
    def resolve_path(self, name: str, parent_path: str | None = None) -> str:
        """Every template is named from the console's folder."""
        return name


_NAMESPACE: dict[str, Any] = {
    function.__name__: function for function in (as_text, marked, exact, pretty, span, when, size, counted)
}
loader = _Loader(str(ROOT), autoescape="as_text", namespace=_NAMESPACE, whitespace="all")
