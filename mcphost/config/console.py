"""The table `[console]`."""

from mcphost.config.fields import Section


class ConsoleConfig(Section):
    enabled: bool = True
