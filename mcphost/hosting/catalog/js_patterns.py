"""JavaScript forgives patterns such as `^[\\w-.]+$` and `^{x}$`, unless it is in Unicode mode. Validators do not."""

import re

from mcphost.protocol.subschemas import Schema, map_subschemas

_ESCAPE = r"\\[pPux]\{[\w=]*\}|\\."
_TOKEN = re.compile(rf"{_ESCAPE}|\[(?:\[:\w+:\]|\\.|[^\]\\])*+\]|\{{(?:\d+,?\d*|,\d+)\}}|.", re.DOTALL)
_CLASS_TOKEN = re.compile(rf"{_ESCAPE}|\[:\w+:\]|.", re.DOTALL)
_SHORTHAND = re.compile(r"\\[dDsSwWpP]")
_SYNTAX = "^$\\.*+?()[]{}|/"


def with_strict_patterns(schema: Schema) -> Schema:
    copy = map_subschemas(schema, lambda inner, _: with_strict_patterns(inner))
    if isinstance(copy.get("pattern"), str):
        copy["pattern"] = strict_pattern(copy["pattern"])
    if isinstance(copy.get("patternProperties"), dict):
        copy["patternProperties"] = {strict_pattern(key): each for key, each in copy["patternProperties"].items()}
    return copy


def strict_pattern(pattern: str) -> str:
    """The same pattern, spelt so that strict engines take it and read it alike."""
    return _TOKEN.sub(lambda found: _strict_token(found[0]), pattern)


def _strict_token(token: str) -> str:
    if token in ("{", "}", "]"):
        return "\\" + token
    if token.startswith("[") and len(token) > 1:
        return f"[{_strict_class(_CLASS_TOKEN.findall(token[1:-1]))}]"
    return _without_needless_escape(token)


def _strict_class(tokens: list[str]) -> str:
    spelt = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        is_no_range = token == "-" and before and after and (_SHORTHAND.match(before) or _SHORTHAND.match(after))
        if is_no_range or token in ("[", "\\-"):
            spelt.append("\\" + token[-1])
        elif token[-1] in "&~" and before.endswith(token[-1]):  # doubled, these are set operators in Rust
            spelt.append(f"\\x{ord(token[-1]):x}")
        else:
            spelt.append(_without_needless_escape(token))
    return "".join(spelt)


def _without_needless_escape(token: str) -> str:
    is_needless = len(token) == 2 and token[0] == "\\" and token[1] not in _SYNTAX and not token[1].isalnum()
    return token[1] if is_needless else token
