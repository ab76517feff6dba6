"""A tool's error result, with the plugin's secrets taken out."""

from collections.abc import Callable
from typing import Any

import msgspec

from mcphost.protocol.results import AudioBlock, ImageBlock, TextBlock
from mcphost.redaction import MAX_SEARCHED

MAX_BLOCKS = 100


def without_secrets(result: Any, hide: Callable[[Any], Any]) -> Any:
    """Changes the ToolResult in place. Searching holds up other callers, so only the start of a huge error is kept."""
    blocks: list[Any] = []
    room = MAX_SEARCHED
    for block in (result.content or [])[:MAX_BLOCKS]:
        if isinstance(block, ImageBlock | AudioBlock):
            blocks.append(block)
        elif room > 0:
            encoded = msgspec.json.encode(block)
            room -= len(encoded)
            if isinstance(block, TextBlock):
                block.text, block.meta = hide(block.text), hide(block.meta)
                blocks.append(block)
            elif room > 0:
                blocks.append(hide(msgspec.json.decode(encoded)))
    result.content, result.meta = blocks, hide(result.meta)
    result.structured_content = hide(result.structured_content)
    return result
