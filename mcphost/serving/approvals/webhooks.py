"""Telling approvers that a call waits. The arguments are never sent, since a chat has more readers than approvers."""

import html

import msgspec

from mcphost.background import TaskSet
from mcphost.config import Config, ConfigError
from mcphost.config.approvals import is_web_address
from mcphost.logs import Log
from mcphost.protocol.errors import shorten
from mcphost.serving.approvals.records import ApprovalRequest
from mcphost.serving.approvals.rules import ApprovalRule
from mcphost.visible_text import visible

_LONGEST_REPLY = 2**16


def check_webhooks(config: Config) -> None:
    """Raises ConfigError."""
    for name, table in config.approvals.items():
        if table.webhook:
            _url_of(name, config)


def _url_of(rule: str, config: Config) -> str:
    webhook = config.approvals[rule].webhook
    try:
        url = webhook if isinstance(webhook, str) else webhook.read() if webhook else ""
    except ConfigError as error:
        raise ConfigError(f"approvals.{rule}.webhook: {error}") from None
    if not is_web_address(url):
        raise ConfigError(f"approvals.{rule}.webhook: the secret is not an http or https URL")
    return url


class Webhooks:
    def __init__(self, log: Log) -> None:
        self.posts = TaskSet()
        self._log = log

    def announce(self, request: ApprovalRequest, rules: list[ApprovalRule], page: str | None, config: Config) -> None:
        """This returns at once. A failure is logged, and does not touch the call."""
        for rule in {rule.config.webhook: rule for rule in rules if rule.config.webhook}.values():
            self.posts.start(self._post(rule.terms.name, config, _message(request, page)))

    async def _post(self, rule: str, config: Config, message: bytes) -> None:
        from mcphost.access.oauth.fetching import fetch_json

        try:
            headers = {"Content-Type": "application/json"}
            await fetch_json(_url_of(rule, config), _LONGEST_REPLY, headers, method="POST", body=message)
        except Exception as error:
            # Other errors may quote the URL, which is a secret.
            cause = str(error) if isinstance(error, ConfigError) else getattr(error, "strerror", None)
            status = getattr(error, "code", None)
            self._log.warning("approval_webhook_failed", rule=rule, cause=cause or type(error).__name__, status=status)


def _message(request: ApprovalRequest, page: str | None) -> bytes:
    command = f"`mcphost approvals show {request.key}`"
    where = f"Decide at {page} or with {command}" if page else f"Decide with {command}"
    text = f"{_as_code(request.caller_name)} asks to call {_as_code(request.path)}. {where}"
    approval = {"id": request.key, "caller": request.owner, "rules": [rule.name for rule in request.rules], "url": page}
    return msgspec.json.encode({"text": text, "approval": approval})


def _as_code(text: str) -> str:
    """In a code span no chat makes a link or a mention, but Slack still reads &, < and >."""
    return "`" + html.escape(visible(shorten(text)), quote=False).replace("`", "'").replace("\n", " ") + "`"
