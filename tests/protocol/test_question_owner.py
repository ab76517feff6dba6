from mcphost.protocol.question_owner import QuestionOwner


def test_a_question_goes_to_a_call_only_if_nobody_else_can_be_meant():
    owner = QuestionOwner()
    owner.note_caller("a")
    owner.note_caller("a")
    assert [owner.call_among(calls) for calls in ([], [1], [1, 2])] == [None, 1, None]
    owner.note_caller("b")
    owner.note_caller("a")
    assert owner.call_among([3]) is None
