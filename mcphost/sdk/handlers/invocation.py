"""One call of a handler: arguments in, questions answered, result out."""

import asyncio
from itertools import islice
from typing import Any

from mcphost.protocol.call_stages import StageWriter
from mcphost.protocol.results import Completion, CompletionResult
from mcphost.sdk.context import Context
from mcphost.sdk.errors import AccountRefused, NotFound, ToolError, printable
from mcphost.sdk.handlers.declarations import Completable, Declaration, Declarations
from mcphost.sdk.handlers.other_libraries import as_own_error
from mcphost.sdk.handlers.results import error_result
from mcphost.sdk.handlers.rounds import Rounds
from mcphost.sdk.handlers.signatures import Signature
from mcphost.sdk.handlers.threads import Job, ThreadPool
from mcphost.sdk.questions import InputRequired
from mcphost.sdk.runtime.adapter import HostParams, HostRequest

MAX_COMPLETIONS = 100
_GROUPS = {"tools/call": "tools", "resources/read": "resources", "prompts/get": "prompts"}
_GROUPS |= {"ref/resource": "resources", "ref/prompt": "prompts"}  # A completion names its group in `ref`.


class Invocation:
    _task: asyncio.Task[None] | None = None  # It is set once cancelling the task would stop the handler.
    _queued: asyncio.Future[Any] | None = None  # It is set if the handler had to wait for a thread.

    def __init__(self, items: Declarations, key: str, request: HostRequest, context: Context, pool: ThreadPool) -> None:
        self._items, self._key = items, key
        self._request = request
        self._context = context
        self._threads = pool

    def cancel(self) -> None:
        """A thread cannot be stopped, so its call stays unanswered until it ends, and the host sees that it is busy."""
        self._context.cancelled = True
        if self._task:
            self._task.cancel()
        elif self._queued:
            self._threads.cancel_if_waiting(self._queued, self._context.principal.id)

    async def run(self, stages: StageWriter) -> Any:
        self._stages = stages
        method, params = self._request.method, self._request.params
        item = self._items[_GROUPS[params.ref["type"] if params.ref else method]].get(self._key)
        if item is None:  # The plugin has removed it since the host last asked for the manifest.
            raise NotFound if method == "resources/read" else ToolError("This is no longer offered.")
        try:
            return await (self._complete(item, params) if params.ref else self._call(item, params))
        except Exception as error:
            cause: Exception = error
            while isinstance(cause, ExceptionGroup) and len(cause.exceptions) == 1:  # A task group wraps even one.
                cause = cause.exceptions[0]
            cause = as_own_error(cause)
            if isinstance(cause, NotFound) and method != "resources/read":
                cause = ToolError("Not found.")
            if isinstance(cause, ToolError) and method == "tools/call":
                return error_result(printable(str(cause)))
            if isinstance(cause, ToolError | NotFound | AccountRefused):
                raise cause from None
            raise

    async def _call(self, item: Declaration, params: HostParams) -> Any:
        signature = item.signature
        arguments = item.bind(bytes(params.arguments))
        rounds = None
        if signature.questions or params.request_state:
            rounds = Rounds.resume(params.request_state, params.input_responses or {}, signature.questions)
            if asking := rounds.unanswered(signature.questions, arguments):
                return asking
            arguments |= rounds.declared_values(signature.questions)
            self._context.answers, self._context.state = rounds.midway_answers, rounds.state
        value = await self._handle(signature, arguments)
        if type(value) is InputRequired:
            return (rounds or Rounds()).ask(value, arguments)
        return item.result(value, params.uri)

    async def _complete(self, item: Declaration, params: HostParams) -> Any:
        assert isinstance(item, Completable) and params.argument and params.context
        completer = item.completers.get(params.argument.name, [])
        if isinstance(completer, Signature):
            offered = {"value": params.argument.value, "arguments": params.context.arguments}
            values = await self._handle(completer, {name: offered[name] for name in completer.argument_names}) or []
        else:
            values = [value for value in completer if value.casefold().startswith(params.argument.value.casefold())]
        first = [str(value) for value in islice(values, MAX_COMPLETIONS + 1)]
        return CompletionResult(Completion(first[:MAX_COMPLETIONS], has_more=len(first) > MAX_COMPLETIONS))

    async def _handle(self, signature: Signature, arguments: dict[str, Any]) -> Any:
        context = self._context
        if signature.context_name:
            arguments[signature.context_name] = context

        def start() -> Any:
            if context.cancelled:
                raise asyncio.CancelledError
            return signature.function(**arguments)

        if signature.is_async:
            value = start()
        else:
            caller = context.principal.id
            value = await (self._threads.run_now(start, caller) or self._wait_for_thread(start, caller))
        if hasattr(value, "__await__"):  # A plain decorator around an async function also returns one.
            if context.cancelled:
                raise asyncio.CancelledError
            self._task = asyncio.current_task()
            return await value
        return value

    def _wait_for_thread(self, job: Job, caller: str) -> asyncio.Future[Any]:
        if self._context.cancelled:
            raise asyncio.CancelledError

        def start_after_waiting() -> Any:
            self._stages.start(self._request.id)
            return job()

        self._stages.await_thread(self._request.id)
        self._queued = self._threads.run_in_turn(start_after_waiting, caller)
        return self._queued
