"""The table `[tasks]`."""

from mcphost.config.fields import Section


class TasksConfig(Section):
    pass
