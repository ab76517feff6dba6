"""How plugins fail. These texts are for the operator, never for a client."""


class PluginFailure(Exception):
    """A plugin could not be loaded, or could not answer a call."""

    def __init__(self, cause: str, traceback: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause[:4000]
        self.traceback = traceback[-64_000:] if traceback else None


class NoAnswer(PluginFailure):
    """A request timed out, or its process ended."""


class NeedsSettings(PluginFailure):
    """A plugin is installed, but has required settings and the operator has given none."""


class LaunchAgain(Exception):
    """A server did not survive being asked for its era. A new process will not be asked."""
