"""What waits for approval, and deciding it. A command needs no service for these, so each also runs on a bare store."""

from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from mcphost.access.identity import LOCAL_PRINCIPAL
from mcphost.operations.base import Operation, OperationContext
from mcphost.operations.control import ControlError

if TYPE_CHECKING:
    from mcphost.audit import Actor
    from mcphost.config import Config
    from mcphost.serving.approvals.ledger import Ledger
    from mcphost.serving.approvals.records import ApprovalRequest, RuleTerms, Standing

MAX_REASON = 1000  # characters
_MAX_INDENTATION = 2**20  # bytes


class ApprovalError(ControlError):
    """The text is for the approver."""


class UnknownApproval(ApprovalError):
    def __init__(self, why: str = "somebody may have approved or denied it, or it may have expired") -> None:
        super().__init__(f"no request with that id is waiting; {why}")
        self.why = why


class Approver(Struct, frozen=True):
    """Who looks or decides. It never comes from an MCP credential."""

    id: str | None  # None at the command line, where no call counts as one's own
    is_admin: bool = False
    roles: tuple[str, ...] = ()
    email: str | None = None  # if it is verified

    def answers_for(self, rule: "RuleTerms", config: "Config") -> bool:
        """A role counts only while both the request and the present configuration name it."""
        present = config.approvals[rule.name].approvers if rule.name in config.approvals else ()
        return self.is_admin or any(role in present and role in rule.approvers for role in self.roles)

    def has_made(self, request: "ApprovalRequest") -> bool:
        if self.id == LOCAL_PRINCIPAL.id:  # Whoever came by a link shares this id with every local program.
            return self.id == request.owner and request.is_from_console
        # The same person has another id when an outside issuer's token speaks for them.
        theirs = request.caller_email
        return self.id == request.owner or bool(self.email and theirs and self.email.lower() == theirs.lower())


COMMAND_LINE = Approver(None, is_admin=True)


class WaitingCall(Struct):
    """One request, as one approver sees it."""

    id: str
    caller: str
    caller_name: str
    caller_email: str | None
    address: str
    plugin: str
    tool: str
    description: str
    arguments: str  # the very JSON that the plugin will get
    rules: list[str]
    needs: list[str]  # the rules for which nobody has approved yet
    may_approve: list[str]  # those of them for which this approver may
    is_own: bool
    created: float
    expires: float
    approved_by: list[str] = []  # the names of those who have approved for the other rules

    @property
    def indented_arguments(self) -> str:
        """Only white space is added, and none if deep nesting could make a great deal of it."""
        containers = self.arguments.count("[") + self.arguments.count("{")
        if containers * (2 * containers + self.arguments.count(",")) > _MAX_INDENTATION:
            return self.arguments
        return msgspec.json.format(self.arguments, indent=2)


class WaitingCalls(Struct):
    calls: list[WaitingCall]  # oldest first
    total: int


class ListApprovals(Operation[WaitingCalls], tag="approvals"):
    """What waits under the rules for which `approver` answers."""

    answer_type = WaitingCalls
    approver: Approver
    skip: int = 0
    limit: int | None = None

    async def run(self, context: OperationContext) -> WaitingCalls:
        return await self.run_on(context.host.config, _ledger_of(context))

    async def run_on(self, config: "Config", ledger: "Ledger") -> WaitingCalls:
        theirs = [each for each in await ledger.waiting() if _is_for(self.approver, each.rules, config)]
        calls = [
            await _seen_by(self.approver, request, standing, config, ledger)
            for standing in theirs[self.skip :][: self.limit]
            if (request := await ledger.request(standing.id))
        ]
        return WaitingCalls(calls, len(theirs))


class ShowApproval(Operation[WaitingCall], tag="approval"):
    answer_type = WaitingCall
    approver: Approver
    id: str

    async def run(self, context: OperationContext) -> WaitingCall:
        return await self.run_on(context.host.config, _ledger_of(context))

    async def run_on(self, config: "Config", ledger: "Ledger") -> WaitingCall:
        return (await _find(self.approver, self.id, config, ledger))[1]


class Decision(Struct):
    id: str
    caller: str
    caller_name: str
    plugin: str
    tool: str
    state: str  # "approved", "denied", or "waiting" if it needs another rule's approver too
    needs: list[str]


