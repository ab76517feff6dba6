"""Text that somebody else wrote, made safe to read: nothing in it can hide, or steer a terminal or a page."""

import re
import unicodedata
from collections.abc import Callable

_UNUSUAL = re.compile(r"[^\n -~]")
# Python calls these printable, but they draw nothing: fillers, joiners, variation selectors and the empty Braille cell.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_AS_EMOJI = "\ufe0f"


def visible(text: str, mark: Callable[[str], str] = str) -> str:
    """Each invisible or direction-changing character becomes its escape, as `mark` gives it. Line feeds stay."""
    if text.isascii() and text.isprintable():
        return text

    def show(found: re.Match[str]) -> str:
        character, start = found[0], found.start()
        if character.isprintable() and not _BLANK.match(character):
            return character
        if character == _AS_EMOJI and start and unicodedata.category(text[start - 1]) == "So":
            return character
        return mark(ascii(character)[1:-1])

    return _UNUSUAL.sub(show, text)
