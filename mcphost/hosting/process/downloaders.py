"""Running `npx` and `uvx` with no network. Both ask a registry first, even for what they have cached."""

import re

from mcphost.hosting.discovery import PluginSpec

_OFFLINE = {"npm_config_offline": "true", "UV_OFFLINE": "1"}
_NOT_CACHED = re.compile(r"ENOTCACHED|network (?:connectivity )?(?:is|was) disabled", re.IGNORECASE)


def offline_variables(spec: PluginSpec) -> dict[str, str]:
    return _OFFLINE if spec.config.command and not spec.config.network else {}


def with_cache_advice(spec: PluginSpec, last_words: str) -> str:
    """The advice is the last line, which is the one that a failure's cause quotes."""
    if not (offline_variables(spec) and _NOT_CACHED.search(" ".join(last_words.split()))):
        return last_words
    return (
        f"{last_words}\nits package is not in the plugin's own cache; to download it once, set network = true, "
        f"run `mcphost plugins check {spec.name}`, and set network = false again"
    )
