from tests.support.conformance import SUITE, assert_passed, checks_in
from tests.support.ports import free_port
from tests.support.programs import node
from tests.support.sign_in import Application, Provider, Talker, Visitor, host_with_sign_in


def test_the_authorization_scenarios_pass(tmp_path):
    with Provider() as provider, host_with_sign_in(tmp_path / "host", provider) as server, Visitor() as visitor:
        client_id = Application(server.http, server.origin).identity["client_id"]
        options = ["--url", server.origin, "--client-id", client_id, "--resource", server.url]
        options += ["--port", str(free_port()), "--output-dir", tmp_path / "results"]
        with Talker(node(), SUITE / "dist" / "index.js", "authorization", *options) as suite:
            sent_back = visitor.sign_in(suite.hear("http.*/oauth/authorize.*"), provider.hire())
            visitor.get(sent_back.headers["location"], headers={"Connection": "close"})
            assert suite.wait() == 0
    scenarios = ["authorization-server-metadata-endpoint", "authorization-code-grant"]
    assert_passed(scenarios, checks_in(tmp_path / "results"))
