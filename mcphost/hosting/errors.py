"""How plugins fail. A PluginFailure's text is for the operator, never for a client."""

from collections.abc import Callable

from mcphost.protocol.errors import Fault, Refusal, shorten


class PluginFailure(Exception):
    """A plugin could not be loaded, or could not answer a call."""

    def __init__(self, cause: str, traceback: str | None = None) -> None:
        super().__init__(cause)
        self.cause = shorten(cause, 4000)
        self.traceback = f"...{traceback[-64_000:]}" if traceback and len(traceback) > 64_000 else traceback or None

    def reword(self, change: Callable[[str], str]) -> None:
        self.cause, self.traceback = change(self.cause), self.traceback and change(self.traceback)
        self.args = (self.cause,)


class NoAnswer(PluginFailure):
    """A request timed out, or its process ended."""


class TimedOut(NoAnswer):
    """The process may still be at work on the request."""


class NeverStarted(Refusal):
    """A call's process has failed, and its handler is certain never to run there. So it may be sent again."""

    def __init__(self) -> None:
        super().__init__(Fault.OVERLOADED, "The plugin is restarting", retry_after=1)


def overloaded(message: str = "The plugin is overloaded", retry_after: float = 1) -> Refusal:
    return Refusal(Fault.OVERLOADED, message, retry_after=retry_after)


class ToolRefused(PluginFailure):
    """A tool gave an error result whose text is kept from callers. The plugin is not at fault."""


class AccountRejected(PluginFailure):
    """The service behind a plugin has refused the caller's own account."""

    def __init__(self, cause: str, *, is_unstarted: bool) -> None:
        super().__init__(cause)
        self.is_unstarted = is_unstarted


class NeedsSettings(PluginFailure):
    """A plugin is installed, but has required settings and the operator has given none."""


class LaunchAgain(Exception):
    """A server did not survive being asked for its era. A new process will not be asked."""
