import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from mcphost.testing import PluginClient


def test_created_users_are_listed_and_kept_on_disk(start_plugin):
    people = start_plugin("people")
    assert people.read("users").text == ""
    names = ["Ada", "Zoë O'Neil'); DROP TABLE users; --", "Ada"]
    for name in names:
        assert people.call("create_user", {"name": f" {name}\r\n"}).text == f"Created user: {name}"
    assert people.read("users").text.splitlines() == names
    with closing(sqlite3.connect(people.data_dir / "people.db")) as database:
        assert [name for (name,) in database.execute("SELECT name FROM users")] == names


def test_two_processes_lose_no_user(start_plugin):
    people = start_plugin("people", processes=2)
    names = [f"user {number}" for number in range(20)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: people.call("create_user", {"name": name}), names))
    assert sorted(people.read("users").text.splitlines()) == sorted(names)


@pytest.fixture(scope="module")
def people():
    with PluginClient("people") as client:
        yield client


@pytest.mark.parametrize(("name", "cause"), [(" ", "blank"), ("a\nb", "one line"), ("a\u2028b", "one line")])
def test_a_bad_name_is_refused_with_its_cause(people, name, cause):
    reply = people.call("create_user", {"name": name})
    assert reply.is_error and cause in reply.text
    assert people.read("users").text == ""
