"""Market data: the same for every caller."""

import sqlite3
from datetime import timedelta
from decimal import Decimal
from itertools import groupby

from mcphost import ToolError
from mcphost_exchange.models import Candle, Instrument, Interval, Level, OrderBook, Side, Ticker

_HOURS = {"1h": 1, "4h": 4, "1d": 24}


def instruments(database: sqlite3.Connection) -> list[Instrument]:
    return [Instrument(**row) for row in database.execute("SELECT * FROM instruments ORDER BY symbol")]


def check_symbol(database: sqlite3.Connection, symbol: str) -> None:
    known = [instrument.symbol for instrument in instruments(database)]
    if symbol not in known:
        raise ToolError(f"Unknown symbol {symbol!r}. Use one of: {', '.join(known)}.")


def candles(database: sqlite3.Connection, symbol: str, interval: Interval, limit: int) -> list[Candle]:
    check_symbol(database, symbol)
    hours = _HOURS[interval]
    rows = database.execute(
        "SELECT * FROM candles WHERE symbol = ? ORDER BY start DESC LIMIT ?", (symbol, limit * hours)
    ).fetchall()
    periods = groupby(reversed(rows), lambda row: row["start"] // (hours * 3600))
    return [_merge([Candle(**row) for row in period]) for _, period in periods][-limit:]


def _merge(parts: list[Candle]) -> Candle:
    return Candle(
        start=parts[0].start,
        open=parts[0].open,
        high=max(part.high for part in parts),
        low=min(part.low for part in parts),
        close=parts[-1].close,
        volume=sum((part.volume for part in parts), Decimal(0)),
    )


def order_book(database: sqlite3.Connection, symbol: str, depth: int) -> OrderBook:
    def levels(side: Side) -> list[Level]:
        query = "SELECT price, quantity FROM book WHERE symbol = ? AND side = ? ORDER BY rank LIMIT ?"
        return [Level(**row) for row in database.execute(query, (symbol, side, depth))]

    check_symbol(database, symbol)
    return OrderBook(symbol=symbol, bids=levels("buy"), asks=levels("sell"))


def ticker(database: sqlite3.Connection, symbol: str) -> Ticker:
    day, best = _merge(candles(database, symbol, "1h", 24)), order_book(database, symbol, 1)
    return Ticker(
        symbol=symbol,
        time=day.start + timedelta(days=1),
        last=day.close,
        bid=best.bids[0].price,
        ask=best.asks[0].price,
        high_24h=day.high,
        low_24h=day.low,
        change_24h=day.close - day.open,
        volume_24h=day.volume,
    )
