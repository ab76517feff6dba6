"""What plugins have to tell an agent about their use, joined into the one text that MCP has room for."""

from mcphost.access.policy import may_use, rights_of
from mcphost.hosting.catalog.catalog import Catalog
from mcphost.protocol.item_facts import ItemFacts
from mcphost.protocol.principal import Principal

MAX_CHARACTERS = 64_000  # for all plugins together


def instructions_for(principal: Principal | None, catalog: Catalog) -> dict[str, str]:
    """The member of a greeting, or nothing. A caller hears from the plugins of which it may use something."""
    if principal is None:
        return {}
    rights, room, texts = rights_of(principal), MAX_CHARACTERS, {}
    for plugin, (text, scope_sets) in catalog.instructions.items():
        if len(text) <= room and any(may_use(rights, ItemFacts(scopes)) for scopes in scope_sets):
            texts[plugin], room = text, room - len(text)
    sections = [text if len(texts) == 1 else f"# {plugin}\n\n{text}" for plugin, text in texts.items()]
    return {"instructions": "\n\n".join(sections)} if sections else {}
