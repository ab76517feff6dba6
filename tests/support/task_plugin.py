"""Long jobs that a test can hold and release. A job notes each start and end in the plugin's log."""

import asyncio
import os
import time
from pathlib import Path
from typing import Annotated

from mcphost import Context, Elicit, InputRequired, Plugin, ToolError

plugin = Plugin()


@plugin.tool(task=True)
async def job(ctx: Context, until: str, name: str = "") -> int:
    """It ends, with the id of its process, once there is a file at `until`."""
    print(f"started {name}", flush=True)
    try:
        ctx.progress(1, 4, "Copying")
        while not Path(until).exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        print(f"stopped {name}", flush=True)
        raise
    return os.getpid()


@plugin.tool(task=True)
def threaded_job(ctx: Context) -> None:
    ctx.progress(1)
    while not ctx.cancelled:
        time.sleep(0.05)


@plugin.tool(task=True)
async def chatty(ctx: Context, reports: int) -> None:
    for number in range(1, reports + 1):
        ctx.progress(number, reports)
        await asyncio.sleep(0.001)
    await asyncio.Event().wait()


@plugin.tool(task=True)
def interview(ctx: Context):
    """It asks twice under one name."""
    answers = [*(ctx.state or []), *(answer["content"]["value"] for answer in ctx.answers.values())]
    if len(answers) < 2:
        return InputRequired({"next": Elicit(f"Question {len(answers) + 1}?")}, state=answers)
    return " and ".join(answers)


@plugin.tool(task=True)
def greet(name: Annotated[str, Elicit("Who?")]) -> str:
    return f"Hello, {name}"


@plugin.tool(task=True)
async def text(size: int = 1) -> str:
    return "é" * size


@plugin.tool(task=True, scopes=["jobs:secret"])
async def secret() -> str:
    return "for few"


@plugin.tool(task=True, calls_per_minute=1)
async def rare() -> str:
    return "once"


@plugin.tool(task="required")
async def only_as_task() -> str:
    return "done"


@plugin.tool(task=True)
async def refuse() -> str:
    raise ToolError("Not today.")


@plugin.tool(task=True)
async def broken() -> str:
    raise ValueError("the real cause")


@plugin.tool(task=True)
async def crash() -> str:
    print("crashing", flush=True)
    os._exit(3)


@plugin.tool(task=True, timeout=0.1)
async def overdue() -> None:
    await asyncio.Event().wait()


@plugin.tool(task=True)
async def nap(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "rested"


@plugin.tool
async def unmarked_nap(seconds: float) -> str:
    return await nap(seconds)


@plugin.tool
def quick() -> str:
    return "quick"
