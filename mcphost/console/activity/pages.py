from contextlib import suppress
from datetime import UTC, datetime

from tornado.iostream import StreamClosedError

from mcphost.audit import AuditFilter
from mcphost.console.activity.wording import ACTIONS, OUTCOMES, notes_on, plain_words, subject_of, tone_of
from mcphost.console.frame.page import ConsolePage, Problem
from mcphost.console.frame.section import Section
from mcphost.console.frame.time_pages import TimePages
from mcphost.operations.audit import SearchAudit
from mcphost.operations.export import export_audit
from mcphost.operations.tasks import CancelTask, ListTasks
from mcphost.protocol.errors import shorten

_PAGE_RECORDS = 50
_TEXT_FILTERS = ("caller", "plugin", "subject", "action", "outcome")
_CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "json": "application/json"}


class _FilteredPage(ConsolePage):
    @property
    def given(self) -> dict[str, str]:
        return {name: self.get_query_argument(name, "") for name in (*_TEXT_FILTERS, "since", "until")}

    def wanted(self, before: float | None = None) -> AuditFilter:
        given = self.given
        since, until = _moment(given["since"]), _moment(given["until"])
        if since is not None and until is not None and since >= until:
            raise Problem("The start of the time to search must be earlier than its end.")
        end = min((each for each in (until, before) if each is not None), default=None)
        return AuditFilter(since=since, until=end, **{name: given[name] or None for name in _TEXT_FILTERS})


def _moment(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text) if text else None
    except ValueError:
        raise Problem(f"{shorten(text)} is not a time such as 2026-03-01T14:30.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None


class TrailPage(_FilteredPage):
    async def get(self) -> None:
        pages = TimePages(self)
        found = await self.run(SearchAudit(self.wanted(pages.before), _PAGE_RECORDS))
        self.show(
            "activity/trail.html",
            paged=pages.paged(found.records, found.next_until),
            given=self.given,
            suggestions={"action": ACTIONS, "outcome": OUTCOMES},
            is_recording=self.host.config.audit.enabled,
            notes_on=notes_on,
            subject_of=subject_of,
            tone_of=tone_of,
        )


class Export(_FilteredPage):
    async def post(self, form: str) -> None:
        """No GET, or a page on another port could make the host read its whole trail over and over."""
        pieces = export_audit(self.context, self.wanted(), as_json=form == "json")
        first = await anext(pieces)  # So far, a failure can still be shown as a page.
        self.set_header("Content-Type", _CONTENT_TYPES[form])
        name = f"audit-{datetime.now(UTC):%Y%m%d-%H%M%S}.{form}"
        self.set_header("Content-Disposition", f'attachment; filename="{name}"')
        self.set_header("X-Accel-Buffering", "no")
        with suppress(StreamClosedError):
            self.write(first)
            await self.flush()
            try:
                async for piece in pieces:
                    self.write(piece)
                    await self.flush()
            except BaseException:
                self.detach().close()  # Otherwise the browser would keep half of the file as if it were whole.
                raise


class TasksPage(ConsolePage):
    async def get(self) -> None:
        tasks = await self.run(ListTasks())
        running = sum(not each.has_ended for each in tasks)
        wording = {"tone_of": tone_of, "plain_words": plain_words, "shorten": shorten}
        self.show("activity/tasks.html", paged=self.paged(tasks), running=running, **wording)


class Cancel(ConsolePage):
    async def post(self, task_id: str) -> None:
        task = await self.run(CancelTask(task_id))
        await self.done(self.url("activity", "tasks"), f"The task of {task.tool} is cancelled.")


SECTION = Section(
    "activity",
    "Activity",
    60,
    {"": TrailPage, r"/export\.(csv|json)": Export, "/tasks": TasksPage, r"/tasks/([^/]+)/cancel": Cancel},
)
