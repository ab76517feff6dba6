import base64
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.redaction import MAX_SEARCHED, HostSecrets
from tests.test_logs import records_of

SECRET = "Zq7 w/'é\"\\&Kp2-Lm9+Xv4=Rt6_Bn8~Yc3!Hd5"


def knowing(*secrets):
    known = HostSecrets()
    for secret in secrets:
        known.add(secret, "own")
    return known


@settings(max_examples=50)
@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=8), st.integers(0, 7))
def test_a_secret_is_hidden_at_any_place_and_in_any_spelling(secret, offset):
    known, lead = knowing(secret), " " * offset
    for spelling in secret, quote(secret), quote_plus(secret), json.dumps(secret)[1:-1], repr(secret)[1:-1]:
        assert known.hide_from_operator(f"{lead}{spelling} ") == f"{lead}[hidden] "
        assert known.hide_from_caller("own", lead + spelling) == f"{lead}[hidden]"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_password_is_hidden_in_a_basic_header(user):
    header = base64.b64encode(f"{user}:{SECRET}".encode()).decode()
    left = knowing(SECRET).hide_from_caller("own", header).split("[hidden]")
    assert len(left) == 2 and len(left[0]) <= 6 and len(left[1].rstrip("=")) <= 1


def test_the_ends_of_a_shortened_secret_are_hidden_from_operators():
    hide = knowing(SECRET).hide_from_operator
    assert hide(f"input_value='{SECRET[:4]}...{SECRET[-9:]}'") == "input_value='[hidden]...[hidden]'"
    assert hide(f"{SECRET[-13:]} and {SECRET[:13]}") == "[hidden] and [hidden]"


def test_a_caller_can_neither_guess_letter_by_letter_nor_try_another_plugins_secret():
    known = knowing(SECRET)
    assert known.hide_from_caller("own", SECRET[:14] + "...") == SECRET[:14] + "..."
    assert known.hide_from_caller("own", SECRET[:25] + "...") == "[hidden]..."
    assert known.hide_from_caller("other", SECRET) == SECRET


def test_words_that_a_secret_happens_to_hold_stay():
    text = "password authentication failed for postgres as admin at https://db.example.com/"
    known = knowing("postgres-db-password", "admin", "https://db.example.com/?key=1")
    assert known.hide_from_operator(text) == text


def test_what_is_too_large_to_search_is_left_out():
    hide = knowing(SECRET).hide_from_operator
    assert hide("x" * (MAX_SEARCHED - 10) + SECRET).endswith("x[hidden]...")
    assert hide([SECRET] * MAX_SEARCHED) == {"omitted": "too large to search for secrets"}


def test_no_secret_can_damage_the_logs_json():
    def use(log):
        for secret in "123456789", "timestamp", "next-line", "incident":
            log.hide(secret)
        log.incident(fields={"pin": 123456789, "size": 91234567890}, text="\next-line")

    (record,) = records_of(use)
    assert (record["event"], record["text"], "timestamp" in record) == ("incident", "\next-line", True)
    assert record["fields"] == {"pin": "[hidden]", "size": 91234567890}
