"""What one host tells all hosts on its store, itself included. On Redis each is JSON, told apart by its `kind`."""

from typing import Any, Self

from msgspec import Struct

from mcphost.protocol.item_facts import ItemFacts


class _Notice(Struct, frozen=True, tag_field="kind"):
    pass


class ListsChanged(_Notice, frozen=True, tag="lists_changed"):
    changes: dict[str, list[tuple[str, ...]]]  # for each list, the scopes of the items that differ
    items: dict[str, list[ItemFacts]] = {}  # During an upgrade, the older hosts send and read only the scopes.

    @classmethod
    def of(cls, items: dict[str, list[ItemFacts]]) -> Self:
        return cls({group: sorted({each.scopes for each in changed}) for group, changed in items.items()}, items)


class ResourceUpdated(_Notice, frozen=True, tag="resource_updated"):
    uri: str
    scopes: tuple[str, ...]
    principal: str | None  # the one caller who may hear of it, if not all may
    item: ItemFacts | None = None  # as in ListsChanged


class SessionNotice(_Notice, frozen=True):
    session: str


class SessionEnded(SessionNotice, frozen=True, tag="session_ended"):
    pass


class StreamOpened(SessionNotice, frozen=True, tag="stream_opened"):
    stream: str


class SubscriptionChanged(SessionNotice, frozen=True, tag="subscription"):
    uri: str
    subscribed: bool


class RequestCancelled(SessionNotice, frozen=True, tag="cancelled"):
    request: str | int


class ClientAnswered(SessionNotice, frozen=True, tag="response"):
    response: dict[str, Any]  # the client's JSON-RPC response to a question


class TaskChanged(_Notice, frozen=True, tag="task_changed"):
    """It has been answered or ended, so the host that runs it should read its record again."""

    task: str


class OperationAsked(_Notice, frozen=True, tag="operation_asked"):
    id: str
    hosts: tuple[str, ...]  # those that are to run it
    request: dict[str, Any]


class OperationAnswered(_Notice, frozen=True, tag="operation_answered"):
    id: str
    host: str
    answer: Any = None
    error: str | None = None


Notice = (
    ListsChanged
    | ResourceUpdated
    | SessionEnded
    | StreamOpened
    | SubscriptionChanged
    | RequestCancelled
    | ClientAnswered
    | TaskChanged
    | OperationAsked
    | OperationAnswered
)
