"""Which of a plugin's items are served, and under what names: `include`, `exclude`, `rename`, `prefix`."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Iterator

from mcphost.config import PluginConfig
from mcphost.protocol import uris
from mcphost.protocol.item_kinds import ItemKind

_MOST_TEMPLATE_CHARACTERS = 8192  # Each is compared with a URI on the event loop.


def served_key(kind: ItemKind, own_key: str, config: PluginConfig) -> str:
    """The name or URI that clients know."""
    spell = {ItemKind.RESOURCE: uris.canonical, ItemKind.TEMPLATE: uris.canonical_template}.get(kind)
    return spell(own_key) if spell else config.prefix + config.rename.get(own_key, own_key)


def _compiled(pattern: str) -> re.Pattern[str]:
    """In a pattern `*` stands for any text. `?` and `[` are themselves, since URIs hold them."""
    return re.compile(fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", pattern)))


class ClosedUris:
    """What an existing server must not be asked for, although it would answer."""

    def __init__(self, excluded: Collection[str], left_out: Collection[str]) -> None:
        wild = [each for each in excluded if "*" in each]
        self._patterns = [_compiled(text) for each in wild for text in {each, uris.decoded(each)}]
        self._named = uris.UriSet({*excluded, *left_out})
        self._is_everything = sum(len(each) for each in left_out if "{" in each) > _MOST_TEMPLATE_CHARACTERS

    def covers(self, uri: str, rival: uris.LooseTemplate | None = None) -> bool:
        """A pattern holds even against a served template, the `rival`, that has more fixed text."""
        if self._is_everything or self._named.covers(uri, rival):
            return True
        return bool(self._patterns) and any(form.match(text) for text in uris.readings(uri) for form in self._patterns)


class _Patterns:
    def __init__(self, patterns: Iterable[str]) -> None:
        self.unmatched = set(patterns)
        self._exact = frozenset(self.unmatched)
        self._wild = {each: _compiled(each) for each in self._exact if "*" in each}

    def match(self, spellings: Collection[str]) -> bool:
        matched = {each for each, form in self._wild.items() if any(map(form.match, spellings))}
        matched.update(self._exact.intersection(spellings))
        self.unmatched -= matched
        return bool(matched)


class Selection:
    """For one manifest, whose tools and prompts have `own_names`. It remembers what has matched."""

    def __init__(self, config: PluginConfig, own_names: Collection[str]) -> None:
        self._config = config
        self._own_names = own_names
        self._include = _Patterns(config.include or ())
        self._exclude = _Patterns(config.exclude)
        self._pass_errors = _Patterns(config.pass_errors if isinstance(config.pass_errors, list) else ())
        self._tasks = _Patterns(config.tasks)
        self._pages: set[str] = set()
        self._left_out: list[str] = []

    def _spellings(self, kind: ItemKind, own_key: str) -> set[str]:
        if kind.group == "resources":
            return {own_key, served_key(kind, own_key, self._config), uris.plain_spelling(own_key)}
        new_name = self._config.rename.get(own_key, own_key)
        # An item may be renamed to take the place of one that is excluded.
        names = {own_key} if new_name in self._own_names else {own_key, new_name}
        return names | {self._config.prefix + name for name in names}

    def admits(self, kind: ItemKind, own_key: str) -> bool:
        spellings = self._spellings(kind, own_key)
        self._pass_errors.match(spellings)
        is_included = self._include.match(spellings) or self._config.include is None or own_key in self._pages
        is_admitted = not self._exclude.match(spellings) and is_included
        if not is_admitted and kind.group == "resources":
            self._left_out.append(own_key)
        return is_admitted

    def add_pages(self, pages: Collection[str]) -> None:
        """The pages that a served tool names are included with it, whether or not the server lists them."""
        self._pages.update(pages)
        self._include.match(pages)
        self._exclude.match(pages)

    def passes_errors(self, kind: ItemKind, own_key: str) -> bool:
        return self._config.pass_errors is True or self._pass_errors.match(self._spellings(kind, own_key))

    def runs_as_task(self, kind: ItemKind, own_key: str) -> bool:
        return kind is ItemKind.TOOL and self._tasks.match(self._spellings(kind, own_key))

    def closed_uris(self) -> ClosedUris:
        return ClosedUris(self._config.exclude, self._left_out)

    def warnings(self) -> Iterator[str]:
        lists = {"include": self._include, "exclude": self._exclude, "pass_errors": self._pass_errors}
        for key, patterns in lists.items():
            yield from (f"{key}: nothing is called {name}" for name in sorted(patterns.unmatched))
        yield from (f"tasks: no tool is called {name}" for name in sorted(self._tasks.unmatched))
        for name in sorted(self._config.rename.keys() - self._own_names):
            yield f"rename: the plugin has no tool or prompt that it calls {name}"
