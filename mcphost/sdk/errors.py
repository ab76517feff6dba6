"""The exceptions that mean something to the host. Any other is logged, and masked from the caller."""


class ToolError(Exception):
    """The one exception whose text reaches the caller."""


class NotFound(Exception):
    """There is no such resource. The caller is told that and no more."""


class ArgumentError(Exception):
    """An argument passed the schema but cannot be converted to its type."""


class DeclarationError(Exception):
    """The plugin declares something that cannot work. The text names the item and the cause."""
