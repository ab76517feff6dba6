"""Handlers that ask the client."""

from datetime import date
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from mcphost import Context, Elicit, InputRequired, ListRoots, Plugin, Root, Sample

plugin = Plugin()
runs = []


class Booking(BaseModel):
    day: date
    seat: Literal["aisle", "window"] = "aisle"
    note: str | None = None


@plugin.tool
def delete(name: str, sure: Annotated[bool, Elicit(lambda name: f"Delete {name}?")]) -> str:
    runs.append(name)
    return f"{sure} {runs.count(name)}"


@plugin.tool
def book(booking: Annotated[Booking | None, Elicit("When?")]) -> str:
    return repr(booking)


@plugin.tool
def rate(stars: Annotated[int | None, Field(le=5), Elicit("Stars?")]) -> str:
    return repr(stars)


@plugin.tool
def pay(paid: Annotated[bool, Elicit("Pay here", url="https://pay.example/1")]) -> bool:
    return paid


@plugin.tool
async def summarise(
    text: str,
    summary: Annotated[str, Sample(lambda text: f"Shorten: {text}", max_tokens=5)],
    roots: Annotated[list[Root], ListRoots()],
) -> str:
    return f"{summary} {roots[0].uri}"


@plugin.tool
def midway(ctx: Context, sure: Annotated[bool, Elicit("Start?")]) -> dict | InputRequired:
    if ctx.state is None:
        return InputRequired({"colour": Elicit("Which colour?")}, state={"order": 10**30})
    return {"sure": sure, "state": ctx.state, "colour": ctx.answers["colour"]["content"]["value"]}


@plugin.prompt
def introduce(name: Annotated[str, Elicit("Your name?")]) -> str:
    return f"I am {name}"


@plugin.resource("vault")
def vault(word: Annotated[str, Elicit("Which drawer?")]) -> str:
    return word
