"""Content other than text, for tools and prompts to return."""

import re
from dataclasses import dataclass
from typing import Literal

# How the files of each type begin.
_IMAGE_TYPES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/avif": rb"....ftypavi[fs]",
    "image/bmp": rb"BM....\0\0\0\0",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/svg+xml": rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<svg",
}
_AUDIO_TYPES = {
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "audio/ogg": rb"OggS",
    "audio/flac": rb"fLaC",
    "audio/mp4": rb"....ftyp",
    "audio/webm": rb"\x1a\x45\xdf\xa3",
}


@dataclass(frozen=True)
class Image:
    """Without `mime_type`, the type is read from the data."""

    data: bytes
    mime_type: str = ""

    def __post_init__(self) -> None:
        _settle_type(self, _IMAGE_TYPES)


@dataclass(frozen=True)
class Audio:
    """Without `mime_type`, the type is read from the data."""

    data: bytes
    mime_type: str = ""

    def __post_init__(self) -> None:
        _settle_type(self, _AUDIO_TYPES)


def _settle_type(media: Image | Audio, known: dict[str, bytes]) -> None:
    name, example = type(media).__name__, next(iter(known))
    if not isinstance(media.data, bytes | bytearray | memoryview):
        raise TypeError(f"{name} takes bytes, not {type(media.data).__name__}; for a file, pass Path(...).read_bytes()")
    if media.mime_type == "" or media.mime_type in known:  # A model's API refuses data that contradicts its type.
        found = next((kind for kind, start in known.items() if re.match(start, media.data, re.DOTALL)), media.mime_type)
        if not found:
            raise ValueError(f"{name} cannot tell the type of this data; pass a mime_type such as {example!r}")
        object.__setattr__(media, "mime_type", found)
    elif not isinstance(media.mime_type, str) or "/" not in media.mime_type:
        raise ValueError(f"{name} takes a MIME type such as {example!r}, not {media.mime_type!r}")


@dataclass(frozen=True)
class EmbeddedResource:
    """A resource's contents: in a tool's result, or from a resource whose type varies with each read."""

    uri: str
    content: str | bytes
    mime_type: str | None = None


@dataclass(frozen=True)
class Link:
    """A resource that the client can read if it wants to."""

    uri: str
    name: str | None = None
    description: str | None = None
    mime_type: str | None = None


@dataclass(frozen=True)
class Message:
    """One turn of a prompt."""

    content: str | Image | Audio | EmbeddedResource | Link
    role: Literal["user", "assistant"] = "user"


MEDIA = (Image, Audio, EmbeddedResource, Link)
