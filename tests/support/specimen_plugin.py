"""A plugin with one item for each thing that the protocol tests need."""

import asyncio
import os
import subprocess
import time
from collections import Counter, defaultdict
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from mcphost import (
    Audio,
    Context,
    Elicit,
    EmbeddedResource,
    Image,
    InputRequired,
    Link,
    ListRoots,
    NotFound,
    Plugin,
    Root,
    Sample,
    ToolError,
)

plugin = Plugin()
ICONS = [{"src": "https://example.com/icon.png"}]
SECRET = "hunter2-the-database-password"
releases = defaultdict(asyncio.Event)
body_runs = Counter()


class Place(BaseModel):
    city: str
    floor: int = 0


class Tree(BaseModel):
    children: list["Tree"] = []


@plugin.tool(title="Add", annotations={"readOnlyHint": True}, icons=ICONS, meta={"example.com/tier": 1})
async def add(a: int, b: int) -> int:
    return a + b


@plugin.tool
def echo(text: str = "", count: int = 0, loud: bool = False, place: Place | None = None) -> dict:
    return {"text": text, "count": count, "loud": loud, "place": place}


@plugin.tool
def squares(up_to: int) -> list[int]:
    if up_to < 0:
        raise ToolError("up_to is negative")
    return [number**2 for number in range(1, up_to + 1)]


@plugin.tool
def forest() -> list[Tree]:
    return [Tree(children=[Tree()])]


@plugin.tool
def height(tree: Tree) -> int:
    return 1 + max(map(height, tree.children), default=0)


@plugin.tool
def media():
    return [
        "words",
        Image(b"png", "image/png"),
        Audio(b"wav", "audio/wav"),
        EmbeddedResource("note://1", "one"),
        Link("note://2", "two"),
    ]


@plugin.tool(
    input_schema={
        "type": "object",
        "properties": {
            "region": {"type": "string", "x-mcp-header": "Region"},
            "shard": {"type": "object", "properties": {"number": {"type": "integer", "x-mcp-header": "Shard"}}},
        },
    }
)
def routed(arguments: dict) -> dict:
    return arguments


@plugin.tool(scopes=["admin"])
def restricted() -> str:
    return "done"


@plugin.tool
def noisy() -> str:
    print('{"jsonrpc": "2.0", "id": 1, "result": "printed"}')
    return f"the child read {subprocess.check_output(['cat'])!r}"


# Failures.


@plugin.prompt
@plugin.tool
def refuse() -> str:
    raise ToolError("not today")


@plugin.prompt
@plugin.resource("broken://leak")
@plugin.tool
def leak() -> str:
    raise RuntimeError(SECRET)


@plugin.tool(timeout=0.1)
async def overrun() -> None:
    await asyncio.Event().wait()


@plugin.tool
def die() -> None:
    os._exit(1)


@plugin.tool(output_schema={"type": "object", "properties": {"count": {"type": "integer"}}})
def break_schema() -> dict:
    return {"count": SECRET}


@plugin.tool
def break_json(kind: str):
    return {"value": {"infinity": float("inf"), "object": object(), "surrogate": "\ud800"}[kind]}


@plugin.tool(calls_per_minute=1)
def rationed() -> str:
    return "done"


# Calls that take time. Each writes what happens to it to the log, as "<key> <what>".


@plugin.tool
async def steps(count: int, ctx: Context) -> str:
    for step in range(1, count + 1):
        ctx.progress(step, count, f"step {step}")
    return f"took {count} steps"


@plugin.tool
def chatter(ctx: Context) -> str:
    for level in ("debug", "info", "error"):
        ctx.notify(f"at {level}", level)
    return "done"


@plugin.tool
async def hold(key: str, ctx: Context) -> str:
    ctx.progress(0, message=key)
    ctx.log.info(f"{key} started")
    try:
        await releases[key].wait()
    except asyncio.CancelledError:
        ctx.log.info(f"{key} cancelled")
        raise
    ctx.progress(1, message=key)
    ctx.log.info(f"{key} finished")
    return key


