"""What the store keeps of approvals. None of it is exported, so no import can bring back one that was used."""

from typing import Literal, Self

from msgspec import Struct

from mcphost.store import Record


class RuleTerms(Struct, frozen=True):
    """What one rule demands. A request keeps these, and is good only for as long as the rule still says the same."""

    name: str
    approvers: tuple[str, ...]
    self_approval: bool


class ApprovalRequest(Record, frozen=True, kw_only=True):
    """All that an approver is shown. It never changes. The key is its id, and the owner is the caller."""

    kind = "approval_request"
    caller_name: str
    caller_email: str | None
    address: str
    is_from_console: bool
    plugin: str
    tool: str
    description: str
    arguments: str  # the very JSON that the plugin will get
    rules: tuple[RuleTerms, ...]
    binding: str  # a digest of the caller, the tool's definition, the arguments and the rules
    created: float
    expiry_seconds: float  # for a decision, and as long again for the caller to take that up

    @property
    def path(self) -> str:
        return f"{self.plugin}/{self.tool}"


State = Literal["waiting", "approved", "denied", "used", "withdrawn", "expired"]


class Standing(Struct, frozen=True, omit_defaults=True):
    """How far one request has got."""

    id: str
    binding: str  # Emptied once the caller has had the outcome, so that the same call then asks anew.
    plugin: str
    tool: str
    rules: tuple[RuleTerms, ...]
    size: int
    created: float
    expires: float
    state: State = "waiting"
    satisfied: tuple[str, ...] = ()  # the rules for which somebody has approved
    reason: str = ""  # for a denial

    @classmethod
    def of(cls, request: ApprovalRequest) -> Self:
        size, expires = len(request.arguments.encode()), request.created + request.expiry_seconds
        return cls(
            request.key, request.binding, request.plugin, request.tool, request.rules, size, request.created, expires
        )

    @property
    def is_open(self) -> bool:
        return self.state in ("waiting", "approved")


class CallerStandings(Record, frozen=True, kw_only=True):
    """Those of all of one caller's requests, oldest first. The key is the caller.

    They share a record so that one compare-and-swap both finds a repeated call and keeps the caller's bounds.
    """

    kind = "approval_standings"
    standings: tuple[Standing, ...]


class Verdict(Record, frozen=True, kw_only=True):
    """Who approved or denied a request, for its other approvers. The owner is the request's id, which it outlasts."""

    kind = "approval_verdict"
    verb: Literal["approved", "denied"]
    approver: str  # their name
    made: float
    rules: tuple[RuleTerms, ...]  # all of the request's, which say who may be told
    is_partial: bool = False  # an approval after which the request still waited for another


class ApprovedRound(Record, frozen=True, kw_only=True):
    """Lets a stateless client bring its answers to an approved call, once. The key is a digest of the sealed state."""

    kind = "approved_round"
    id: str
    binding: str
    arguments: str
