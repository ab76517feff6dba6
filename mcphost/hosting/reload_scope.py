"""Which plugins a reload restarts. The others keep their processes, and the configuration that those began with."""

from collections.abc import Collection

from msgspec import Struct

from mcphost.config import ConfigError


class ReloadScope(Struct, frozen=True, omit_defaults=True):
    names: tuple[str, ...] | None = None  # None is every plugin
    only_changed: bool = False

    def choose(self, known: Collection[str], changed: Collection[str]) -> set[str]:
        """`known` has the plugins of before and after. Raises ConfigError if told to restart one that is neither."""
        chosen = set(known if self.names is None else self.names)
        if self.only_changed:
            return chosen.intersection(changed)
        if unknown := sorted(chosen.difference(known)):
            raise ConfigError(f"no plugin is called {' or '.join(unknown)}; see `mcphost plugins list`")
        return chosen


EVERY_PLUGIN = ReloadScope()
