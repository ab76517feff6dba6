"""The pages connect an account for the person at the browser, and say what is wrong with anything else."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.programs import require
from tests.support.sign_in import BROWSER_OPTIONS, problem_on


def test_a_person_connects_by_oauth_and_by_key_and_disconnects_in_a_real_browser(ada):
    path, complaints = require(shutil.which("chromium"), "chromium"), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path, args=BROWSER_OPTIONS).new_page()
        page.on("console", lambda message: complaints.append(message.text))

        def log_in():
            page.locator("[name=login]").fill(ada.login)
            page.get_by_role("button", name="Sign in").click()

        page.goto(ada.link_from("wiki_whoami"))
        log_in()
        page.get_by_role("button", name="Connect").click()
        page.get_by_role("button", name="Allow").click()
        log_in()
        page.get_by_text("Your wiki account is connected").wait_for()
        assert ada.client().text("wiki_whoami").startswith("person:")

        page.get_by_role("link", name="Connect keyed").click()
        page.get_by_text("Find it under <Settings>.").wait_for()
        page.get_by_label("Your key").fill(ada.key)
        page.get_by_role("button", name="Connect").click()
        page.get_by_role("button", name="Disconnect wiki").click()
        page.get_by_role("link", name="Connect wiki").wait_for()
    assert ada.login in ada.client().text("keyed_me") and ada.link_from("wiki_whoami")
    assert [each for each in complaints if "Content Security Policy" in each] == []


@pytest.mark.parametrize("has_visited", [False, True])
def test_a_forwarded_link_connects_nobody(hire, server, has_visited):
    ada, bob = hire(), hire()
    if has_visited:
        bob.open(server.origin + "/accounts")
    assert "for somebody else" in problem_on(bob.open(ada.link_from("keyed_me")), 403)
    assert ada.link_from("keyed_me") != bob.link_from("keyed_me")


def test_a_trip_to_the_service_ends_once_in_its_own_browser_at_its_own_plugin(hire, server):
    ada, bob = hire(), hire()
    bob.open(server.origin + "/accounts")
    back = ada.onward(ada.submit(ada.open(ada.link_from("shop_me"))), until="/shop/callback")
    assert "another browser" in problem_on(bob.get(back))
    assert "another browser" in problem_on(ada.get(str(back).replace("/shop/", "/native/")))
    assert ada.link_from("shop_me") and bob.link_from("shop_me")
    assert ada.get(back).headers["location"] == "/accounts?connected=shop"
    assert "already used" in problem_on(ada.get(back))


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"iss": "https://elsewhere.test"}, 502, "log has the cause"),
        ({"iss": ""}, 502, "log has the cause"),
        ({"code": "made-up"}, 502, "log has the cause"),
        ({"error": "<b>no</b>"}, 403, "It said: <b>no</b>"),
    ],
)
def test_a_bad_answer_from_the_service_connects_nothing(ada, changes, status, words):
    back = ada.onward(ada.submit(ada.open(ada.link_from("wiki_whoami"))), until="/wiki/callback")
    page = ada.get(back.copy_merge_params(changes))
    assert words in problem_on(page, status) and "<b>" not in page.text
    assert ada.link_from("wiki_whoami")


def test_a_form_is_good_only_from_its_browser_and_site(hire, server):
    ada, bob = hire(), hire()
    page = ada.open(ada.link_from("keyed_me"))
    bob.open(server.origin + "/accounts")
    assert "another browser" in problem_on(bob.submit(page, key=ada.key))
    assert "another browser" in problem_on(ada.submit(page, key=ada.key, form="é"))
    ada.headers["Origin"] = "https://elsewhere.test"
    problem_on(ada.submit(page, key=ada.key), 403)
    assert ada.link_from("keyed_me") and bob.link_from("keyed_me")


def test_a_bad_key_is_asked_for_again_and_a_pasted_one_is_trimmed(ada):
    page = ada.open(ada.link_from("keyed_me"))
    for key, words in (" ", "Enter your key"), ("a\r\nX-Other: b", "one line"), ("é", "ASCII"), ("k" * 4097, "4096"):
        assert words in problem_on(ada.submit(page, key=key))
    assert ada.submit(page, key=f"\ufeff {ada.key}\r\n").status_code == 303
    assert ada.login in ada.client().text("keyed_me")


def test_the_pages_offer_only_the_plugins_that_the_person_may_use(hire, server):
    partner = hire(groups=[], email="pat@partner.test")
    listed = partner.open(server.origin + "/accounts?connected=<b>").text
    assert "keyed" in listed and "shop" not in listed and "<b>" not in listed
    for name in "shop", "absent":
        assert "no running plugin" in problem_on(partner.open(f"{server.origin}/accounts/{name}"), 404)
    assert "cut short" in problem_on(partner.get(partner.link_from("keyed_me")[:-3]))


def test_somebody_who_has_lost_a_plugin_can_still_disconnect_it(hire, server, provider):
    ada = hire(email="both@partner.test")
    ada.connect("old")
    provider.change(accounts={ada.login: {"email": ada.email, "email_verified": True, "groups": []}})
    ada.cookies.clear()
    page = ada.open(server.origin + "/accounts")
    assert "Disconnect old" in page.text and "Connect shop" not in page.text
    assert "Disconnect old" not in ada.onward(ada.submit(page, plugin="old")).text


def test_the_client_document_names_itself_and_the_plugins_callback(server):
    document = server.http.get(url := server.origin + "/accounts/wiki/client.json").json()
    assert (document["client_id"], document["redirect_uris"]) == (url, [server.origin + "/accounts/wiki/callback"])
