"""Finding the patterns and scopes of roles and tool sets that pick nothing, which are most often misspelt."""

import difflib
import fnmatch
from collections.abc import Collection, Iterator

from mcphost.access.policy import METRICS_SCOPE
from mcphost.config import Config
from mcphost.hosting.catalog.catalog import Catalog
from mcphost.hosting.report import RuleWarning
from mcphost.protocol.item_facts import ItemFacts
from mcphost.protocol.principal import covers
from mcphost.serving.approvals.rules import paths_of


def has_rules(config: Config) -> bool:
    """Whether `rule_warnings` has anything to look at."""
    return bool(config.roles or config.toolsets or config.approvals or config.audit.arguments)


def rule_warnings(config: Config, catalog: Catalog, plugins: Collection[str]) -> list[RuleWarning]:
    """`plugins` names them all, served or not. Finding a near name among thousands is slow, so use a thread."""
    items = {item.facts.path: item.facts for of_kind in catalog.items.values() for item in of_kind.values()}
    scopes = known_scopes(catalog, plugins)
    warnings = []
    for section, tables in (("roles", config.roles), ("toolsets", config.toolsets)):
        for name, table in tables.items():
            faults = [*_pattern_faults(table.tools, table.read_only, items, plugins)]
            if section == "roles":
                faults += [f"scopes: {fault}" for fault in scope_faults(config.roles[name].scopes, scopes)]
            warnings += [RuleWarning(f"{section}.{name}", fault) for fault in dict.fromkeys(faults)]
    tools = {path: tool.facts for tool in catalog.tools.values() for path in paths_of(tool)} if config.approvals else {}
    for name, rule in config.approvals.items():
        warnings += [RuleWarning(f"approvals.{name}", it) for it in _pattern_faults(rule.tools, False, tools, plugins)]
    named = _pattern_faults(config.audit.arguments, False, items, plugins, "arguments")
    return warnings + [RuleWarning("audit", fault) for fault in named]


def _pattern_faults(
    patterns: list[str], is_read_only: bool, items: dict[str, ItemFacts], plugins: Collection[str], key: str = "tools"
) -> Iterator[str]:
    for pattern in patterns:
        if not (matched := [pattern] if pattern in items else fnmatch.filter(items, pattern)):
            yield f"{key}: nothing matches {pattern}{_hint(pattern, items, plugins)}"
        elif is_read_only and not any(items[path].is_read_only for path in matched):
            yield f"tools: nothing that matches {pattern} is marked read-only"


def _hint(pattern: str, paths: Collection[str], plugins: Collection[str]) -> str:
    plugin, _, name = pattern.partition("/")
    if not fnmatch.filter(plugins, plugin):
        if not (near := difflib.get_close_matches(plugin.lower(), plugins, n=1)):
            return ""
        plugin = near[0]
    if not (own := [path.partition("/")[2] for path in fnmatch.filter(paths, f"{plugin}/*")]):
        return f" (the plugin {plugin} serves nothing now)" if plugin in plugins else ""
    # A forgotten prefix is likelier than a slip, and may be too long for the names to look alike.
    prefixed = sorted(fnmatch.filter(own, f"*{name}"), key=len)
    near = [name] if fnmatch.filter(own, name) else prefixed or difflib.get_close_matches(name, own, n=1)
    return f" (did you mean {plugin}/{near[0]}?)" if near else ""


def known_scopes(catalog: Catalog, plugins: Collection[str]) -> set[str]:
    items = (item for of_kind in catalog.items.values() for item in of_kind.values())
    return {METRICS_SCOPE, *plugins, *(scope for item in items for scope in item.facts.scopes)}


def scope_faults(scopes: Collection[str], known: Collection[str]) -> list[str]:
    """A sentence for each scope that covers none of those `known`."""
    unused = [scope for scope in scopes if not any(covers((scope,), each) for each in known)]
    return [f"nothing has the scope {scope}{_nearest(scope, known)}" for scope in unused]


def _nearest(scope: str, known: Collection[str]) -> str:
    parents = {each[:end] for each in known for end, letter in enumerate(each) if letter == ":"}
    wider = [each for each in known if covers((each,), scope)]
    nearest = difflib.get_close_matches(scope.lower(), {*known, *parents}, n=1) or sorted(wider)
    return f" (did you mean {nearest[-1]}?)" if nearest else ""
