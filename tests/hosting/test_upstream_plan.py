import pytest

from mcphost.config import ConfigError, config_from_mapping
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.process.upstream_plan import plan_upstream

URL = "http://127.0.0.1:1/mcp"
OAUTH = {"client_id": "host", "client_secret": "sesame"}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"url": {"env": "GIVEN"}}, "url: must be an http or https URL"),
        ({"url": "http://127.0.0.1:port/sesame"}, "must be an http or https URL"),
        ({"url": URL, "headers": {"Api Key": "sesame"}}, "must be a header's name"),
        ({"url": URL, "headers": {"X-Key": {"env": "GIVEN"}}}, "X-Key holds a line break"),
        ({"url": URL, "headers": {"authorization": "sesame"}, "oauth": OAUTH}, "an Authorization header and oauth"),
        ({"url": "http://me:sesame@127.0.0.1:1", "oauth": OAUTH}, "a user in url and oauth"),
    ],
)
def test_a_setting_that_cannot_be_sent_is_named_and_not_quoted(monkeypatch, table, cause):
    monkeypatch.setenv("GIVEN", "sesame\nX-Admin: 1")
    with pytest.raises((ConfigError, PluginFailure), match=cause) as caught:
        plan_upstream(config_from_mapping({"plugins": {"wiki": table}}).plugins["wiki"], 1000)
    assert "sesame" not in str(caught.value)
