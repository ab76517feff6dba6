"""Which calls need approval, and what an approval is good for."""

import hashlib
import re
import secrets
import time
from typing import NamedTuple

import msgspec

from mcphost.access.policy import any_of
from mcphost.config import Config
from mcphost.config.approvals import ApprovalConfig
from mcphost.hosting.catalog.items import Item
from mcphost.protocol.errors import Fault, Refusal, shorten
from mcphost.serving.approvals.ledger import MAX_ARGUMENT_BYTES
from mcphost.serving.approvals.records import ApprovalRequest, RuleTerms
from mcphost.serving.item_call import ItemCall

_LONGEST_DESCRIPTION = 2000


class ApprovalRule(NamedTuple):
    terms: RuleTerms
    paths: re.Pattern[str]
    config: ApprovalConfig


def approval_rules(config: Config) -> list[ApprovalRule]:
    return [
        ApprovalRule(RuleTerms(name, tuple(sorted(table.approvers)), table.self_approval), paths, table)
        for name, table in sorted(config.approvals.items())
        if (paths := any_of(table.tools))
    ]


def paths_of(tool: Item) -> tuple[str, str]:
    """A rule may use either name of a tool, so that a later `rename` or `prefix` does not free it."""
    return tool.facts.path, f"{tool.plugin}/{tool.own_key}"


def matching(rules: list[ApprovalRule], call: ItemCall) -> list[ApprovalRule]:
    if call.method != "tools/call":
        return []
    served, own = paths_of(call.item)
    return [rule for rule in rules if rule.paths.match(served) or rule.paths.match(own)]


def terms_of(rules: list[ApprovalRule]) -> tuple[RuleTerms, ...]:
    return tuple(rule.terms for rule in rules)


def binding_of(call: ItemCall, rules: list[ApprovalRule]) -> str:
    """Equal for two calls only if one approval is good for both. The order of keys does not count; 1.0 is not 1."""
    tool, arguments = call.item, msgspec.json.decode(_arguments_of(call))
    bound = [call.origin.principal.id, paths_of(tool), tool.fingerprint, terms_of(rules), arguments]
    return hashlib.sha256(msgspec.json.encode(bound, order="sorted")).hexdigest()


def request_for(call: ItemCall, rules: list[ApprovalRule]) -> ApprovalRequest:
    caller, identity = call.origin.principal, call.exchange.identity
    now, seconds = time.time(), min(rule.config.expiry_seconds for rule in rules)
    return ApprovalRequest(
        key=secrets.token_hex(8),
        owner=caller.id,
        expires=now + 2 * seconds,
        caller_name=caller.name,
        caller_email=identity.email if identity else None,
        address=call.origin.address,
        is_from_console=call.exchange.client == "console",
        plugin=call.item.plugin,
        tool=call.item.key,
        description=shorten(call.item.listing.get("description", ""), _LONGEST_DESCRIPTION),
        arguments=_arguments_of(call).decode(),
        rules=terms_of(rules),
        binding=binding_of(call, rules),
        created=now,
        expiry_seconds=seconds,
    )


def _arguments_of(call: ItemCall) -> bytes:
    """They have been checked, so repeated keys and ignored arguments are gone."""
    if len(text := msgspec.json.encode(call.body["arguments"])) > MAX_ARGUMENT_BYTES:
        limit = f"{MAX_ARGUMENT_BYTES // 2**10} KiB"
        raise Refusal(Fault.INVALID_ARGUMENTS, f"Invalid arguments: a call that needs approval takes at most {limit}")
    return text