class DecideApproval(Operation[Decision], tag="decide"):
    """A denial is final, and voids an unused approval. Its reason goes to the caller, and any reason to the trail."""

    answer_type = Decision
    approver: Approver
    id: str
    verdict: Literal["approve", "deny"]
    reason: str = ""

    async def run(self, context: OperationContext) -> Decision:
        return await self.run_on(context.host.config, _ledger_of(context), context.actor)

    async def run_on(self, config: "Config", ledger: "Ledger", actor: "Actor") -> Decision:
        if len(reason := self.reason.encode(errors="replace").decode().strip()) > MAX_REASON:
            raise ApprovalError(f"a reason has at most {MAX_REASON} characters")
        request, call = await _find(self.approver, self.id, config, ledger, to_deny=self.verdict == "deny")
        if self.verdict == "deny":
            standing = await ledger.deny(request, actor, reason)
        elif call.may_approve:
            standing = await ledger.approve(request, call.may_approve, actor, reason)
        else:
            own = "this is your own call, so it" if call.is_own else "this call"
            raise ApprovalError(f"{own} needs somebody else's approval, for {', '.join(call.needs)}")
        if standing is None:
            raise await _why_gone(self.approver, self.id, config, ledger)
        needs = _needs_of(standing) if standing.state == "waiting" else []
        return Decision(call.id, call.caller, call.caller_name, call.plugin, call.tool, standing.state, needs)


def _ledger_of(context: OperationContext) -> "Ledger":
    from mcphost.serving.approvals.ledger import Ledger

    return Ledger(context.host.store, context.host.audit)


async def _find(
    approver: Approver, request_id: str, config: "Config", ledger: "Ledger", *, to_deny: bool = False
) -> tuple["ApprovalRequest", WaitingCall]:
    """A request under other approvers' rules is as unknown as any other id."""
    from mcphost.serving.approvals.callers import has_access

    if not (request_id.isascii() and request_id.isalnum()):
        raise UnknownApproval
    if request := await ledger.request(request_id):
        standing = (await ledger.standings_of(request.owner)).get(request_id)
        states = ("waiting", "approved") if to_deny else ("waiting",)
        if standing and standing.state in states and _is_for(approver, standing.rules, config):
            if not (to_deny or await has_access(ledger.store, request.owner)):
                raise UnknownApproval("its caller no longer has access")
            return request, await _seen_by(approver, request, standing, config, ledger)
    raise await _why_gone(approver, request_id, config, ledger)


async def _why_gone(approver: Approver, request_id: str, config: "Config", ledger: "Ledger") -> UnknownApproval:
    verdicts = [each for each in await ledger.verdicts_on(request_id) if _is_for(approver, each.rules, config)]
    if not verdicts:
        return UnknownApproval()
    told = ", and then ".join(f"{each.approver} {each.verb} it" for each in verdicts)
    return UnknownApproval(f"{told}, but it needed another approval too" if verdicts[-1].is_partial else told)


def _is_for(approver: Approver, rules: tuple["RuleTerms", ...], config: "Config") -> bool:
    return any(approver.answers_for(rule, config) for rule in rules)


def _needs_of(standing: "Standing") -> list[str]:
    return [rule.name for rule in standing.rules if rule.name not in standing.satisfied]


async def _seen_by(
    approver: Approver, request: "ApprovalRequest", standing: "Standing", config: "Config", ledger: "Ledger"
) -> WaitingCall:
    needs, is_own = _needs_of(standing), approver.has_made(request)
    allowed = (rule for rule in request.rules if approver.answers_for(rule, config))
    return WaitingCall(
        id=request.key,
        caller=request.owner,
        caller_name=request.caller_name,
        caller_email=request.caller_email,
        address=request.address,
        plugin=request.plugin,
        tool=request.tool,
        description=request.description,
        arguments=request.arguments,
        rules=[rule.name for rule in request.rules],
        needs=needs,
        may_approve=[rule.name for rule in allowed if rule.name in needs and (rule.self_approval or not is_own)],
        is_own=is_own,
        created=request.created,
        expires=standing.expires,
        approved_by=[each.approver for each in await ledger.verdicts_on(request.key)] if standing.satisfied else [],
    )
