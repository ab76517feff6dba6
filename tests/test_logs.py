import json
import os
import pty
import subprocess
import sys
import textwrap
import threading

from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.access.secrets import new_secret
from mcphost.logs import MAX_BACKLOG_BYTES, Log


def records_of(use, wait=lambda: None):
    written = []
    log = Log(lambda lines: (wait(), written.append(lines)))
    use(log)
    log.close()
    return [json.loads(line) for line in b"".join(written).splitlines()]


def test_a_stalled_reader_costs_routine_lines_first_and_the_loss_is_counted():
    unstalled, count = threading.Event(), MAX_BACKLOG_BYTES // 10_000

    def flood(log):
        for _ in range(count):
            log.info("call", filler="x" * 10_000)
        log.incident(exception="kept")
        unstalled.set()

    records = records_of(flood, unstalled.wait)
    kept = sum(each["event"] == "call" for each in records)
    assert kept < count
    assert kept + sum(each["count"] for each in records if each["event"] == "log_lines_dropped") == count
    assert [each["exception"] for each in records if each["event"] == "incident"] == ["kept"]


@settings(max_examples=20)
@given(st.lists(st.text(st.characters(exclude_categories=[])), min_size=20))
def test_any_text_stays_within_its_line(texts):
    records = records_of(lambda log: [log.info("event", text=text) for text in texts])
    assert [each["text"] for each in records] == [text.encode(errors="replace").decode() for text in texts]


def test_secrets_are_hidden_even_when_one_contains_another():
    secrets = ['pass"word', *(f'pass"word-and-{number}' for number in range(20))]

    def use(log):
        for secret in secrets:
            log.hide(secret)
        log.info("event", values=[*secrets, new_secret("token")])

    assert set(records_of(use)[0]["values"]) == {"[hidden]"}


def test_a_terminal_gets_text_that_cannot_steer_it():
    script = textwrap.dedent(r"""
        from mcphost.logs import Log
        log = Log()
        log.incident(text="\x1b[2J", traceback="a\x1b[2J\nb")
        log.close()
    """)
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", script], stderr=terminal, check=True)
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"incident" in shown
    assert b"    b\r\n" in shown
    assert b"\x1b[2J" not in shown
