"""Fitting other people's text into a stored record."""


def clip(text: str, most_bytes: int) -> str:
    """Valid Unicode of about that size at most. The middle goes, since a traceback's end matters most."""
    data = text.encode(errors="replace")
    if len(data) > most_bytes:
        kept = most_bytes - len(gap := b" [...] ")
        data = data[: kept // 3] + gap + data[kept // 3 - kept :]
    return data.decode(errors="ignore")
