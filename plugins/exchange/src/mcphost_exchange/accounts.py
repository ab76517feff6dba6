"""One tenant's records. Every query here has `account = ?`, and the account comes from the principal alone."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import Self

from mcphost import Context
from mcphost_exchange import market, sample
from mcphost_exchange.database import connect
from mcphost_exchange.models import Balance, Order, Orders, Position, Side, Status

_ORDERS = """
SELECT * FROM orders
WHERE account = :account
    AND (:symbol IS NULL OR symbol = :symbol) AND (:side IS NULL OR side = :side)
    AND (:status IS NULL OR status = :status)
    AND (:since IS NULL OR placed >= :since) AND (:until IS NULL OR placed < :until)
    AND (:before IS NULL OR number < :before)
ORDER BY number DESC LIMIT :limit
"""


class Account:
    def __init__(self, database: sqlite3.Connection, account_id: str) -> None:
        self._database = database
        self._id = account_id

    @classmethod
    @contextmanager
    def of_caller(cls, ctx: Context) -> Iterator[Self]:
        with connect(ctx.data_dir) as database:
            sample.ensure_account(database, ctx.principal.id)  # not its name, which two callers may share
            yield cls(database, ctx.principal.id)

    def balances(self) -> list[Balance]:
        rows = self._database.execute("SELECT * FROM balances WHERE account = ? ORDER BY asset", (self._id,))
        return [Balance(**row, available=Decimal(row["total"]) - Decimal(row["reserved"])) for row in rows]

    def positions(self) -> list[Position]:
        positions = []
        for row in self._database.execute("SELECT * FROM positions WHERE account = ? ORDER BY symbol", (self._id,)):
            mark = market.ticker(self._database, row["symbol"]).last
            profit = (mark - Decimal(row["entry_price"])) * Decimal(row["quantity"])
            positions.append(Position(**row, mark_price=mark, unrealized_profit=profit))
        return positions

    def orders(
        self,
        *,
        symbol: str | None,
        side: Side | None,
        status: Status | None,
        since: datetime | None,
        until: datetime | None,
        limit: int,
        cursor: str | None,
    ) -> Orders:
        """A cursor is an order's number within the account: it names no account, so it needs no signature."""
        if symbol is not None:
            market.check_symbol(self._database, symbol)
        parameters = {
            "account": self._id,
            "symbol": symbol,
            "side": side,
            "status": status,
            "since": since.timestamp() if since else None,
            "until": until.timestamp() if until else None,
            "before": int(cursor) if cursor else None,
            "limit": limit + 1,
        }
        found = [Order(**row) for row in self._database.execute(_ORDERS, parameters)]
        return Orders(orders=found[:limit], next_cursor=str(found[limit - 1].number) if len(found) > limit else None)
