"""The SQLite file. Amounts are TEXT and times are seconds since 1970."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

SCHEMA = """
CREATE TABLE IF NOT EXISTS instruments (
    symbol TEXT PRIMARY KEY, base TEXT, quote TEXT, price_step TEXT, quantity_step TEXT);
CREATE TABLE IF NOT EXISTS candles (
    symbol TEXT, start INTEGER, open TEXT, high TEXT, low TEXT, close TEXT, volume TEXT, PRIMARY KEY (symbol, start));
CREATE TABLE IF NOT EXISTS book (
    symbol TEXT, side TEXT, rank INTEGER, price TEXT, quantity TEXT, PRIMARY KEY (symbol, side, rank));
CREATE TABLE IF NOT EXISTS balances (
    account TEXT, asset TEXT, total TEXT, reserved TEXT, PRIMARY KEY (account, asset));
CREATE TABLE IF NOT EXISTS positions (
    account TEXT, symbol TEXT, quantity TEXT, entry_price TEXT, PRIMARY KEY (account, symbol));
CREATE TABLE IF NOT EXISTS orders (
    account TEXT, number INTEGER, symbol TEXT, side TEXT, status TEXT, price TEXT, quantity TEXT, placed INTEGER,
    PRIMARY KEY (account, number));
"""


@contextmanager
def connect(data_dir: Path) -> Iterator[sqlite3.Connection]:
    """A connection for one call: handlers run in several threads and processes."""
    with closing(sqlite3.connect(data_dir / "exchange.db", timeout=30)) as database, database:
        database.row_factory = sqlite3.Row
        yield database
