"""Which Redis servers and URLs are accepted, and what the operator hears."""

import subprocess
import sys
import traceback

import pytest

from mcphost.store import StoreError
from mcphost.store.notices import SessionEnded
from tests.store.samples import notices_of, token
from tests.support.ports import free_port
from tests.support.redis import PASSWORD, RedisServer

pytestmark = pytest.mark.anyio


async def refusal(opened, url):
    with pytest.raises(StoreError) as raised:
        await opened(url)
    assert PASSWORD[:7] not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


async def test_a_redis_without_a_password_is_refused_whatever_the_url_holds(opened, tmp_path):
    with RedisServer(tmp_path, "--user", "app", "on", f">{PASSWORD}", "~*", "&*", "+@all", password="") as server:
        assert "has no password" in await refusal(opened, f"redis://127.0.0.1:{server.port}")
        for url in server.url, server.url.replace("//", "//app"), server.url.removesuffix("0") + "3":
            assert "takes commands without a password" in await refusal(opened, url)


async def test_a_redis_that_comes_back_without_a_password_is_refused(opened, tmp_path):
    with RedisServer(tmp_path) as server:
        store = await opened(server.url)
        server.password = ""
        server.restart()
        for _ in range(2):  # the first may only find the old connection closed
            with pytest.raises(StoreError) as raised:
                await store.find_secret("a")
        assert "without a password" in str(raised.value)


async def test_a_user_confined_to_our_keys_works_and_is_told_what_cannot_be_checked(opened, tmp_path):
    user = ["--user", "app", "on", ">p@ss/word", "~mcphost:*", "&mcphost:*", "+@all", "-@dangerous"]
    with RedisServer(tmp_path, *user) as server:
        store = await opened(f"redis://app:p%40ss%2Fword@127.0.0.1:{server.port}/2")
        await notices_of(store)
        await store.add_credential(*token("a"))
        assert await store.find_secret("a")
        assert "refuses INFO" in store.warnings[0]


async def test_failures_name_the_server_and_never_the_password(opened, empty_redis, tmp_path):
    wrong = empty_redis.url.replace("@", "x@")
    assert f"Redis at 127.0.0.1:{empty_redis.port}: invalid username-password" in await refusal(opened, wrong)
    assert "127.0.0.1" in await refusal(opened, f"redis://:{PASSWORD}@127.0.0.1:{free_port()}")
    with RedisServer(tmp_path, "--rename-command", "AUTH", "") as echoing:
        assert "unknown command" in await refusal(opened, echoing.url)


@pytest.mark.parametrize(
    "rest",
    [
        ":{}/more@127.0.0.1",
        ":{}#more@127.0.0.1",
        "127.0.0.1:1?{}@127.0.0.1",
        ":[{}@127.0.0.1",
        ":{}",
        ":{}@127.0.0.1:port",
        ":{}@127.0.0.1:1/one",
        ":{}@127.0.0.1:1?unknown=1",
    ],
)
async def test_a_malformed_url_is_explained_without_being_quoted(opened, rest):
    assert "percent-encoded" in await refusal(opened, "redis://" + rest.format(PASSWORD))


async def test_the_url_can_come_from_a_file(opened, empty_redis, tmp_path):
    (tmp_path / "url").write_text(empty_redis.url + "\r\n")
    await (await opened({"file": str(tmp_path / "url")})).add_credential(*token("a"))
    assert await (await opened(empty_redis.url)).find_secret("a")


async def test_a_missing_extra_is_named(opened, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    assert "`redis` extra" in await refusal(opened, f"redis://:{PASSWORD}@127.0.0.1:1")


@pytest.mark.parametrize(
    "options, advice",
    [
        ("--appendonly yes", []),
        ("--appendonly no", ["appendonly yes"]),
        ("--appendonly yes --appendfsync no", ["appendfsync everysec"]),
        ("--appendonly yes --maxmemory-policy volatile-lru", ["maxmemory-policy noeviction"]),
    ],
)
async def test_settings_that_could_lose_credentials_are_warned_of(opened, tmp_path, options, advice):
    with RedisServer(tmp_path, *options.split()) as server:
        assert [warning.split("`")[1] for warning in (await opened(server.url)).warnings] == advice


async def test_tls_works_and_checks_the_certificate(opened, tmp_path):
    cert, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", str(free_port())
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    options = ["--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no"]
    with RedisServer(tmp_path, *options):
        url = f"rediss://:{PASSWORD}@127.0.0.1:{port}"
        assert "certificate verify failed" in await refusal(opened, url)
        store = await opened(f"{url}?ssl_ca_certs={cert}")
        notices = await notices_of(store)
        await store.publish(SessionEnded("hello"))
        assert await notices.get() == SessionEnded("hello")
