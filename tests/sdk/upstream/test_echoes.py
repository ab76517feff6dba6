import json
from urllib.parse import quote, quote_plus

from hypothesis import given
from hypothesis import strategies as st

from mcphost.protocol.accounts import Account
from mcphost.sdk.upstream.echoes import EchoFilter, credentials_among
from mcphost.sdk.upstream.personal import PersonalCredential


@given(st.text('a1/+= "é-', max_size=8))
def test_a_secret_is_hidden_however_json_or_a_url_spells_it(middle):
    secret = f"key4{middle}f9a1"
    spellings = [secret, quote(secret), quote_plus(secret), quote(quote(secret)), json.dumps(secret)[1:-1]]
    text = json.dumps(spellings).replace("/", r"\/").replace("=", r"\u003D")
    assert json.loads(EchoFilter([secret]).hide(text.encode())) == ["[hidden]"] * 5


def test_only_credentials_are_taken_for_secrets():
    sent = {
        **{"Authorization": "Bearer first", "X-Api-Key": "second", "appid": "third", "code": "4f9a1c77e2b8d306"},
        **{"Cookie": "theme=midnight; auth=fifth", "Notion-Version": "2022-06-28", "X-Account-Id": "0123456789abcdef"},
    }
    assert set(credentials_among(sent.items(), ["appid"])) == {"first", "second", "third", "4f9a1c77e2b8d306", "fifth"}


def test_a_persons_token_is_still_hidden_just_after_it_is_refreshed():
    credential = PersonalCredential(Account("ada", "token-one", {}), "POST")
    credential.follow(Account("ada", "token-two", {}))
    assert credential.hide(b"token-one token-two") == b"[hidden] [hidden]"
