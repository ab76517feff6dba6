from mcphost.headroom import has_headroom


def test_a_lone_caller_has_the_whole_limit_and_each_busy_caller_leaves_room_for_the_next():
    shares = []
    while has_headroom(256, sum(shares), 0):
        held = 0
        while has_headroom(256, sum(shares) + held, held):
            held += 1
        shares.append(held)
    assert shares[:3] == [256, 52, 41]
    assert len(shares) > 20
    assert sum(shares) == 512
