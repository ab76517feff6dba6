"""A worked example of a multi-tenant API: three groups of tools, each with its scope."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from typing import Annotated

from pydantic import AwareDatetime, Field

from mcphost import Context, Plugin, Setup, ToolError
from mcphost_exchange import market, models, sample
from mcphost_exchange.accounts import Account
from mcphost_exchange.database import SCHEMA, connect

plugin = Plugin()

READ_ONLY = {"readOnlyHint": True, "openWorldHint": False}
market_tool = plugin.tool(scopes=["exchange:market"], annotations=READ_ONLY)
account_tool = plugin.tool(scopes=["exchange:account"], annotations=READ_ONLY)
orders_tool = plugin.tool(scopes=["exchange:orders"], annotations=READ_ONLY)

Symbol = Annotated[str, Field(max_length=40, description="From list_instruments, such as ALPHA-USD")]
Cursor = Annotated[str, Field(pattern=r"^[0-9]{1,15}$", description="next_cursor from the page before")]
Moment = AwareDatetime | Annotated[date, Field(strict=True)] | None  # or a midnight with no zone would pass


def _start_of(moment: Moment) -> datetime | None:
    return moment if moment is None or isinstance(moment, datetime) else datetime.combine(moment, time(), UTC)


@plugin.lifespan
def prepare(setup: Setup) -> Iterator[None]:
    with connect(setup.data_dir) as database:
        database.executescript(SCHEMA)
        sample.ensure_market(database)
    yield


@market_tool
def list_instruments(ctx: Context) -> models.Instruments:
    """List what the exchange trades, with each symbol's price and quantity steps. Sample data."""
    with connect(ctx.data_dir) as database:
        return models.Instruments(instruments=market.instruments(database))


@market_tool
def get_ticker(symbol: Symbol, ctx: Context) -> models.Ticker:
    """Get a symbol's last price, best bid and ask, and its range and volume over 24 hours. Sample data."""
    with connect(ctx.data_dir) as database:
        return market.ticker(database, symbol)


@market_tool
def get_order_book(
    symbol: Symbol, ctx: Context, depth: Annotated[int, Field(ge=1, le=sample.BOOK_DEPTH)] = 10
) -> models.OrderBook:
    """Get `depth` levels of a symbol's bids and asks, best first. Sample data."""
    with connect(ctx.data_dir) as database:
        return market.order_book(database, symbol, depth)


@market_tool
def get_candles(
    symbol: Symbol, ctx: Context, interval: models.Interval = "1h", limit: Annotated[int, Field(ge=1, le=500)] = 24
) -> models.Candles:
    """Get a symbol's latest `limit` candles (open, high, low, close, volume), oldest first. Sample data."""
    with connect(ctx.data_dir) as database:
        candles = market.candles(database, symbol, interval, limit)
    return models.Candles(symbol=symbol, interval=interval, candles=candles)


@account_tool
def get_balances(ctx: Context) -> models.Balances:
    """Get your account's total, reserved and available amount of each asset. Sample data."""
    with Account.of_caller(ctx) as account:
        return models.Balances(balances=account.balances())


@account_tool
def get_positions(ctx: Context) -> models.Positions:
    """Get your account's positions, with their profit at the last price. Sample data."""
    with Account.of_caller(ctx) as account:
        return models.Positions(positions=account.positions())


@orders_tool
def list_orders(
    ctx: Context,
    symbol: Symbol | None = None,
    side: models.Side | None = None,
    status: models.Status | None = None,
    since: Annotated[Moment, Field(description="Placed at or after: 2025-12-01T09:30:00Z, or a date (UTC)")] = None,
    until: Annotated[Moment, Field(description="Placed before. A date means its start")] = None,
    limit: Annotated[int, Field(ge=1, le=100)] = 25,
    cursor: Cursor | None = None,
) -> models.Orders:
    """List your account's orders, newest first, a page at a time. Sample data, placed in December 2025."""
    since, until = _start_of(since), _start_of(until)
    if since and until and since > until:
        raise ToolError("since is later than until: swap them.")
    with Account.of_caller(ctx) as account:
        return account.orders(
            symbol=symbol, side=side, status=status, since=since, until=until, limit=limit, cursor=cursor
        )
