"""The exceptions that mean something to the host. Any other is logged, and masked from the caller."""

import contextlib
from collections.abc import Iterator


class ToolError(Exception):
    """The one exception whose text reaches the caller."""


class NotFound(Exception):
    """There is no such resource. The caller is told that and no more."""


class AccountRefused(Exception):
    """The service has refused `ctx.account`. The host refreshes it, or asks the caller to connect it again."""

    is_unstarted = False  # Only an adapter can know that nothing has been done, so that the call may be sent again.


class ArgumentError(Exception):
    """An argument passed the schema but cannot be converted to its type."""


class DeclarationError(Exception):
    """The plugin declares something that cannot work. The text names the item and the cause."""


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Whatever goes wrong within is a DeclarationError that says where."""
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0].partition(" Set `arbitrary_types_allowed")[0]  # That hint is for models.
        raise DeclarationError(f"{place}: {cause}") from error


def printable(text: str) -> str:
    """Escape lone surrogates, which a badly encoded file name has and JSON cannot hold."""
    return text.encode(errors="backslashreplace").decode()
