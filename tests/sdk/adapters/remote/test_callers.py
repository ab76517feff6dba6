from mcphost.sdk.adapters.remote import callers
from mcphost.sdk.adapters.remote.callers import RecentCallers


def test_a_question_goes_to_a_call_only_if_nobody_else_can_be_meant(monkeypatch):
    recent = RecentCallers()
    recent.begin(1, "a")
    assert recent.only_call() == 1
    recent.begin(2, "b")
    assert recent.only_call() is None
    recent.end(1)
    assert recent.only_call() is None
    recent.end(2)
    recent.begin(3, "b")
    assert recent.only_call() is None
    monkeypatch.setattr(callers, "ALONE_SECONDS", -1)
    assert recent.only_call() == 3
