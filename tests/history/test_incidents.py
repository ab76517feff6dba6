import asyncio
import time
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.history import incidents as module
from mcphost.history.history import History
from mcphost.history.incident_quota import IncidentEntry, IncidentQuota
from mcphost.history.incidents import Incident, Incidents, incident_id_in
from mcphost.logs import Log
from mcphost.protocol.errors import masked

pytestmark = pytest.mark.anyio
ID = "0123456789abcdef"


@pytest.fixture
def log():
    yield (log := Log(lambda lines: None))
    log.close()


async def test_an_incident_outlives_its_host_without_the_secrets_that_the_log_hides(store, other_store, log):
    log.hide(secret := "correct-horse-battery")
    async with History(store).kept(log):
        trace = f"first line\n{'é' * 100_000}\nmcph_at_{'x' * 43} \ud800 last line"
        made = log.incident(plugin="shop", item="pay", caller="token:1", exception=secret, traceback=trace)
    found = await Incidents(other_store).find(made)

    assert (found.plugin, found.item, found.caller, found.cause) == ("shop", "pay", "token:1", "[hidden]")
    assert found.traceback.startswith("first line\né") and found.traceback.endswith("é\n[hidden] ? last line")
    assert len(msgspec.json.encode(found)) < 13_000
    assert found.expires == pytest.approx(time.time() + 30 * 86400, abs=600)


async def test_floods_on_two_hosts_keep_to_one_bound_and_push_out_only_themselves(store, other_store, log, monkeypatch):
    monkeypatch.setattr(module, "MOST_KEPT", 40)
    monkeypatch.setattr(module, "MOST_UNSAVED", 30)
    hosts = [Incidents(store), Incidents(other_store)]

    def fail(host, plugin, caller):
        log.incident_readers[:] = [host.keep]
        return log.incident(plugin=plugin, caller=caller, exception="it broke")

    rare = [fail(hosts[0], "quiet", "ann"), fail(hosts[0], "quiet", None), fail(hosts[1], None, None)]
    for turn in range(3):
        for number in range(100):
            fail(hosts[0], "broken", f"caller {turn} {number}")
            fail(hosts[1], f"plugin {number}", "mallory")
            last = fail(hosts[1], "quiet", "mallory")
        await asyncio.gather(*(host.save() for host in hosts))

    stored = {each.key for each in await store.records(Incident).list()}
    assert len(stored) <= 40 + 30 and {*rare, last} <= stored
    recent = await Incidents(store).recent(100)
    assert len(recent.incidents) == sum(recent.by_plugin.values()) == 40
    assert recent.incidents[0].key == last


@given(st.lists(st.tuples(st.sampled_from(["", "a", "b", "c"]), st.sampled_from(["", "x", "y", "z"]))))
def test_the_quota_keeps_its_bound_and_the_newest_of_each_source(sources):
    entries = [IncidentEntry(number, str(number), *source) for number, source in enumerate(sources)]
    quota, removed = IncidentQuota(6), []
    for entry in entries:
        quota.add(entry)
        removed += quota.remove_excess()

    assert len(set(removed)) == len(removed) == max(0, len(entries) - 6)
    for source, count in Counter((each.plugin, each.caller) for each in removed).items():
        assert set([each for each in entries if (each.plugin, each.caller) == source][:count]) <= set(removed)


@pytest.mark.parametrize(
    ("pasted", "found"),
    [
        (f" {ID.upper()}\r\n", ID),
        (masked(ID, "The call timed out").message, ID),
        (f'{{"request_id": "{"f" * 16}", "trace": "{"a" * 32}", "incident": "{ID}"}}', ID),
        (f"I got “Internal error (incident\n{ID})” twice", ID),
        (ID[:-1], None),
        (ID + "0", None),
    ],
)
def test_the_id_is_found_in_what_a_user_pastes(pasted, found):
    assert incident_id_in(pasted) == found
