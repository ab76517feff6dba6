"""Resources, templates, prompts and their completions."""

from datetime import date
from typing import Annotated, Literal

from mcphost import Context, EmbeddedResource, Image, Message, NotFound, Plugin, ToolError

plugin = Plugin()


@plugin.resource("users")
def users() -> str:
    return "Ada"


@plugin.resource
def motto():
    """What we live by."""
    return "Less"


@plugin.resource("library://open-hours")
async def hours() -> dict:
    return {"from": 9}


@plugin.resource("library://logo", mime_type="image/png")
def logo() -> bytes:
    return bytearray(b"\xff")


@plugin.resource("library://readme", mime_type="text/markdown")
def readme() -> str:
    return ""


@plugin.resource("library://shelf")
def shelf():
    return [EmbeddedResource("library://shelf/a", "a"), EmbeddedResource("library://shelf/b", b"b")]


@plugin.resource("library://nothing")
def nothing():
    return None


def many_ids(value: str, arguments: dict, ctx: Context):
    return [f"{arguments.get('format', ctx.principal.name)}{value}{number}" for number in range(150)]


@plugin.resource("books://{id}{?format}", complete={"id": many_ids})
def book(id: int, format: Literal["short", "long"] = "short") -> str:
    if id == 404:
        raise NotFound("s3cret")
    if id == 403:
        raise ToolError("on loan")
    return f"{id + 1} {format}"


@plugin.resource("files://{+path}")
def file(path: str) -> str:
    return path


@plugin.prompt(complete={"name": ["Ada", "Alan", "Bob"]})
def welcome(name: Annotated[str, "Who is new"], times: int = 1) -> str:
    """Greet someone."""
    if not name:
        raise ToolError("name is blank")
    return f"Welcome {name}" * times


@plugin.prompt
async def review(days: list[date], note: str | None = None):
    return [f"{days!r} {note!r}", Message(Image(b"\xff", "image/png")), Message("Sure", role="assistant")]


@plugin.prompt
def broken():
    return {"role": "user"}
