"""Whether a value may be printed. A wrong yes costs a secret and a wrong no costs a variable, so doubt means no."""

import re

from mcphost.hosting.process.plugin_secrets import is_ordinary_name, secrets_in

_PLAIN = re.compile(r"(?i)|true|false|none")
_PLAIN_SETTING = re.compile(r"[A-Za-z]{1,5}|\d{1,5}|\d+(\.\d+)+|(~|\.{0,2})/[\w./:@ -]*|[\w+.-]+://\S*")
_PLAIN_HEADERS = ("accept", "user-agent")
_PINNED_DIGEST = re.compile(r"(?<=[\w/])(@sha256:[0-9a-f]{64}|\.git[@#][0-9a-f]{40})\b")
_SECRET_SHAPE = re.compile(
    r"://(?!git@|[^\s/:@]*:@)[^\s/]*@"  # a user in a URL, which may be a token
    r"|(?<![^\s=])(?!npm:|jsr:)[\w.-]+:(?!//)[^\s@]+@"  # a user and a password before a host
    r"|(?<![^\s=])\w+/[^\s@/]+@[\w.-]+:\d+"  # the same for Oracle
    r"|(?<![\w-])(sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|xapp|hf|ntn|pat|tvly|fc|sbp|key|secret|token)[-_][\w-]{8}"
    r"|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
)
_SECRET_OPTION = re.compile(r"-[kp]|(?i:.*(webhook|dsn|bearer|jwt).*)")
_SHORT_SECRET_NAME = re.compile(r"(?i)(.*[-_])?(pw|pin|otp|session([-_]?id)?)")
_PASSWORD_LIKE = re.compile(
    r"[\w.-]*[!#%^&?+][\w!#%^&?+.*@-]*"  # a word with signs
    r"|(?=.*[A-Za-z])(?=.*\d.*\d)\w{6,}"  # or with several digits
    r"|-p(?=.*[A-Za-z])[^\s=]{6,}"  # as mysql takes one
)
_OPTION_WITHIN = re.compile(r"(?<!\S)(?=(--?[A-Za-z][\w-]*)\s+(?!--)(\S+))")  # as in a line for a shell
_SETTING_WITHIN = re.compile(r"(?:(?<![^\s=])([A-Z][A-Z0-9_]*)|[?&#]([\w.-]+))=([^\s&]*)")


def may_hold_secret(name: str, text: str, *, is_setting: bool = False) -> bool:
    """`name` is its option, variable or header. A setting is taken for a secret unless it is plainly none."""
    text = _PINNED_DIGEST.sub("", text)
    if _PLAIN.fullmatch(text):
        return False
    if is_setting and not _is_plain_setting(name, text):
        return True
    if name in ("-H", "--header", "--headers"):
        header, colon, value = text.partition(":")
        return not colon or may_hold_secret("", header) or _holds_secret(header, value.strip(), is_setting=True)
    return any(_holds_secret(*pair) for pair in [(name, text), *_OPTION_WITHIN.findall(text)]) or any(
        _holds_secret(variable or parameter, value, is_setting=True)
        for variable, parameter, value in _SETTING_WITHIN.findall(text)
    )


def _is_plain_setting(name: str, text: str) -> bool:
    return is_ordinary_name(name) or name.lower() in _PLAIN_HEADERS or bool(_PLAIN_SETTING.fullmatch(text))


def _holds_secret(name: str, text: str, *, is_setting: bool = False) -> bool:
    return not _PLAIN.fullmatch(text) and bool(
        (is_setting and not _is_plain_setting(name, text))
        or any(secrets_in({name: text}))
        or _SECRET_SHAPE.search(text)
        or _SHORT_SECRET_NAME.fullmatch(name)
        or (not is_setting and not is_ordinary_name(name) and _PASSWORD_LIKE.fullmatch(text))
        or (_SECRET_OPTION.fullmatch(name) and not re.fullmatch(r"[\d.:]{1,21}|@\S+/\S+", text))
        or (name in ("-u", "--user") and ":" in text)
        or _has_random_part(text)
    )


def _has_random_part(text: str) -> bool:
    """A folder may have a random name, but a key in base64 may begin with a slash too."""
    if re.match(r"/([a-z.]+|[A-Z][a-z]+)(/|$)", text):
        return False
    keys = [
        re.sub("[-_]", "", word) for word in re.findall(r"[\w-]{20,}", text) if word.lower() != word != word.upper()
    ]
    return any(map(_looks_random, [*re.findall(r"[A-Za-z0-9]{12,}", text), *keys]))


def _looks_random(word: str) -> bool:
    """Names change from letters to digits, or to capitals, only now and then."""
    return len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", word)) * 4 > len(word) or (len(word) >= 20 and word.isupper())
