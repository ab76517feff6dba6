"""A stateless client answers an approved call's questions in a new request, which that approval lets through once."""

import hashlib
import time

from mcphost.protocol.errors import Fault, Refusal
from mcphost.serving.approvals.records import ApprovedRound
from mcphost.serving.item_call import CallApproval
from mcphost.store import Store


async def allow_round(store: Store, approval: CallApproval, sealed_state: str, seconds: float) -> None:
    allowed = ApprovedRound(
        key=_key_of(sealed_state),
        expires=time.time() + seconds,
        id=approval.id,
        binding=approval.binding,
        arguments=approval.arguments,
    )
    await store.records(ApprovedRound).put(allowed)


async def approval_of_round(store: Store, sealed_state: str) -> CallApproval | None:
    """None if the state is from before any approval: the rule is new, or the host asked for the caller's account."""
    key = _key_of(sealed_state)
    found = await store.records(ApprovedRound).get(key)
    if await store.is_revoked(ApprovedRound(key=key, id="", binding="", arguments="")):
        raise _replayed()
    return CallApproval(found.id, found.binding, round_key=key) if found else None


async def take_round(store: Store, key: str) -> str:
    """Returns the approved arguments."""
    if (taken := await store.records(ApprovedRound).take(key)) is None:
        raise _replayed()
    await store.revoke_record(taken)
    return taken.arguments


def _key_of(sealed_state: str) -> str:
    return hashlib.sha256(sealed_state.encode()).hexdigest()


def _replayed() -> Refusal:
    text = "This requestState has been used, and an approval is good only once. Make a new call to ask again"
    return Refusal(Fault.NOT_APPROVED, text)
