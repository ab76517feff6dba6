from tests.support.console import operator_tab


def test_a_link_signs_a_browser_in_and_it_can_sign_out(browser, serve):
    with operator_tab(browser, serve({"demo": ""})) as tab:
        assert "#" not in tab.page.url
        tab.open("/plugins").check("plugins")
        tab.open("/nothing", 404).check("missing")
        assert "Sign in to the console" in tab.press("Sign out").text
        tab.open("/plugins", 403).check("signed-out")
