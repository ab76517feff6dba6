"""What plugins have to tell an agent about their use, joined into the one text that MCP has room for."""

from mcphost.access.policy import may_use
from mcphost.hosting.catalog.catalog import Catalog
from mcphost.serving.exchange import Exchange

MAX_CHARACTERS = 64_000  # for all plugins together


def instructions_for(exchange: Exchange, catalog: Catalog) -> dict[str, str]:
    """The member of a greeting, or nothing. A caller hears from the plugins of which it may use something."""
    if exchange.principal is None:
        return {}
    room, texts = MAX_CHARACTERS, {}
    for plugin, (text, items) in catalog.instructions.items():
        if len(text) <= room and any(may_use(exchange.rights, item) for item in items):
            texts[plugin], room = text, room - len(text)
    sections = [text if len(texts) == 1 else f"# {plugin}\n\n{text}" for plugin, text in texts.items()]
    return {"instructions": "\n\n".join(sections)} if sections else {}
