"""The words of a query or of a tool's text, as search reads them."""

import re
import unicodedata

# Chinese and Japanese have no spaces, so each of their characters is a word.
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W_{_IDEOGRAPHS}]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# These are rare in tools' descriptions and common in questions, so they would outweigh the words that matter.
_FUNCTION_WORDS = frozenset(
    """a about above after again all also am an and any are as at be because been before being below between both but by
    can could d did do does doing don during each few for from further had has have having he her here hers him his how
    i if in into is it its just ll m me more most my myself no nor not of on once only or other our ours out over own
    please re s same she should so some such t than that the their them then there these they this those through to too
    under until ve very was we were what when where which while who whom why will with would you your yours""".split()  # noqa: SIM905
)

# What tools' names say, and what people say for it.
SYNONYMS = [
    {"create", "make", "new", "add", "post"},
    {"get", "read", "retrieve", "fetch", "show", "view"},
    {"delete", "remove", "erase"},
    {"update", "edit", "change", "modify", "patch"},
    {"search", "find", "lookup"},
    {"directory", "folder"},
]


def words_of(text: str) -> list[str]:
    """`getUser` gives get, user and getuser, since GitHub is also written github."""
    words = []
    for word in _WORD.findall(unicodedata.normalize("NFKC", text)):
        words.append(lower := word.lower())
        if word[1:] != lower[1:] and len(parts := _HUMP.split(word)) > 1:
            words += map(str.lower, parts)
    return words


def letters_of(name: str) -> str:
    """The same for `get_user`, `getUser` and "get user"."""
    return "".join(_WORD.findall(name)).lower()


def telling(words: list[str]) -> list[str]:
    return [word for word in words if word not in _FUNCTION_WORDS]


def parts_of(text: str) -> list[str]:
    """`getUser` gives only get and user."""
    return words_of(_HUMP.sub(" ", text))
