"""`mcphost tasks`."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, get_args

import click
from msgspec.structs import asdict

from mcphost.audit import actor_at_shell, open_trail
from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json, print_table, printable, timestamp
from mcphost.operations.tasks import CancelTask, ListTasks, TaskSummary
from mcphost.protocol.tasks import TaskStatus
from mcphost.serving.tasks.book import TaskBook
from mcphost.store import open_store

tasks = click.Group("tasks", help="List and cancel tasks.")


@contextlib.asynccontextmanager
async def _open_book(config_file: Path | None) -> AsyncIterator[TaskBook]:
    config = read_config(config_file)
    async with await open_store(config, serving=False) as store, open_trail(config) as audit:
        yield TaskBook(store, config.tasks, audit)


def _describe(task: TaskSummary) -> dict[str, Any]:
    return asdict(task) | {"created": timestamp(task.created), "updated": timestamp(task.updated)}


@tasks.command("list")
@click.option("--caller", help="Only those of this id or name.", metavar="WHO")
@click.option("--status", type=click.Choice(get_args(TaskStatus)), help="Only those with this status.")
@config_option
@json_option
@asynchronous
async def list_tasks(caller: str | None, status: TaskStatus | None, config_file: Path | None, as_json: bool) -> None:
    """List the tasks of all hosts: those that have not ended, and then the newest."""
    async with _open_book(config_file) as book:
        found = [_describe(each) for each in await ListTasks(caller, status).run_on(book)]
    if as_json:
        print_json(found)
        return
    columns = ["id", "status", "caller_name", "tool", "created", "message"]
    print_table(columns, ([each[name] for name in columns] for each in found), "There are no tasks.")


@tasks.command()
@click.argument("task_id", metavar="ID")
@config_option
@json_option
@asynchronous
async def cancel(task_id: str, config_file: Path | None, as_json: bool) -> None:
    """Cancel a task, on whichever host runs it."""
    async with _open_book(config_file) as book:
        task = await CancelTask(task_id).run_on(book, actor_at_shell())
    if as_json:
        print_json(_describe(task))
        return
    click.echo(printable(f"Cancelled {task.id} ({task.tool}, for {task.caller_name})."))
