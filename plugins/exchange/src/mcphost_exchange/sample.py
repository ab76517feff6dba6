"""Generated sample data, the same on every machine. A real API would replace this module and keep the rest."""

import sqlite3
from datetime import UTC, datetime
from decimal import Decimal
from random import Random

HOUR = 3600
END = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp())
HOURS = 30 * 24
BOOK_DEPTH = 25
ORDERS_PER_ACCOUNT = 120
QUOTE = "USD"

# Invented assets: the price step, the quantity step, and the first price in steps.
_ASSETS = {
    "ALPHA": (Decimal("0.01"), Decimal("0.00000001"), 4_200_000),
    "BETA": (Decimal("0.01"), Decimal("0.0001"), 23_000),
    "GAMMA": (Decimal("0.00000001"), Decimal("1"), 91_000),
}


def _insert(database: sqlite3.Connection, table: str, *values: object) -> None:
    texts = [f"{value:f}" if isinstance(value, Decimal) else value for value in values]
    database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", texts)


def _claim(database: sqlite3.Connection, existing: str, *parameters: str) -> bool:
    """Whether the rows are ours to write. It looks again under the write lock, as another call may have been first."""
    if database.execute(existing, parameters).fetchone():
        return False
    database.execute("BEGIN IMMEDIATE")
    return not database.execute(existing, parameters).fetchone()


def ensure_market(database: sqlite3.Connection) -> None:
    if not _claim(database, "SELECT 1 FROM instruments"):
        return
    for base, (step, lot, price) in _ASSETS.items():
        symbol, random = f"{base}-{QUOTE}", Random(base)
        _insert(database, "instruments", symbol, base, QUOTE, step, lot)
        for start in range(END - HOURS * HOUR, END, HOUR):
            path = [price, *(price + random.randint(-price // 200, price // 200) for _ in range(3))]
            price = path[-1]
            prices = [steps * step for steps in (path[0], max(path), min(path), price)]
            _insert(database, "candles", symbol, start, *prices, random.randint(1, 10**9) * lot)
        for rank in range(1, BOOK_DEPTH + 1):
            for side, steps in (("buy", price - rank), ("sell", price + rank)):
                _insert(database, "book", symbol, side, rank, steps * step, random.randint(1, 10**7) * lot)


def ensure_account(database: sqlite3.Connection, account: str) -> None:
    """Give a new caller a history. Its balances and positions follow from its orders."""
    if not _claim(database, "SELECT 1 FROM balances WHERE account = ?", account):
        return
    random = Random(account)
    total = dict.fromkeys(_ASSETS, Decimal(0)) | {QUOTE: Decimal(random.randint(20, 50) * 1_000_000)}
    reserved = dict.fromkeys(total, Decimal(0))
    entry = dict.fromkeys(_ASSETS, Decimal(0))
    for number, hour in enumerate(sorted(random.sample(range(HOURS), ORDERS_PER_ACCOUNT)), 1):
        base = random.choice(list(_ASSETS))
        symbol, placed, (step, lot, _) = f"{base}-{QUOTE}", END - (HOURS - hour) * HOUR, _ASSETS[base]
        candle = database.execute("SELECT open FROM candles WHERE symbol = ? AND start = ?", (symbol, placed))
        price, quantity = Decimal(candle.fetchone()["open"]), random.randint(1, 5_000_000) * lot
        side = random.choice(["buy", "sell"]) if quantity <= total[base] - reserved[base] else "buy"
        status = random.choices(["filled", "cancelled", "open"], [7, 2, 1])[0]
        paid, received = (QUOTE, base) if side == "buy" else (base, QUOTE)
        amount = {base: quantity, QUOTE: quantity * price}
        if status == "open":
            reserved[paid] += amount[paid]
        elif status == "filled":
            if side == "buy":
                entry[base] = ((entry[base] * total[base] + amount[QUOTE]) / (total[base] + quantity)).quantize(step)
            total[paid] -= amount[paid]
            total[received] += amount[received]
        _insert(database, "orders", account, number, symbol, side, status, price, quantity, placed)
    for asset, held in total.items():
        _insert(database, "balances", account, asset, held, reserved[asset])
        if held and asset != QUOTE:
            _insert(database, "positions", account, f"{asset}-{QUOTE}", held, entry[asset])