@plugin.tool
def hold_thread(key: str, ctx: Context) -> None:
    ctx.progress(0)
    ctx.log.info(f"{key} started")
    while not ctx.cancelled:
        time.sleep(0.01)
    ctx.log.info(f"{key} cancelled")


@plugin.tool
async def release(key: str) -> str:
    releases[key].set()
    return "released"


@plugin.tool
async def flood(key: str, count: int, ctx: Context, then_ask: bool = False):
    if not ctx.answers:
        for step in range(count):
            ctx.progress(step, message="x" * 100_000)
        ctx.log.info(f"{key} finished")
    return InputRequired({"more": Elicit("More?")}) if then_ask and not ctx.answers else key


# Questions.


class Order(BaseModel):
    amount: int = 1
    gift: bool = False


SIZES = {"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]}


@plugin.tool
def greet(key: str, name: Annotated[str, Elicit("Your name?")]) -> str:
    body_runs[key] += 1
    return f"Hello, {name}"


@plugin.tool
def survey(
    key: str,
    name: Annotated[str, Elicit("Your name?")],
    poem: Annotated[str, Sample("Write a poem")],
    roots: Annotated[list[Root], ListRoots()],
) -> str:
    body_runs[key] += 1
    return f"{name}, {poem}, {roots[0].uri}"


@plugin.tool
def midway(key: str, ctx: Context):
    body_runs[key] += 1
    if ctx.state is None:
        return InputRequired({"name": Elicit("Your name?")}, state={"secret": SECRET})
    return f"{ctx.answers['name']['content']['value']} knows {ctx.state['secret']}"


@plugin.tool(calls_per_minute=1)
def rationed_greeting(name: Annotated[str, Elicit("Your name?")]) -> str:
    return f"Hello, {name}"


@plugin.tool
def order(form: Annotated[Order, Elicit("How many?")], size: Annotated[str, Elicit("Size?", SIZES)]) -> str:
    return f"{form.amount} {size}"


@plugin.tool
def toppings(chosen: Annotated[list[Literal["ham", "egg"]], Elicit("Which?")]) -> str:
    return " ".join(chosen)


@plugin.tool
def sign_in(done: Annotated[bool, Elicit("Sign in", url="https://example.com/sign-in")]) -> str:
    return "signed in"


@plugin.tool
def runs(key: str) -> int:
    return body_runs[key]


# Resources and prompts.


@plugin.resource("note://today", title="Today", icons=ICONS, annotations={"lastModified": "2026-01-01T00:00:00Z"})
def today() -> str:
    return "Buy milk"


@plugin.resource("note://scan", mime_type="image/png")
def scan() -> bytes:
    return b"\x89PNG\xff"


@plugin.resource("note://private", scopes=["admin"])
@plugin.resource("users")
def users() -> str:
    return "Ada"


@plugin.resource("file://notes/{name}", complete={"name": [f"note{number}" for number in range(150)]})
def note(name: str) -> str:
    if name == "missing":
        raise NotFound
    return f"Note {name}"


@plugin.resource("note://signed")
def signed(name: Annotated[str, Elicit("Your name?")]) -> str:
    return f"Signed, {name}"


def towns(value: str, arguments: dict) -> list[str]:
    return [f"{value}ville, {arguments.get('tone')}"]


@plugin.prompt(title="Invite", complete={"town": towns})
def invite(town: Annotated[str, Field(description="Where")], tone: Literal["warm", "dry"] = "warm"):
    return [f"A {tone} invitation to {town}", Audio(b"wav", "audio/wav")]


# Changes while running.


@plugin.tool
def grow(kind: str, key: str, scope: str = "specimen") -> str:
    options = {"uri": key} if kind == "resource" else {"name": key}
    getattr(plugin, kind)(scopes=[scope], **options)(today)
    return "grown"


@plugin.tool
def shrink(kind: str, key: str) -> str:
    getattr(plugin, f"remove_{kind}")(key)
    return "shrunk"


@plugin.tool
def touch(uri: str, times: int = 1) -> str:
    for _ in range(times):
        plugin.resource_updated(uri)
    return "touched"
