"""The table `[audit]`."""

from mcphost.config.fields import Section


class AuditConfig(Section):
    enabled: bool = True
