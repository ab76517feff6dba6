"""Each subclass of Operation is one thing that an operator can ask: its fields, its answer and its work.

A command sends one over the control socket with `ask`, and the console awaits its `run`. No module of this package
imports host code at the top, so that commands start quickly.
"""

import pkgutil
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar, cast

import msgspec
from msgspec import Struct

from mcphost.audit import Actor as Actor
from mcphost.audit import actor_at_shell as actor_at_shell
from mcphost.operations.control import ControlError, ask_service
from mcphost.operations.peers import QUICK_SECONDS

if TYPE_CHECKING:
    from mcphost.host import Host
    from mcphost.operations.runner import HostRunner

A = TypeVar("A")
_ONE_HOST_SECONDS = 10  # Without its answer there is nothing to show, so it is given longer.


class OperationContext(NamedTuple):
    runner: "HostRunner"
    actor: Actor

    @property
    def host(self) -> "Host":
        return self.runner.host


class HostAnswer(NamedTuple, Generic[A]):
    host: str
    answer: A | None
    error: str | None = None  # why there is no answer


class Operation(Struct, Generic[A], tag_field="command", omit_defaults=True):
    answer_type: ClassVar[Any]
    waits_for_start: ClassVar[bool] = True
    answer_seconds: ClassVar[float] = QUICK_SECONDS  # how long another host is given

    async def run(self, context: OperationContext) -> A:
        """May raise ConfigError, StoreError or ControlError."""
        raise NotImplementedError

    async def run_on_every_host(self, context: OperationContext) -> list[HostAnswer[A]]:
        """The answer of each host on the store, this one's first. Raises as `run` does for this one."""
        own = HostAnswer(context.runner.peers.own_name, await self.run(context))
        if self.answer_seconds <= QUICK_SECONDS:
            return [own, *await self._ask_peers(context)]
        # A host that is stuck, or too old to know of this, is not waited for that long.
        present = await context.runner.peers.ask({}, QUICK_SECONDS)
        names = [each.host for each in present if not each.error]
        absent = [HostAnswer[A](each.host, None, each.error) for each in present if each.error]
        return [own, *(await self._ask_peers(context, names) if names else ()), *absent]

    async def run_on_host(self, context: OperationContext, name: str) -> A:
        """Raises as `run` does."""
        if name == context.runner.peers.own_name:
            return await self.run(context)
        found = (await self._ask_peers(context, [name], _ONE_HOST_SECONDS))[0]
        if found.error:
            raise ControlError(f"the host {name} failed: {found.error}")
        return cast(A, found.answer)

    async def _ask_peers(
        self, context: OperationContext, names: Sequence[str] = (), least_seconds: float = 0
    ) -> list[HostAnswer[A]]:
        seconds = max(self.answer_seconds, least_seconds)
        answers = await context.runner.peers.ask(self.as_request(context.actor), seconds, names)
        return [
            HostAnswer(each.host, None if each.error else msgspec.convert(each.answer, self.answer_type), each.error)
            for each in answers
        ]

    def as_request(self, actor: Actor) -> dict[str, Any]:
        return {**msgspec.to_builtins(self), "actor": msgspec.to_builtins(actor)}

    async def ask(self, state_dir: Path, *, every_host: bool = True) -> list[A]:
        """The answer of each host on `state_dir`, or of one. Raises as `ask_service` does."""
        answers = await ask_service(state_dir, every_host=every_host, **self.as_request(actor_at_shell()))
        return [msgspec.convert(answer, self.answer_type) for answer in answers]


async def run_operation(runner: "HostRunner", request: dict[str, Any]) -> Any:
    """Answer a request from a command, or from another host."""
    if (kind := _kinds().get(request["command"])) is None:
        raise ControlError(f"the running service has no command {request['command']}; restart it")
    operation = msgspec.convert(request, kind)
    if operation.waits_for_start:
        await runner.wait_until_started()
    return await operation.run(OperationContext(runner, msgspec.convert(request.get("actor", {}), Actor)))


@cache
def _kinds() -> dict[object, type[Operation[Any]]]:
    """Every operation in this package, by its tag."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")
    return {kind.__struct_config__.tag: kind for kind in _descendants(Operation)}


def _descendants(parent: type[Operation[Any]]) -> Iterator[type[Operation[Any]]]:
    for kind in parent.__subclasses__():
        yield kind
        yield from _descendants(kind)
