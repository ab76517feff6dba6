"""One call of a handler: arguments in, questions answered, result out."""

import asyncio
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct, field

from mcphost.protocol.channel import CallMeta
from mcphost.protocol.params import CompletedArgument, CompletionContext
from mcphost.protocol.results import Completion, CompletionResult
from mcphost.sdk.context import Context
from mcphost.sdk.handlers.items import Completable, Item
from mcphost.sdk.handlers.rounds import Rounds
from mcphost.sdk.handlers.signatures import Signature
from mcphost.sdk.handlers.threads import ThreadPool
from mcphost.sdk.questions import InputRequired

MAX_COMPLETIONS = 100


class Params(Struct, rename="camel"):
    """The parameters of every request from the host. A template's variables come as `arguments`."""

    meta: CallMeta | None = field(default=None, name="_meta")
    arguments: msgspec.Raw = msgspec.Raw(b"{}")
    uri: str = ""
    input_responses: dict[str, dict[str, Any]] | None = None
    request_state: str | None = None
    ref: dict[str, str] | None = None
    argument: CompletedArgument | None = None
    context: CompletionContext | None = None
    request_id: int | None = None
    settings: dict[str, Any] | None = None


class Invocation:
    task: asyncio.Task[None] | None = None  # set while cancelling the task would stop the handler

    def __init__(self, context: Context, threads: ThreadPool) -> None:
        self._context = context
        self._threads = threads

    def cancel(self) -> None:
        """A thread cannot be stopped, so its call stays unanswered until it ends. That is how the host finds out."""
        self._context.cancelled = True
        if self.task:
            self.task.cancel()

    async def call(self, item: Item, params: Params) -> Any:
        signature = item.signature
        arguments = item.bind(bytes(params.arguments))
        rounds = None
        if signature.questions or params.request_state:
            rounds = Rounds.resume(params.request_state, params.input_responses or {}, signature.questions)
            if asking := rounds.unanswered(signature.questions, arguments):
                return asking
            arguments |= rounds.declared_values(signature.questions)
            self._context.answers, self._context.state = rounds.midway_answers, rounds.state
        value = await self._run(signature, arguments)
        if type(value) is InputRequired:
            return (rounds or Rounds()).ask(value, arguments)
        return item.result(value, params.uri)

    async def complete(self, item: Item, params: Params) -> Any:
        assert isinstance(item, Completable) and params.argument and params.context
        completer = item.completers.get(params.argument.name, [])
        if isinstance(completer, Signature):
            offered = {"value": params.argument.value, "arguments": params.context.arguments}
            values = await self._run(completer, {name: offered[name] for name in completer.argument_names}) or []
        else:
            values = [value for value in completer if value.casefold().startswith(params.argument.value.casefold())]
        first = [str(value) for value in islice(values, MAX_COMPLETIONS + 1)]
        return CompletionResult(Completion(first[:MAX_COMPLETIONS], has_more=len(first) > MAX_COMPLETIONS))

    async def _run(self, signature: Signature, arguments: dict[str, Any]) -> Any:
        context = self._context
        if signature.context_name:
            arguments[signature.context_name] = context

        def start() -> Any:
            if context.cancelled:
                raise asyncio.CancelledError
            return signature.function(**arguments)

        value = start() if signature.is_async else await self._threads.run(start)
        if hasattr(value, "__await__"):  # also from a plain decorator around an async function
            if context.cancelled:
                raise asyncio.CancelledError
            self.task = asyncio.current_task()
            return await value
        return value
