import asyncio

from mcphost.console.frame.page import ConsolePage, Problem
from mcphost.console.frame.section import Audience, Section
from mcphost.console.frame.templates import marked
from mcphost.operations.approvals import (
    MAX_REASON,
    Approver,
    DecideApproval,
    Decision,
    ListApprovals,
    ShowApproval,
    UnknownApproval,
)

_PER_PAGE = 20
_LONGEST_IN_LIST = 4000  # characters of arguments. Longer ones are never cut: they are decided on their own page.


class ApproverPage(ConsolePage):
    @property
    def approver(self) -> Approver:
        viewer = self.viewer
        return Approver(viewer.id, viewer.is_operator, viewer.roles, viewer.identity.email)


class WaitingPage(ApproverPage):
    async def get(self) -> None:
        total = (await self.run(ListApprovals(self.approver, limit=0))).total
        paged, cards = self.paged(range(total), _PER_PAGE), []
        for call in (await self.run(ListApprovals(self.approver, paged.rows[0], _PER_PAGE))).calls if total else ():
            is_short = len(call.arguments) <= _LONGEST_IN_LIST
            cards.append((call, await asyncio.to_thread(marked, call.indented_arguments) if is_short else None))
        has_rules = bool(self.host.config.approvals)
        self.show("approvals/list.html", paged=paged, cards=cards, total=total, has_rules=has_rules, limit=MAX_REASON)


class RequestPage(ApproverPage):
    async def get(self, request_id: str) -> None:
        try:
            call = await self.run(ShowApproval(self.approver, request_id))
        except UnknownApproval as gone:
            raise Problem(_account_of(gone), 404) from None
        arguments = await asyncio.to_thread(marked, call.indented_arguments)
        self.show("approvals/request.html", call=call, arguments=arguments, limit=MAX_REASON)

    async def post(self, request_id: str) -> None:
        verdict, reason = self.get_body_argument("verdict", ""), self.get_body_argument("reason", "")
        if verdict not in ("approve", "deny"):
            raise Problem("Nothing was decided. Press Approve or Deny.")
        reason = reason.replace("\r\n", "\n")  # A browser counts a line break as one character, but sends two.
        operation = DecideApproval(self.approver, request_id, "approve" if verdict == "approve" else "deny", reason)
        try:
            decision = await self.run(operation)
        except UnknownApproval as gone:
            raise Problem(f"Nothing was changed. {_account_of(gone)}", 404) from None
        await self.done(self.url("approvals"), _notice_of(decision))


def _account_of(gone: UnknownApproval) -> str:
    return f"This request is not waiting for you: {gone.why}."


def _notice_of(decision: Decision) -> str:
    if decision.needs:
        return f"You approved {decision.tool}. It still needs an approver of {', '.join(decision.needs)}."
    return f"{decision.state.capitalize()} {decision.tool} for {decision.caller_name}."


SECTION = Section("approvals", "Approvals", 40, {"": WaitingPage, r"/([^/]+)": RequestPage}, Audience.APPROVERS)
