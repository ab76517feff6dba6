"""What the tools return."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field, PlainSerializer

# Text on the wire and in SQLite, since both would read a number as a binary float. Never in exponent form.
Amount = Annotated[Decimal, PlainSerializer(lambda amount: f"{amount:f}", return_type=str)]
Side = Literal["buy", "sell"]
Status = Literal["open", "filled", "cancelled"]
Interval = Literal["1h", "4h", "1d"]


class Sample(BaseModel):
    notice: str = "Generated sample data: not real prices, accounts or orders."


class Instrument(BaseModel):
    symbol: str
    base: str
    quote: str
    price_step: Amount
    quantity_step: Amount


class Instruments(Sample):
    instruments: list[Instrument]


class Ticker(Sample):
    symbol: str
    time: datetime
    last: Amount
    bid: Amount
    ask: Amount
    high_24h: Amount
    low_24h: Amount
    change_24h: Amount
    volume_24h: Amount


class Level(BaseModel):
    price: Amount
    quantity: Amount


class OrderBook(Sample):
    symbol: str
    bids: list[Level]
    asks: list[Level]


class Candle(BaseModel):
    start: datetime
    open: Amount
    high: Amount
    low: Amount
    close: Amount
    volume: Amount


class Candles(Sample):
    symbol: str
    interval: Interval
    candles: list[Candle]


class Balance(BaseModel):
    asset: str
    total: Amount
    reserved: Amount = Field(description="Held for open orders")
    available: Amount


class Balances(Sample):
    balances: list[Balance]


class Position(BaseModel):
    symbol: str
    quantity: Amount
    entry_price: Amount
    mark_price: Amount
    unrealized_profit: Amount = Field(description="In the quote asset")


class Positions(Sample):
    positions: list[Position]


class Order(BaseModel):
    number: int = Field(description="Counts up within the account")
    symbol: str
    side: Side
    status: Status
    price: Amount
    quantity: Amount
    placed: datetime


class Orders(Sample):
    orders: list[Order]
    next_cursor: str | None = Field(description="Pass as cursor, with the same filters; null on the last page")
