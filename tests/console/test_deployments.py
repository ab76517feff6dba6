"""The console behind nginx, embedded, and on several hosts."""

import asyncio
import contextlib
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application

from mcphost.embedding import Host, Log, load_config, mount
from tests.support.cluster import ON_REDIS, balancer, cluster
from tests.support.console import HttpViewer, Tab, new_link
from tests.support.nginx import ADVISED, nginx_before
from tests.support.operating import until
from tests.support.ports import free_port
from tests.support.server import WAIT_SECONDS, merged
from tests.support.sign_in import host_with_sign_in

ADMINS = {"roles": {"operators": {"members": ["group:platform"], "admin": True, "tools": ["demo/*"]}}}


def visit_every_section(tab):
    for title in tab.page.locator(".sidebar nav a").all_inner_texts():
        assert tab.press(title).page.inner_text("h1") == title
        targets = tab.page.locator("a, form").evaluate_all(
            "all => all.map(each => each.href ?? new URL(each.getAttribute('action') ?? '', location).href)"
        )
        assert [each for each in targets if not each.startswith(tab.home)] == []


def use_both_ways_in(browser, base, link, provider):
    """Returns the person's cookies."""
    assert link.startswith(base + "/console/")
    with Tab(browser, base).enter(link) as tab:
        visit_every_section(tab)
    with Tab(browser, base).sign_in(provider.hire(groups=["platform"])) as tab:
        assert "Reloaded demo" in tab.press("Plugins").press("demo").press("Reload").text
        tab.press("Try a tool").press("wait").page.locator("#run").click()
        tab.page.locator("#cancel").click()  # It appears only if the answer is streamed.
        tab.page.locator("#outcome", has_text="Cancelled").wait_for()
        assert tab.press("My access").page.inner_text("#url-0") == base + "/_mcp"
        return tab.context.cookies(tab.home)


def test_behind_the_shipped_nginx(browser, provider, tmp_path):
    port = free_port()
    base = f"https://127.0.0.1:{port}"
    settings = merged(ADVISED, {"server": {"public_url": base}}) | ADMINS
    with host_with_sign_in(tmp_path, provider, settings, base=base) as server, nginx_before(server, port):
        cookies = use_both_ways_in(browser, base, new_link(server), provider)
    assert [each["secure"] for each in cookies if each["name"].startswith("__Host-mcphost-console")] == [True]


@contextlib.contextmanager
def embedded(config_file, sockets, logged):
    def serve():
        with asyncio.Runner() as loop:
            loop.run((host := Host(load_config(config_file), Log(lambda lines: None))).start())
            application = Application(xsrf_cookies=True, autoescape=None, log_function=logged.append)
            mount(application, host, "/agents")  # An application may do this before its loop runs.
            (server := HTTPServer(application)).add_sockets(sockets)
            loop.run(asyncio.to_thread(is_done.wait))
            server.stop()
            loop.run(server.close_all_connections())
            loop.run(host.stop())

    is_done = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(serve)
        try:
            yield
        finally:
            is_done.set()
            serving.result(WAIT_SECONDS)


def test_embedded_under_a_prefix(browser, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("MCP_TOKEN", "unused")
    sockets, logged = bind_sockets(0, "127.0.0.1"), []
    base = f"http://127.0.0.1:{sockets[0].getsockname()[1]}/agents"
    settings = host_with_sign_in(tmp_path, provider, ADMINS, base=base)
    link = settings.cli("console", "--url", base).stdout.strip()
    with embedded(settings.config_file, sockets, logged):
        use_both_ways_in(browser, base, link, provider)
    assert logged and not any("/console" in handler.request.path for handler in logged)  # A link holds a secret.


def test_across_hosts_on_redis(browser, provider, tmp_path):
    plugins = {"demo": "import os; print('my pid is', os.getpid())"}
    with cluster(tmp_path, plugins) as (_, *hosts), balancer(tmp_path, hosts) as url:
        base = url.removesuffix("/_mcp")
        settings = provider.settings_for(base, tmp_path) | ON_REDIS | ADMINS | {"server": {"public_url": base}}
        for host in hosts:
            host.configure(plugins, settings)
            host.reload()
        with Tab(browser, base).enter(new_link(hosts[0])) as tab:
            until(lambda: tab.open("/plugins").page.locator(".tabs a").count() == 2)
            for host in hosts:
                marks = [len(each.log) for each in hosts]
                name = tab.open("/plugins").page.locator(".tabs a", has_text=re.compile(f":{host.process.pid}$"))
                tab.press(name.inner_text()).press("demo")
                assert host.wait_for_log("plugin_output")["line"] in tab.text
                assert "Reloaded demo on 2 hosts" in tab.press("Reload").text
                for each, since in zip(hosts, marks, strict=True):
                    each.wait_for_log("reloaded", since=since, restarted=["demo"])
            tab.open("/plugins").check("plugins-hosts")

        first, second = (f"http://127.0.0.1:{host.port}" for host in hosts)
        with HttpViewer(base) as person:  # They leave from one host, come back to the other, and are known to both.
            login = provider.hire(groups=["platform"])
            back = person.log_in(person.get(first + "/console/sign-in"), login)
            person.arrive(person.get(back.replace(base, second)))
            assert [person.get(each + "/console/me").status_code for each in (first, second)] == [200, 200]
            hosts[0].cli("people", "revoke", f"{login}@example.test")
            assert [person.get(each + "/console/me").status_code for each in (first, second)] == [403, 403]

        with HttpViewer(base).enter(new_link(hosts[1])) as viewer:
            hosts[1].process.send_signal(signal.SIGSTOP)
            try:
                assert "it did not answer" in viewer.get(first + "/console/plugins").text
            finally:
                hosts[1].process.send_signal(signal.SIGCONT)
