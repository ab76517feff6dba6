"""What a docstring says of each parameter, in Google's, NumPy's or Sphinx's style.

A parsing library would have to be in every plugin's environment, and those that are already installed lack it.
"""

import re
from collections.abc import Iterator

_TITLE = r"(?:Args|Arguments|Params|Parameters|Keyword Args|Keyword Arguments|Other Parameters)"
_GOOGLE_ENTRY = re.compile(r"(?:[-*] )?`?(?P<names>\w+)`?\s*(?:\(.*?\))?\s*:(?P<text>.*)")
_NUMPY_ENTRY = re.compile(r"(?P<names>\w+(?:, *\w+)*)\s*(?::.*)?(?P<text>)")
_SPHINX_ENTRY = re.compile(r":(?:param|parameter|arg|argument|key|keyword) (?:[^:]* )?(?P<names>\w+):(?P<text>.*)")


def parameter_descriptions(docstring: str) -> dict[str, str]:
    lines = [line for line in docstring.splitlines() if line.strip()]
    return {
        name.strip(): text
        for entry, more in _entries(lines)
        if (text := " ".join(" ".join([entry["text"], *more]).split()))
        for name in entry["names"].split(",")
    }


def _entries(lines: list[str]) -> Iterator[tuple[re.Match[str], list[str]]]:
    """Each parameter's first line, and the lines that are indented under it."""
    style, margin, position = None, 0, 0
    while position < len(lines):
        line, following = lines[position], lines[position + 1 :]
        position += 1
        if following and re.fullmatch(r"\s*-{3,}\s*", following[0]):
            style, margin = _NUMPY_ENTRY if re.fullmatch(_TITLE, line.strip()) else None, _indent(line)
            position += 1
        elif following and re.fullmatch(f"{_TITLE}:", line.strip()):
            style, margin = _GOOGLE_ENTRY, _indent(following[0])
        else:
            style = style if _indent(line) >= margin else None
            if entry := _SPHINX_ENTRY.fullmatch(line.strip()) or (style and style.fullmatch(line.strip())):
                count = next((n for n, each in enumerate(following) if _indent(each) <= _indent(line)), len(following))
                yield entry, following[:count]
                position += count


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
