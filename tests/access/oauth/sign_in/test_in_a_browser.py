"""Real clients sign a person in, in Chromium, against npm's oidc-provider."""

import contextlib
import shutil
import sys
import time

import httpx
import pytest
from playwright.sync_api import sync_playwright

from mcphost.access.oauth.sign_in.authority import MAX_STATE_LENGTH
from mcphost.access.oauth.sign_in.redirects import MAX_URI_LENGTH
from tests.support.cluster import ON_REDIS, balancer, cluster, http_client
from tests.support.nginx import ADVISED, nginx_before
from tests.support.operating import until
from tests.support.ports import free_port
from tests.support.programs import NODE_PROJECT, ROOT, node, python_with, require
from tests.support.server import merged
from tests.support.sign_in import BROWSER_OPTIONS, PLUGIN, REDIRECT, Application, Talker, host_with_sign_in

TOKEN_SECONDS = 3
PYTHON_CLIENT = ROOT / "tests" / "clients" / "signing_in.py"


@pytest.fixture(scope="module")
def browser():
    path = require(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=BROWSER_OPTIONS)


@pytest.fixture
def page(browser):
    with browser.new_context(ignore_https_errors=True) as context:
        yield context.new_page()


def sign_in(page, url, login):
    assert page.goto(url).ok, page.inner_text("body")
    page.get_by_role("button", name="Allow").click()
    page.locator("[name=login]").fill(login)
    page.get_by_role("button", name="Sign in").click()


@pytest.fixture(scope="module", params=["one host", "two hosts on Redis"])
def deployment(request, tmp_path_factory, provider, site):
    """The endpoint's URL, and the hosts behind it."""
    folder = tmp_path_factory.mktemp("hosts")
    config = merged(site.settings, {"oauth": {"token_seconds": TOKEN_SECONDS}})
    if request.param == "one host":
        with host_with_sign_in(folder, provider, config, site.env) as host:
            yield host.url, [host]
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(*next(iter(site.env.items())))
        with cluster(folder, {"demo": PLUGIN}) as (_, *hosts), balancer(folder, hosts) as url:
            base = url.removesuffix("/_mcp")
            config = merged(merged(config, provider.settings_for(base, folder)), {"server": {"public_url": base}})
            for host in hosts:
                host.configure({"demo": PLUGIN}, merged(ON_REDIS, config))
                host.reload()
            yield url, hosts


@pytest.mark.parametrize("way", ["registration", "metadata document"])
def test_each_client_signs_in_calls_refreshes_and_is_cut_off(deployment, way, provider, site, page):
    def logged(event, **fields):
        return [each for host in hosts for each in host.log if each.items() >= {"event": event, **fields}.items()]

    (url, hosts), login, answers = deployment, provider.hire(), set()
    addresses = [REDIRECT, "http://localhost/callback", "http://127.0.0.1/cimd/callback"]  # each client's default
    document = [site.publish(redirect_uris=addresses)] if way == "metadata document" else []
    commands = [
        [node(), NODE_PROJECT / "signing_in.mjs", "client"],
        [node(), NODE_PROJECT / "signing_in.mjs", "sdk"],
        [sys.executable, PYTHON_CLIENT, "mcp"],
        [python_with("peers"), PYTHON_CLIENT, "fastmcp"],
    ]
    with contextlib.ExitStack() as running:
        clients = [running.enter_context(Talker(*command, url, *document)) for command in commands]
        for client in clients:
            sign_in(page, client.hear().removeprefix("open "), login)
            answers.add(client.hear())
        (person,) = [each for each in hosts[0].cli_json("people", "list") if each["subject"] == login]
        assert answers == {f"answer {person['id']} staff"}
        assert [[each["client_id"]] == document for each in person["clients"]] == [bool(document)] * len(clients)

        time.sleep(TOKEN_SECONDS)  # Every access token expires.
        for client in clients:
            refreshes = len(logged("oauth", caller=person["id"], outcome="ok"))
            client.say()
            assert client.hear() in answers
            until(lambda before=refreshes: len(logged("oauth", caller=person["id"], outcome="ok")) > before)
        assert len(logged("signed_in", caller=person["id"])) == len(clients)

        hosts[-1].cli("people", "revoke", person["id"])
        for client in clients:
            until(lambda client=client: client.say() or client.hear().startswith("open "))


def test_it_works_behind_nginx_with_the_longest_address_and_state(tmp_path, provider, page):
    base = f"https://127.0.0.1:{(port := free_port())}"
    config = merged(ADVISED, {"server": {"public_url": base}})
    address, state = f"{base}/healthz?".ljust(MAX_URI_LENGTH, "x"), "s" * MAX_STATE_LENGTH
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    with (
        host_with_sign_in(tmp_path, provider, config, base=base) as server,
        nginx_before(server, port) as trust,
        http_client(verify=trust) as http,
    ):
        app = Application(http, base, redirect_uris=[address])
        sign_in(page, app.url(redirect_uri=address, state=state), provider.hire())
        page.wait_for_url(lambda url: url.startswith(address))
        answer = httpx.URL(page.url).params
        assert answer["state"] == state
        assert app.is_admitted(app.redeem(answer["code"], redirect_uri=address).json())
    assert [(each["name"], each["secure"]) for each in page.context.cookies(base)] == [("__Host-mcphost-browser", True)]
    assert [each for each in complaints if "Content Security Policy" in each] == []


def test_a_page_follows_the_colour_scheme_and_shows_in_no_frame(app, page):
    page.goto(app.url())
    backgrounds = set()
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    page.goto(app.base + "/healthz")
    with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        page.set_content(f'<iframe src="{app.url()}"></iframe>')
