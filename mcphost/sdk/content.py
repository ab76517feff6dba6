"""Content other than text, for tools and prompts to return."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Image:
    data: bytes
    mime_type: str = "image/png"

    def __post_init__(self) -> None:
        _check_media(self, "image/png")


@dataclass(frozen=True)
class Audio:
    data: bytes
    mime_type: str = "audio/wav"

    def __post_init__(self) -> None:
        _check_media(self, "audio/wav")


def _check_media(media: Image | Audio, example: str) -> None:
    name = type(media).__name__
    if not isinstance(media.data, bytes | bytearray | memoryview):
        raise TypeError(f"{name} takes bytes, not {type(media.data).__name__}; for a file, pass Path(...).read_bytes()")
    if not isinstance(media.mime_type, str) or "/" not in media.mime_type:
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
